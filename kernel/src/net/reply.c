// SPDX-License-Identifier: GPL-2.0
/*
 * A reply: one segment, on a healthy IPv4 connection with nothing in flight.
 *
 * No rule of TCP's can hold such a segment back, so it goes straight into a
 * frame. Its copy for retransmission, and all that follows from sending it, are
 * TCP's own. This file is included at the end of net/ipv4/tcp_output.c, so that
 * it can call the functions that do that work.
 */
#include "wire.h"

/* The only flags that a send may have and still be a reply. */
#define REPLY_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL)

/*
 * Whether the @len bytes of @msg can leave at once, as one plain segment.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket.
 */
static bool is_reply(struct sock *sk, struct msghdr *msg, size_t len)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tp = tcp_sk(sk);

	/* The connection is quiet and well, and has room. */
	if (sk->sk_state != TCP_ESTABLISHED || tp->packets_out || !tcp_write_queue_empty(sk) ||
	    len - 1 >= min_t(size_t, tp->mss_cache, UKL_MAX_SEGMENT - tp->tcp_header_len) ||
	    after(tp->write_seq + len, tcp_wnd_end(tp)) || icsk->icsk_ca_state != TCP_CA_Open ||
	    sk->sk_err || (sk->sk_shutdown & SEND_SHUTDOWN) || !sk_stream_memory_free(sk))
		return false;

	/* Nothing has asked for a delay, a mark or an option. */
	return !((msg->msg_flags & ~REPLY_FLAGS) | (tp->nonagle & TCP_NAGLE_CORK) | tp->repair |
		 tp->rx_opt.num_sacks | tp->rx_opt.dsack | tcp_urg_mode(tp) | tp->tcp_tx_delay |
		 (tp->ecn_flags & TCP_ECN_OK) | sk->sk_pacing_status | sk->sk_tsflags |
		 icsk->icsk_mtup.enabled | icsk->icsk_ext_hdr_len |
		 inet_test_bit(DEFER_CONNECT, sk)) &&
	       icsk->icsk_af_ops->queue_xmit == ip_queue_xmit;
}

/*
 * Returns the socket's route, or NULL if the route or its MTU has changed. A
 * stale route is left in the socket, because tcp_sendmsg() learns of a new MTU
 * from it.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket.
 */
static struct dst_entry *unchanged_route(struct sock *sk)
{
	struct dst_entry *dst = __sk_dst_get(sk);

	if (!dst || !dst_check(dst, 0) || dst_mtu(dst) != inet_csk(sk)->icsk_pmtu_cookie)
		return NULL;
	return dst;
}

/*
 * Returns an empty segment for the write queue, or NULL. It is what
 * tcp_stream_alloc_skb() makes, but a failure leaves the socket as it was.
 *
 * Its head must come from the slab. A fragment of a shared page would be
 * cheaper, but a peer that never acknowledges could then pin the whole page.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket.
 */
static struct sk_buff *new_segment(struct sock *sk)
{
	struct sk_buff *skb = alloc_skb_fclone(MAX_TCP_HEADER, UKL_GFP);

	if (!skb)
		return NULL;
	sk_forced_mem_schedule(sk, skb->truesize);
	skb_reserve(skb, MAX_TCP_HEADER);
	skb->ip_summed = CHECKSUM_PARTIAL;
	INIT_LIST_HEAD(&skb->tcp_tsorted_anchor);
	return skb;
}

/*
 * Puts @msg in the write queue as tcp_sendmsg() would, and points @data at the
 * copy of its bytes. Returns the new segment, or NULL, having taken none of
 * @msg, if that would need a page fault or a wait for memory.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket.
 */
static struct sk_buff *queue_reply(struct sock *sk, struct msghdr *msg, size_t len, void **data)
{
	struct page_frag *frag = sk_page_frag(sk);
	struct tcp_sock *tp = tcp_sk(sk);
	struct sk_buff *skb;
	bool copied;

	if (!skb_page_frag_refill(len, frag, UKL_GFP))
		return NULL;
	*data = page_address(frag->page) + frag->offset;
	pagefault_disable();
	copied = copy_from_iter_full(*data, len, &msg->msg_iter);
	pagefault_enable();
	if (!copied)
		return NULL;
	skb = new_segment(sk);
	if (!skb) {
		iov_iter_revert(&msg->msg_iter, len);
		return NULL;
	}

	tcp_rate_check_app_limited(sk);
	sk_clear_bit(SOCKWQ_ASYNC_NOSPACE, sk);
	tcp_skb_entail(sk, skb);
	skb_fill_page_desc(skb, 0, frag->page, frag->offset, len);
	page_ref_inc(frag->page);
	frag->offset += len;

	/* As for any first segment, a shortage of socket memory must not stop it. */
	sk_forced_mem_schedule(sk, len);
	skb_len_add(skb, len);
	sk_wmem_queued_add(sk, len);
	sk_mem_charge(sk, len);
	WRITE_ONCE(tp->write_seq, tp->write_seq + len);
	tp->pushed_seq = tp->write_seq;
	TCP_SKB_CB(skb)->end_seq = tp->write_seq;
	TCP_SKB_CB(skb)->tcp_flags |= TCPHDR_PSH;
	tcp_set_skb_tso_segs(skb, tp->mss_cache);
	return skb;
}

/*
 * Appends to @frame the TCP header and options for @skb, and then its @data.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket. @frame is open, so the device's queue is locked too.
 */
static void write_segment(struct sock *sk, struct sk_buff *skb, void *data, struct sk_buff *frame)
{
	struct tcp_key key = { .type = TCP_KEY_NONE };
	struct tcp_sock *tp = tcp_sk(sk);
	struct tcp_out_options options;
	unsigned int size;
	struct tcphdr *th;

	memset(&options, 0, sizeof(options));
	size = sizeof(*th) + tcp_established_options(sk, skb, &options, &key);
	th = __skb_put(frame, size);
	*th = (struct tcphdr) {
		.source = inet_sk(sk)->inet_sport,
		.dest = inet_sk(sk)->inet_dport,
		.seq = htonl(TCP_SKB_CB(skb)->seq),
		.ack_seq = htonl(tp->rcv_nxt),
		.doff = size / 4,
		.ack = 1,
		.psh = 1,
		.window = htons(tcp_select_window(sk)),
	};
	if (size > sizeof(*th))
		tcp_options_write(th, tp, NULL, &options, &key);
	__skb_put_data(frame, data, skb->len);
}

/*
 * Sends @skb, the head of the write queue, straight to the driver, and records
 * it as tcp_write_xmit() would. Returns false, with @skb still queued, if it
 * must go the usual way.
 *
 * Context: The caller holds the socket's spinlock with softirqs off, and no
 * task owns the socket. Takes and releases the RCU read lock and the lock of
 * the device's queue.
 */
static bool transmit_reply(struct sock *sk, struct sk_buff *skb, void *data, struct dst_entry *dst)
{
	struct tcp_sock *tp = tcp_sk(sk);
	u64 last_sent = tp->tcp_wstamp_ns;
	struct sk_buff *frame;

	rcu_read_lock();
	frame = __ukl_open_frame(sk, dst, skb);
	if (frame) {
		tcp_mstamp_refresh(tp);
		tp->tcp_wstamp_ns = max(last_sent, tp->tcp_clock_cache);
		skb_set_delivery_time(skb, tp->tcp_wstamp_ns, SKB_CLOCK_MONOTONIC);
		write_segment(sk, skb, data, frame);
		__ukl_send_frame(sk, dst, frame);
	}
	rcu_read_unlock();
	if (!frame)
		return false;

	__ukl_count(replies);
	__TCP_INC_STATS(sock_net(sk), TCP_MIB_OUTSEGS);
	tp->segs_out++;
	WRITE_ONCE(tp->data_segs_out, tp->data_segs_out + 1);
	WRITE_ONCE(tp->bytes_sent, tp->bytes_sent + skb->len);

	tcp_event_ack_sent(sk, tp->rcv_nxt);
	tcp_event_data_sent(tp, sk);
	tcp_update_skb_after_send(sk, skb, last_sent);
	tcp_rate_skb_sent(sk, skb);
	tcp_event_new_data_sent(sk, skb);
	tcp_minshall_update(tp, tp->mss_cache, skb);
	tcp_cwnd_validate(sk, tcp_snd_cwnd(tp) <= 1);
	tcp_schedule_loss_probe(sk, false);
	return true;
}

/*
 * Sends @msg, which has no control data, if it is a reply, and returns its
 * length. Returns 0, having taken nothing, if the send needs tcp_sendmsg().
 *
 * Context: Process context. It never sleeps, even for a page fault, so in place
 * of lock_sock() it takes the socket's spinlock, with softirqs off. Under that
 * it takes the locks that transmit_reply() does.
 */
int __ukl_send_reply(struct sock *sk, struct msghdr *msg)
{
	size_t len = msg_data_left(msg);
	struct sk_buff *skb = NULL;
	struct dst_entry *dst;
	void *data;

	guard(spinlock_bh)(&sk->sk_lock.slock);
	dst = !sock_owned_by_user_nocheck(sk) && is_reply(sk, msg, len) ? unchanged_route(sk) : NULL;
	if (dst)
		skb = queue_reply(sk, msg, len, &data);
	if (!skb)
		return 0;

	if (!transmit_reply(sk, skb, data, dst))
		tcp_push_pending_frames(sk);
	return len;
}
