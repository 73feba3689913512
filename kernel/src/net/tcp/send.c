// SPDX-License-Identifier: GPL-2.0
/*
 * A send on plain TCP by a ring-0 thread in shortcut mode, whichever call it came
 * by. It leaves as a reply if it is one, and otherwise by Linux's own loop.
 *
 * This file is included at the end of net/ipv4/tcp_output.c, after reply.c.
 */
#include "../busy.h"

/*
 * Sends @msg by Linux's own loop, because of @reason.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
static noinline int send_slowly(struct sock *sk, struct msghdr *msg, size_t size, enum ukl_miss reason)
{
	int sent;

	__ukl_miss_call(reason);
	lock_sock(sk);
	sent = tcp_sendmsg_locked(sk, msg, size);
	release_sock(sk);
	return sent;
}

/*
 * Stands in for tcp_sendmsg().
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
__flatten int __ukl_send(struct sock *sk, struct msghdr *msg, size_t size)
{
	enum ukl_miss reason = UKL_MISS_CONTROL;
	int sent = size;

	note_sending();
	if (likely(!msg->msg_controllen))
		reason = send_reply(sk, message_data(msg, size, msg->msg_flags));
	if (likely(!reason))
		__ukl_count(fast_sends);
	else
		sent = send_slowly(sk, msg, size, reason);
	note_sent(sk, READ_ONCE(tcp_sk(sk)->tcp_clock_cache));
	return sent;
}

/*
 * send_slowly(), for one buffer.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
static noinline int send_buffer_slowly(struct sock *sk, void __user *buffer, size_t size,
				       unsigned int flags, enum ukl_miss reason)
{
	struct msghdr msg = { .msg_flags = flags };

	iov_iter_ubuf(&msg.msg_iter, ITER_SOURCE, buffer, size);
	return send_slowly(sk, &msg, size, reason);
}

/*
 * Stands in for tcp_sendmsg() with one buffer, which has passed access_ok().
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
__flatten int __ukl_send_buffer(struct sock *sk, void __user *buffer, size_t size, unsigned int flags)
{
	enum ukl_miss reason;
	int sent = size;

	note_sending();
	reason = send_reply(sk, buffer_data(buffer, size, flags));
	if (likely(!reason))
		__ukl_count(fast_sends);
	else
		sent = send_buffer_slowly(sk, buffer, size, flags, reason);
	note_sent(sk, READ_ONCE(tcp_sk(sk)->tcp_clock_cache));
	return sent;
}
