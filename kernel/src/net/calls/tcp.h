/* SPDX-License-Identifier: GPL-2.0 */
/* The direct way into TCP, past the socket layer. */
#ifndef _X86_UKL_CALLS_TCP_H
#define _X86_UKL_CALLS_TCP_H

#include <net/tcp.h>

#include "../tcp/tcp.h"
#include "socket.h"

/* tcp_sendmsg(), or the function that it would hand a direct call to. */
#define send_on_tcp	(UKL_REVIEWED_FAST_REPLY ? __ukl_send : tcp_sendmsg)

/*
 * Whether @sock is plain TCP. kTLS and sockmap replace the protocol's operations,
 * and must not be skipped.
 *
 * Context: Any context. The caller keeps the file alive.
 */
static __always_inline bool is_plain_tcp(struct socket *sock)
{
	const struct proto *prot = READ_ONCE(sock->sk->sk_prot);

	return UKL_REVIEWED_DIRECT_SOCKET_CALLS && prot->sendmsg == tcp_sendmsg &&
	       prot->recvmsg == tcp_recvmsg;
}

/*
 * Returns the socket behind @file if it is plain TCP, and otherwise NULL. @file
 * may be NULL.
 *
 * Context: Any context. The caller keeps the file alive.
 */
static __always_inline struct socket *plain_tcp(struct file *file)
{
	struct socket *sock = file ? sock_from_file(file) : NULL;

	return sock && is_plain_tcp(sock) ? sock : NULL;
}

/*
 * Sends @msg on the plain TCP socket @sock. Returns the bytes sent, or a negative
 * errno.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int send_direct(struct socket *sock, struct msghdr *msg, unsigned int flags)
{
	int err = __ukl_prepare_send(sock, msg, flags);

	if (err)
		return err;
	sock_rps_record_flow(sock->sk);
	__ukl_count(tcp_send);
	return send_on_tcp(sock->sk, msg, msg_data_left(msg));
}

/*
 * Receives into @msg from the plain TCP socket @sock. Returns the bytes received,
 * or a negative errno.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int recv_direct(struct socket *sock, struct msghdr *msg, unsigned int flags)
{
	int addr_len, err = __ukl_prepare_recv(sock, msg, &flags);

	if (err)
		return err;
	__ukl_count(tcp_recv);
	return tcp_recvmsg(sock->sk, msg, msg_data_left(msg), flags, &addr_len);
}

/*
 * send_direct() for one buffer of the application's, which has passed access_ok().
 * Unless a security module wants to see the message, the compiler makes none.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int write_tcp(struct socket *sock, void __user *buf, size_t len,
				     unsigned int flags)
{
	struct msghdr msg = {};
	int err;

	iov_iter_ubuf(&msg.msg_iter, ITER_SOURCE, buf, len);
	if (!UKL_REVIEWED_FAST_REPLY)
		return send_direct(sock, &msg, flags);
	err = __ukl_prepare_send(sock, &msg, flags);
	if (err)
		return err;
	sock_rps_record_flow(sock->sk);
	__ukl_count(tcp_send);
	return __ukl_send_buffer(sock->sk, buf, len, msg.msg_flags);
}

/*
 * write_tcp(), for a receive.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int read_tcp(struct socket *sock, void __user *buf, size_t len,
				    unsigned int flags)
{
	struct msghdr msg = {};
	int err;

	iov_iter_ubuf(&msg.msg_iter, ITER_DEST, buf, len);
	err = __ukl_prepare_recv(sock, &msg, &flags);
	if (err)
		return err;
	__ukl_count(tcp_recv);
	return __ukl_read_buffer(sock->sk, buf, len, flags);
}

/*
 * write_tcp(), for a buffer that has not been checked.
 *
 * Context: As for write_tcp().
 */
static __always_inline int send_buffer(struct socket *sock, void __user *buf, size_t len,
				       unsigned int flags)
{
	len = min_t(size_t, len, MAX_RW_COUNT);
	return likely(access_ok(buf, len)) ? write_tcp(sock, buf, len, flags) : -EFAULT;
}

/*
 * read_tcp(), for a buffer that has not been checked.
 *
 * Context: As for read_tcp().
 */
static __always_inline int recv_buffer(struct socket *sock, void __user *buf, size_t len,
				       unsigned int flags)
{
	len = min_t(size_t, len, MAX_RW_COUNT);
	return likely(access_ok(buf, len)) ? read_tcp(sock, buf, len, flags) : -EFAULT;
}

#endif /* _X86_UKL_CALLS_TCP_H */
