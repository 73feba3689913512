// SPDX-License-Identifier: GPL-2.0
/*
 * Between epoll and a TCP connection, past the file and socket layers: the news that
 * a request has come, and epoll's question whether it is there.
 *
 * This file is included at the end of fs/eventpoll.c.
 */
#include <net/busy_poll.h>

#include "../tcp/tcp.h"

/*
 * Whether @sk is a healthy TCP connection that has room to send, so that only
 * its input is in question.
 *
 * Context: Any context. Like tcp_poll(), it reads the socket without its lock.
 */
static __always_inline bool is_ready_to_send(struct sock *sk)
{
	if (READ_ONCE(sk->sk_state) != TCP_ESTABLISHED)
		return false;
	/* The rest is read after the state, as inet_sk_state_load() would have it. */
	smp_rmb();
	if (READ_ONCE(sk->sk_shutdown) | READ_ONCE(sk->sk_err) | READ_ONCE(tcp_sk(sk)->urg_data))
		return false;
	/* Linux needs a third of the send buffer to be free. Half is cheaper to test. */
	return skb_queue_empty_lockless(&sk->sk_error_queue) && READ_ONCE(sk->sk_rcvlowat) <= 1 &&
	       READ_ONCE(sk->sk_wmem_queued) < READ_ONCE(sk->sk_sndbuf) >> 1 &&
	       has_little_unsent(sk, true);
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
static __always_inline __poll_t __ukl_poll(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct socket *sock = file->private_data;
	struct sock *sk;

	/* A socket lives in its own inode. This stands in for sock_from_file(), without a call. */
	if (!UKL_REVIEWED_FAST_POLL || !__ukl_direct || !S_ISSOCK(inode->i_mode) ||
	    sock != SOCKET_I(inode))
		return 0;
	if (READ_ONCE(sock->ops)->poll != tcp_poll || !file_count(file))
		return 0;
	sk = sock->sk;
	if (READ_ONCE(sk->sk_prot)->sock_is_readable || sk_can_busy_loop(sk) || !is_ready_to_send(sk))
		return 0;
	return EPOLLOUT | EPOLLWRNORM | (tcp_epollin_ready(sk, 1) ? EPOLLIN | EPOLLRDNORM : 0);
}

/*
 * Stands in for tcp_data_ready() on @sk, which has just got data, if one epoll
 * instance watches it and nothing else does. Returns whether it has.
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with IRQs on.
 * Takes the lock of the socket's wait queue. On x86 that is a full barrier. It replaces
 * the one in wq_has_sleeper(), which pairs with those of a new waiter and of ep_modify().
 */
__flatten bool __ukl_tell_epoll(struct sock *sk)
{
	struct socket_wq *queue = rcu_dereference(sk->sk_wq);
	wait_queue_entry_t *waiter;

	if (!UKL_REVIEWED_FAST_POLL || !queue || READ_ONCE(sk->sk_data_ready) != sock_def_readable ||
	    sk->sk_rcvlowat > 1 || sock_flag(sk, SOCK_FASYNC))
		return false;

	guard(spinlock_irq)(&queue->wait.lock);
	if (!list_is_singular(&queue->wait.head))
		return false;
	waiter = list_first_entry(&queue->wait.head, wait_queue_entry_t, entry);
	if (waiter->func != ep_poll_callback)
		return false;
	/* The callback only tests whether its third argument is set, for a synchronous wake-up. */
	ep_poll_callback(waiter, TASK_INTERRUPTIBLE, true,
			 poll_to_key(EPOLLIN | EPOLLPRI | EPOLLRDNORM | EPOLLRDBAND));
	return true;
}
