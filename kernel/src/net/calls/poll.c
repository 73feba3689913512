// SPDX-License-Identifier: GPL-2.0
/* epoll's question to a TCP connection, past the file and socket layers. */
#include <net/busy_poll.h>

#include "../tcp/tcp.h"
#include "tcp.h"

/*
 * Whether @sk is a healthy TCP connection that has room to send, so that only
 * its input is in question.
 *
 * Context: Any context. Like tcp_poll(), it reads the socket without its lock.
 */
static __always_inline bool is_ready_to_send(struct sock *sk)
{
	return inet_sk_state_load(sk) == TCP_ESTABLISHED && !READ_ONCE(sk->sk_shutdown) &&
	       !READ_ONCE(sk->sk_err) && skb_queue_empty_lockless(&sk->sk_error_queue) &&
	       !READ_ONCE(tcp_sk(sk)->urg_data) && READ_ONCE(sk->sk_rcvlowat) <= 1 &&
	       sk_stream_wspace(sk) >= sk_stream_min_wspace(sk) && has_room_to_send(sk, true);
}

/*
 * Returns all the events of @file if it is a healthy TCP connection, which always
 * has some. Otherwise returns 0, and the file's own operation must be asked.
 *
 * It needs no reference to @file. The last close takes the file out of each epoll
 * instance, under that one's mutex, before it releases the socket.
 *
 * Context: Process context, in any task. The caller holds the mutex of an epoll
 * instance that watches @file.
 */
__poll_t __ukl_poll(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct socket *sock = file->private_data;

	/* A socket lives in its own inode. This stands in for sock_from_file(), without a call. */
	if (!UKL_REVIEWED_FAST_POLL || !__ukl_direct || !S_ISSOCK(inode->i_mode) ||
	    sock != SOCKET_I(inode))
		return 0;
	if (READ_ONCE(sock->ops)->poll != tcp_poll || !file_count(file) ||
	    !is_plain_tcp(sock) || sk_can_busy_loop(sock->sk) || !is_ready_to_send(sock->sk))
		return 0;
	return EPOLLOUT | EPOLLWRNORM | (tcp_epollin_ready(sock->sk, 1) ? EPOLLIN | EPOLLRDNORM : 0);
}
