// SPDX-License-Identifier: GPL-2.0
/* Shortcuts to TCP, past the system call, file and socket layers. */
#include <linux/poll.h>
#include <net/busy_poll.h>

#include "../mode.h"
#include "tcp.h"

/*
 * Stands in for sendto() without an address, and falls back to it unless @fd is
 * a plain TCP socket.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_send(int fd, const void *buf, unsigned long len, unsigned int flags)
{
	CLASS(fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_sendto(fd, (void __user *)buf, len, flags, NULL, 0);
	}
	return send_buffer(sock, (void __user *)buf, len, flags);
}

/*
 * Stands in for recvfrom() without an address, and falls back to it unless @fd
 * is a plain TCP socket.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_recv(int fd, void *buf, unsigned long len, unsigned int flags)
{
	CLASS(fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_recvfrom(fd, (void __user *)buf, len, flags, NULL, NULL);
	}
	return recv_buffer(sock, (void __user *)buf, len, flags);
}

/*
 * Copies the application's struct msghdr at @from. Returns whether that worked,
 * and the message has no address, no control data and not too many buffers.
 *
 * Context: Process context. May sleep on a page fault.
 */
static bool get_plain_message(struct user_msghdr *to, const void *from)
{
	return !copy_from_user(to, (const void __user *)from, sizeof(*to)) &&
	       !to->msg_name && !to->msg_controllen && to->msg_iovlen <= UIO_MAXIOV;
}

/*
 * Stands in for sendmsg(), and falls back to it unless both the socket and the
 * message are plain.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_sendmsg(int fd, const void *user_msg, unsigned int flags)
{
	CLASS(fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));
	struct iovec stack[UIO_FASTIOV], *iov = stack;
	struct user_msghdr user;
	struct msghdr msg = {};
	long ret;

	if (unlikely(!sock || !get_plain_message(&user, user_msg))) {
		__ukl_count(fallback);
		return __sys_sendmsg(fd, (void __user *)user_msg, flags, true);
	}
	ret = import_iovec(ITER_SOURCE, user.msg_iov, user.msg_iovlen, UIO_FASTIOV, &iov,
			   &msg.msg_iter);
	if (ret >= 0)
		ret = send_direct(sock, &msg, flags);
	kfree(iov);
	return ret;
}

/*
 * Stands in for recvmsg(), and falls back to it unless both the socket and the
 * message are plain.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_recvmsg(int fd, void *user_msg, unsigned int flags)
{
	CLASS(fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));
	struct user_msghdr user, __user *out = (void __user *)user_msg;
	struct msghdr msg = { .msg_flags = flags & MSG_CMSG_CLOEXEC };
	struct iovec stack[UIO_FASTIOV], *iov = stack;
	long ret;

	if (unlikely(!sock || !get_plain_message(&user, user_msg))) {
		__ukl_count(fallback);
		return __sys_recvmsg(fd, out, flags, true);
	}
	ret = import_iovec(ITER_DEST, user.msg_iov, user.msg_iovlen, UIO_FASTIOV, &iov,
			   &msg.msg_iter);
	if (ret >= 0)
		ret = recv_direct(sock, &msg, flags);
	kfree(iov);
	return ret >= 0 && put_user(msg.msg_flags, &out->msg_flags) ? -EFAULT : ret;
}

/*
 * vfs_poll() for epoll. A healthy TCP connection that is asked only about input
 * has a short answer. Everything else goes to vfs_poll(), as does the first
 * poll, which joins the wait queue.
 *
 * Context: Process context, in any task. The caller keeps the file alive, and
 * holds the epoll instance's mutex. May sleep in vfs_poll(). Like tcp_poll(),
 * it reads the socket without its lock.
 */
__poll_t __ukl_poll(struct file *file, struct poll_table_struct *table)
{
	struct socket *sock = UKL_REVIEWED_FAST_POLL && __ukl_direct ? plain_tcp(file) : NULL;
	struct sock *sk = sock ? sock->sk : NULL;

	if (!sk || table->_qproc || (table->_key & (EPOLLOUT | EPOLLWRNORM)) ||
	    inet_sk_state_load(sk) != TCP_ESTABLISHED || READ_ONCE(sk->sk_shutdown) ||
	    READ_ONCE(sk->sk_err) || !skb_queue_empty_lockless(&sk->sk_error_queue) ||
	    READ_ONCE(tcp_sk(sk)->urg_data) || READ_ONCE(sk->sk_rcvlowat) > 1 || sk_can_busy_loop(sk))
		return vfs_poll(file, table);
	return tcp_epollin_ready(sk, 1) ? EPOLLIN | EPOLLRDNORM : 0;
}
