/* SPDX-License-Identifier: GPL-2.0 */
/* The direct way into TCP, for the shortcuts in tcp.c and the system calls in io.c. */
#ifndef _X86_UKL_TCP_H
#define _X86_UKL_TCP_H

#include "socket.h"
#include "wire.h"

/*
 * Returns the socket behind @file if it is plain TCP, and otherwise NULL. kTLS
 * and sockmap replace the protocol's operations, and must not be skipped. @file
 * may be NULL.
 *
 * Context: Any context. The caller keeps the file alive.
 */
static __always_inline struct socket *plain_tcp(struct file *file)
{
	struct socket *sock = file ? sock_from_file(file) : NULL;
	const struct proto *prot;

	if (!UKL_REVIEWED_DIRECT_SOCKET_CALLS || !sock)
		return NULL;
	prot = READ_ONCE(sock->sk->sk_prot);
	return prot->sendmsg == tcp_sendmsg && prot->recvmsg == tcp_recvmsg ? sock : NULL;
}

/*
 * Sends @msg on the plain TCP socket @sock: as a reply (see reply.c) if it is
 * one, and otherwise by tcp_sendmsg(). Returns the bytes sent, or a negative
 * errno.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int send_direct(struct socket *sock, struct msghdr *msg, unsigned int flags)
{
	int ret = __ukl_prepare_send(sock, msg, flags);

	if (ret)
		return ret;
	sock_rps_record_flow(sock->sk);
	__ukl_count(tcp_send);
	/* Loopback has no driver to go to. */
	if (UKL_PLAIN_STACK && UKL_REVIEWED_FAST_REPLY &&
	    !(READ_ONCE(sock->sk->sk_route_caps) & NETIF_F_LOOPBACK))
		ret = __ukl_send_reply(sock->sk, msg);
	return ret ?: tcp_sendmsg(sock->sk, msg, msg_data_left(msg));
}

/*
 * Receives into @msg from the plain TCP socket @sock: as a request (see
 * request.c) if one is waiting, and otherwise by tcp_recvmsg(). Returns the
 * bytes received, or a negative errno.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int recv_direct(struct socket *sock, struct msghdr *msg, unsigned int flags)
{
	int addr_len, ret = __ukl_prepare_recv(sock, msg, &flags);

	if (ret)
		return ret;
	__ukl_count(tcp_recv);
	if (UKL_REVIEWED_FAST_READ && !(flags & ~MSG_DONTWAIT) &&
	    skb_queue_len_lockless(&sock->sk->sk_receive_queue) == 1)
		ret = __ukl_read_request(sock->sk, msg);
	return ret ?: tcp_recvmsg(sock->sk, msg, msg_data_left(msg), flags, &addr_len);
}

/*
 * send_direct() for one buffer of the application's.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int send_buffer(struct socket *sock, void __user *buf, size_t len,
				       unsigned int flags)
{
	struct msghdr msg = {};

	return import_ubuf(ITER_SOURCE, buf, len, &msg.msg_iter) ?: send_direct(sock, &msg, flags);
}

/*
 * recv_direct() for one buffer of the application's.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline int recv_buffer(struct socket *sock, void __user *buf, size_t len,
				       unsigned int flags)
{
	struct msghdr msg = {};

	return import_ubuf(ITER_DEST, buf, len, &msg.msg_iter) ?: recv_direct(sock, &msg, flags);
}

#endif /* _X86_UKL_TCP_H */
