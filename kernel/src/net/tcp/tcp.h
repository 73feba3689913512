/* SPDX-License-Identifier: GPL-2.0 */
/*
 * TCP's own part of the usual exchange: a request that acknowledges the last
 * reply, its read, and the next reply.
 *
 * Each step leaves the socket just as Linux's code would, with real skbs in its
 * queues. So that code can take over at any point, as it does for loss.
 */
#ifndef _X86_UKL_TCP_TCP_H
#define _X86_UKL_TCP_TCP_H

#include <net/tcp.h>

#include "../misses.h"
#include "../stack.h"

/**
 * struct call_data - what a send has to send, or the room that a read has
 * @iter: where that is, or NULL if it is one buffer
 * @buffer: that buffer, which has passed access_ok()
 * @len: its length, or that of @iter
 * @flags: the call's MSG_ flags
 *
 * Most calls have one buffer. They need no msghdr, and the compiler leaves the
 * iterator's code out of their path.
 */
struct call_data {
	struct iov_iter *iter;
	void __user *buffer;
	size_t len;
	unsigned int flags;
};

#define buffer_data(buffer, len, flags)	((struct call_data) { NULL, buffer, len, flags })
#define message_data(msg, len, flags)	((struct call_data) { &(msg)->msg_iter, NULL, len, flags })

/*
 * Whether @sk has fewer bytes unsent than TCP_NOTSENT_LOWAT allows. A writer that
 * would be woken, as @is_waking says, needs twice the room.
 *
 * Context: Any context.
 */
static __always_inline bool has_little_unsent(const struct sock *sk, bool is_waking)
{
	const struct tcp_sock *tp = tcp_sk(sk);
	const u32 unsent = READ_ONCE(tp->write_seq) - READ_ONCE(tp->snd_nxt);

	return unsent << is_waking < tcp_notsent_lowat(tp);
}

/* ../calls/poll.c, which is built only with CONFIG_EPOLL */
bool __ukl_tell_epoll(struct sock *sk);

/* predict.c */
bool __ukl_take_segment(struct sock *sk, struct sk_buff *skb);

/* read.c */
int __ukl_read_buffer(struct sock *sk, void __user *buffer, size_t size, int flags);

/* send.c */
int __ukl_send_buffer(struct sock *sk, void __user *buffer, size_t size, unsigned int flags);

#endif /* _X86_UKL_TCP_TCP_H */
