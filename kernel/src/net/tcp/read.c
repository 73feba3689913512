// SPDX-License-Identifier: GPL-2.0
/* The usual reads of a server: of a request or a part of one, and of nothing. */
#include <net/busy_poll.h>

#include "../busy.h"
#include "../spares.h"
#include "tcp.h"

/*
 * The bytes of @skb that have been read. It is first in the receive queue of @sk.
 *
 * Context: The caller holds the socket's spinlock.
 */
static __always_inline u32 bytes_read(const struct sock *sk, const struct sk_buff *skb)
{
	return tcp_sk(sk)->copied_seq - TCP_SKB_CB(skb)->seq;
}

/*
 * Says why a plain receive into @room bytes would do more than copy from @skb,
 * if it would. @skb is first in the receive queue, or NULL if that is empty.
 *
 * Context: The caller holds the socket's spinlock.
 */
static __always_inline enum ukl_miss check_read(struct sock *sk, const struct sk_buff *skb,
						size_t room, int flags)
{
	const struct tcp_sock *tp = tcp_sk(sk);
	size_t unread;

	if (sock_owned_by_user_nocheck(sk))
		return UKL_MISS_BUSY;
	if (sk->sk_state != TCP_ESTABLISHED || tp->urg_data)
		return UKL_MISS_STATE;
	if (tp->repair || tp->recvmsg_inq || sk->sk_rcvlowat > 1 || sk->sk_peek_off >= 0)
		return UKL_MISS_OPTION;

	if (!skb) {
		if (sk->sk_err || sk->sk_shutdown || sock_flag(sk, SOCK_DONE))
			return UKL_MISS_STATE;
		return flags & MSG_DONTWAIT && !sk_can_busy_loop(sk) ? UKL_NO_MISS : UKL_MISS_WAITING;
	}
	if (TCP_SKB_CB(skb)->tcp_flags & (TCPHDR_SYN | TCPHDR_FIN) || !skb_frags_readable(skb) ||
	    bytes_read(sk, skb) >= skb->len)
		return UKL_MISS_STATE;

	unread = skb->len - bytes_read(sk, skb);
	if (skb_queue_len(&sk->sk_receive_queue) > 1 && room > unread)
		return UKL_MISS_SEGMENTS;
	if (min(room, unread) > UKL_MAX_COPY)
		return UKL_MISS_SIZE;
	return TCP_SKB_CB(skb)->has_rxtstamp ? UKL_MISS_OPTION : UKL_NO_MISS;
}

/*
 * Copies @len bytes of @skb, from @offset, to the application's iterator @to, and
 * returns whether that worked. If not, @to is where it was.
 *
 * Context: Any process context. Never waits for a page fault.
 */
static __always_inline bool copy_to_iterator(const struct sk_buff *skb, u32 offset, u32 len,
					     struct iov_iter *to)
{
	bool is_copied;

	pagefault_disable();
	is_copied = !skb_copy_datagram_iter(skb, offset, to, len);
	pagefault_enable();
	return is_copied;
}

/*
 * copy_to_iterator(), for the application's @buffer, which has passed access_ok().
 * Only an skb with data in pages needs an iterator.
 *
 * Context: Any process context. Never waits for a page fault.
 */
static __always_inline bool copy_to_buffer(const struct sk_buff *skb, u32 offset, u32 len,
					   void __user *buffer)
{
	bool is_copied;

	if (unlikely(skb_is_nonlinear(skb))) {
		struct iov_iter to;

		iov_iter_ubuf(&to, ITER_DEST, buffer, len);
		return copy_to_iterator(skb, offset, len, &to);
	}
	pagefault_disable();
	is_copied = !__copy_to_user_inatomic(buffer, skb->data + offset, len);
	pagefault_enable();
	return is_copied;
}

/*
 * copy_to_iterator(), for the room that @data describes.
 *
 * Context: Any process context. Never waits for a page fault.
 */
static __always_inline bool copy_request(const struct sk_buff *skb, u32 offset, u32 len,
					 struct call_data data)
{
	struct iov_iter *to = data.iter;

	if (!to)
		return copy_to_buffer(skb, offset, len, data.buffer);
	if (!iter_is_ubuf(to) || !access_ok(to->ubuf + to->iov_offset, len))
		return copy_to_iterator(skb, offset, len, to);
	if (!copy_to_buffer(skb, offset, len, to->ubuf + to->iov_offset))
		return false;
	iov_iter_advance(to, len);
	return true;
}

/*
 * Takes @skb, which has been read, out of the socket. It is kept as a spare if
 * it is of that kind.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void retire_request(struct sock *sk, struct sk_buff *skb)
{
	__skb_unlink(skb, &sk->sk_receive_queue);
	if (skb->destructor != sock_rfree || !is_spare_packet(skb)) {
		napi_consume_skb(skb, 1);
		return;
	}
	atomic_sub(skb->truesize, &sk->sk_rmem_alloc);
	sk_mem_uncharge(sk, skb->truesize);
	skb->destructor = NULL;
	skb->sk = NULL;
	keep_spare(UKL_SPARE_PACKET, skb);
}

/*
 * Reads from the socket's first segment into the space that @data describes. It
 * stores the result in @result, or says why the read needs Linux's loop.
 *
 * Context: Process context. It never sleeps, even for a page fault, so in place
 * of lock_sock() it takes only the socket's spinlock, with softirqs off.
 */
static __always_inline enum ukl_miss read_request(struct sock *sk, struct call_data data, int *result)
{
	struct tcp_sock *tp = tcp_sk(sk);
	enum ukl_miss reason;
	struct sk_buff *skb;

	if (unlikely(data.flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC) || !data.len))
		return UKL_MISS_FLAGS;
	if (!(data.flags & MSG_DONTWAIT) && skb_queue_empty_lockless(&sk->sk_receive_queue))
		return UKL_MISS_WAITING;

	guard(spinlock_bh)(&sk->sk_lock.slock);
	skb = skb_peek(&sk->sk_receive_queue);
	reason = check_read(sk, skb, data.len, data.flags);
	if (unlikely(reason))
		return reason;

	*result = -EAGAIN;
	if (skb) {
		const u32 offset = bytes_read(sk, skb);
		const u32 len = min_t(size_t, data.len, skb->len - offset);

		if (unlikely(!copy_request(skb, offset, len, data)))
			return UKL_MISS_MEMORY;
		*result = len;
		WRITE_ONCE(tp->copied_seq, tp->copied_seq + len);
		tcp_rcv_space_adjust(sk);
		if (offset + len == skb->len)
			retire_request(sk, skb);
	}
	__tcp_cleanup_rbuf(sk, *result);
	return UKL_NO_MISS;
}

/*
 * Reads from the socket's first segment into @msg, and returns the length, or
 * -EAGAIN if there is none and the call may not wait. Returns 0, having taken
 * nothing, if the rest of tcp_recvmsg() must do the work.
 *
 * Context: Process context, from tcp_recvmsg(). Does not sleep.
 */
int __ukl_read(struct sock *sk, struct msghdr *msg, size_t size, int flags)
{
	enum ukl_miss reason;
	int result = 0;

	if (!UKL_REVIEWED_FAST_READ)
		reason = UKL_MISS_OFF;
	else if (!user_backed_iter(&msg->msg_iter))
		reason = UKL_MISS_FLAGS;
	else if (msg->msg_get_inq)
		reason = UKL_MISS_CONTROL;
	else
		reason = read_request(sk, message_data(msg, size, flags), &result);
	note_call(READ_ONCE(tcp_sk(sk)->tcp_clock_cache));
	if (unlikely(reason)) {
		__ukl_miss_call(reason);
		return 0;
	}
	__ukl_count(fast_reads);
	return result;
}

/*
 * Reads into @buffer by tcp_recvmsg(), which tries __ukl_read() first.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
static noinline int read_as_message(struct sock *sk, void __user *buffer, size_t size, int flags)
{
	struct msghdr msg = {};
	int unused_length;

	iov_iter_ubuf(&msg.msg_iter, ITER_DEST, buffer, size);
	return tcp_recvmsg(sk, &msg, size, flags, &unused_length);
}

/*
 * Stands in for tcp_recvmsg() with one buffer, which has passed access_ok().
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
int __ukl_read_buffer(struct sock *sk, void __user *buffer, size_t size, int flags)
{
	int result;

	if (!UKL_REVIEWED_FAST_READ || read_request(sk, buffer_data(buffer, size, flags), &result))
		return read_as_message(sk, buffer, size, flags);
	note_call(READ_ONCE(tcp_sk(sk)->tcp_clock_cache));
	__ukl_count(fast_reads);
	return result;
}
