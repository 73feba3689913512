// SPDX-License-Identifier: GPL-2.0
/* epoll's question to a socket, past the file and socket layers. */
#include <linux/poll.h>
#include <net/busy_poll.h>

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
	       __sk_stream_is_writeable(sk, 1);
}

/*
 * vfs_poll() for epoll. A healthy TCP connection has a short answer, unless this
 * is the first poll, which joins the wait queue.
 *
 * Context: Process context, in any task. The caller keeps the file alive, and
 * holds the epoll instance's mutex. May sleep in the file's own operation.
 */
__poll_t __ukl_poll(struct file *file, struct poll_table_struct *table)
{
	struct socket *sock = UKL_REVIEWED_FAST_POLL && __ukl_direct ? sock_from_file(file) : NULL;
	const struct proto_ops *operations;

	if (!sock || sk_can_busy_loop(sock->sk))
		return vfs_poll(file, table);

	operations = READ_ONCE(sock->ops);
	if (operations->poll != tcp_poll)
		return operations->poll ? operations->poll(file, sock, table) : 0;
	if (table->_qproc || !is_plain_tcp(sock) || !is_ready_to_send(sock->sk))
		return tcp_poll(file, sock, table);
	return EPOLLOUT | EPOLLWRNORM | (tcp_epollin_ready(sock->sk, 1) ? EPOLLIN | EPOLLRDNORM : 0);
}
