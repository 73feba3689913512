// SPDX-License-Identifier: GPL-2.0
/* A send on plain TCP by a ring-0 thread in shortcut mode, whichever call it came by. */
#include "../busy.h"
#include "tcp.h"

/*
 * Stands in for tcp_sendmsg(). It sends @msg as a reply (see reply.c) if it is
 * one, and otherwise by Linux's own loop.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
int __ukl_send(struct sock *sk, struct msghdr *msg, size_t size)
{
	enum ukl_miss reason = UKL_MISS_LOOPBACK;
	int sent = size;

	note_sending();
	if (!UKL_PLAIN_STACK)
		reason = UKL_MISS_OFF;
	else if (!(READ_ONCE(sk->sk_route_caps) & NETIF_F_LOOPBACK))
		reason = __ukl_send_reply(sk, msg, size);

	if (likely(!reason)) {
		__ukl_count(fast_sends);
	} else {
		__ukl_miss_call(reason);
		lock_sock(sk);
		sent = tcp_sendmsg_locked(sk, msg, size);
		release_sock(sk);
	}
	note_sent(sk, READ_ONCE(tcp_sk(sk)->tcp_clock_cache));
	return sent;
}
