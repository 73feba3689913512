// SPDX-License-Identifier: GPL-2.0
/* Shortcuts to UDP, past the system call, file and socket layers. */
#include <net/inet_common.h>

#include "socket.h"

/*
 * Returns the socket behind @file if it is UDP, and otherwise NULL. Callers go
 * through its protocol's operations, so it does not matter if something has
 * replaced those. @file may be NULL.
 *
 * Context: Any context. The caller keeps the file alive.
 */
static __always_inline struct socket *udp_socket(struct file *file)
{
	struct socket *sock = file ? sock_from_file(file) : NULL;

	return UKL_REVIEWED_DIRECT_SOCKET_CALLS && sock && sk_is_udp(sock->sk) ? sock : NULL;
}

/*
 * Stands in for sendto(), and falls back to it unless @fd is a UDP socket.
 *
 * Context: Process context. May sleep. Takes the socket's lock where Linux
 * does, as to bind a port.
 */
long __ukl_udp_send(int fd, const void *buf, unsigned long len, unsigned int flags,
		    const void *to, int to_len)
{
	CLASS(fd, f)(fd);
	struct socket *sock = udp_socket(fd_file(f));
	struct sockaddr_storage address;
	struct msghdr msg = {};
	int err;

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_sendto(fd, (void __user *)buf, len, flags, (void __user *)to, to_len);
	}
	err = import_ubuf(ITER_SOURCE, (void __user *)buf, len, &msg.msg_iter);
	if (!err && to) {
		err = move_addr_to_kernel((void __user *)to, to_len, &address);
		msg.msg_name = &address;
		msg.msg_namelen = to_len;
	}
	err = err ?: __ukl_prepare_send(sock, &msg, flags) ?: inet_send_prepare(sock->sk);
	if (err)
		return err;

	__ukl_count(udp_send);
	return READ_ONCE(sock->sk->sk_prot)->sendmsg(sock->sk, &msg, msg_data_left(&msg));
}

/*
 * Gives the sender's @address to the application as recvfrom() does: copies
 * what fits, and reports the whole length. Returns 0 or a negative errno.
 *
 * Context: Process context. May sleep on a page fault.
 */
static int put_address(const void *address, int len, void __user *to, int __user *to_len)
{
	int room;

	if (get_user(room, to_len))
		return -EFAULT;
	if (room < 0)
		return -EINVAL;
	if (WARN_ON_ONCE(len > sizeof(struct sockaddr_storage)))
		return -EINVAL;
	return copy_to_user(to, address, min(room, len)) ? -EFAULT : put_user(len, to_len);
}

/*
 * Stands in for recvfrom(), and falls back to it unless @fd is a UDP socket.
 *
 * Context: Process context. May sleep.
 */
long __ukl_udp_recv(int fd, void *buf, unsigned long len, unsigned int flags,
		    void *from, int *from_len)
{
	CLASS(fd, f)(fd);
	struct socket *sock = udp_socket(fd_file(f));
	struct sockaddr_storage address;
	struct msghdr msg = { .msg_name = from ? &address : NULL };
	int ret, address_len = 0;

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_recvfrom(fd, (void __user *)buf, len, flags, (void __user *)from,
				      (int __user *)from_len);
	}
	ret = import_ubuf(ITER_DEST, (void __user *)buf, len, &msg.msg_iter) ?:
	      __ukl_prepare_recv(sock, &msg, &flags);
	if (ret)
		return ret;

	__ukl_count(udp_recv);
	ret = READ_ONCE(sock->sk->sk_prot)->recvmsg(sock->sk, &msg, msg_data_left(&msg), flags,
						    &address_len);
	if (ret < 0 || !from)
		return ret;
	return put_address(&address, address_len, (void __user *)from, (int __user *)from_len) ?: ret;
}
