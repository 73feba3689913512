// SPDX-License-Identifier: GPL-2.0
/*
 * Sending a reply: all that a healthy connection has to send, while it has
 * nothing in flight. Only its windows can hold that back.
 *
 * This stands in for tcp_write_xmit() and __tcp_transmit_skb(). It is included at
 * the end of net/ipv4/tcp_output.c, so that it can call the functions that do the
 * real work.
 */
#include "../ip/output.h"
#include "../spares.h"
#include "../virtio/virtio.h"
#include "rate.h"
#include "tcp.h"
#include "timers.h"

/*
 * The size of a header with no option but the timestamps. TCP's MSS allows for just
 * that, unless TCP_REPAIR has changed the options.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline unsigned int header_size(const struct tcp_sock *tp)
{
	return sizeof(struct tcphdr) + (tp->rx_opt.tstamp_ok ? TCPOLEN_TSTAMP_ALIGNED : 0);
}

/*
 * Says why the socket's next segment would be more than a plain one, sent at
 * once, if it would.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline enum ukl_miss check_connection(const struct sock *sk)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tp = tcp_sk(sk);

	if (unlikely(sk->sk_state != TCP_ESTABLISHED))
		return UKL_MISS_STATE;
	if (unlikely(tp->packets_out))
		return UKL_MISS_IN_FLIGHT;
	if (unlikely(icsk->icsk_ca_state || tp->rx_opt.num_sacks || tp->rx_opt.dsack))
		return UKL_MISS_LOSS;
	if (unlikely(tp->tcp_tx_delay || sk->sk_pacing_status || tp->repair ||
		     tp->ecn_flags & TCP_ECN_OK || icsk->icsk_mtup.enabled || tcp_urg_mode(tp) ||
		     sk_is_mptcp(sk) || tp->tcp_header_len != header_size(tp)))
		return UKL_MISS_OPTION;
	return UKL_NO_MISS;
}

/*
 * Says why the @len bytes after those that the socket has sent cannot leave as one
 * skb, if they cannot. The device or GSO cuts that into segments.
 *
 * Context: The caller holds the socket's lock, and check_connection() has passed.
 */
static __always_inline enum ukl_miss check_length(struct sock *sk, unsigned int len)
{
	struct tcp_sock *tp = tcp_sk(sk);

	if (unlikely(after(tp->snd_nxt + len, tcp_wnd_end(tp))))
		return UKL_MISS_WINDOW;
	if (likely(len <= tp->mss_cache))
		return UKL_NO_MISS;
	if (len > min(tcp_cwnd_test(tp), tcp_tso_segs(sk, tp->mss_cache)) * tp->mss_cache)
		return UKL_MISS_WINDOW;
	return UKL_NO_MISS;
}

/*
 * Returns the clone of @skb that goes to the device. As on Linux, it lives in
 * the room beside @skb, and counts against the socket until it has left.
 *
 * It is *bare*: it has what picking a queue and freeing it need, and no more. Its
 * data and tail are left over from earlier, and must not be read.
 *
 * Context: The caller holds the socket's lock. @skb has never been cloned.
 */
static __always_inline struct sk_buff *clone_reply(struct sock *sk, struct sk_buff *skb)
{
	struct sk_buff_fclones *pair = container_of(skb, struct sk_buff_fclones, skb1);
	struct skb_shared_info *shinfo = skb_shinfo(skb);
	struct sk_buff *frame = &pair->skb2;

	refcount_set(&pair->fclone_ref, 2);
	atomic_set(&shinfo->dataref, atomic_read(&shinfo->dataref) + 1);
	skb->cloned = true;

	clear_skb(frame);
	frame->fclone = SKB_FCLONE_CLONE;
	frame->cloned = true;
	frame->head = skb->head;
	frame->end = skb->end;
	frame->truesize = skb->truesize;
	refcount_set(&frame->users, 1);
#ifdef CONFIG_SKB_EXTENSIONS
	frame->extensions = NULL;
#endif

	/* Nothing is in flight, so the flow may change queues. */
	frame->ooo_okay = true;
	skb_set_hash_from_sk(frame, sk);
	frame->sk = sk;
	frame->destructor = tcp_wfree;
	refcount_add(frame->truesize, &sk->sk_wmem_alloc);
	return frame;
}

/*
 * tcp_select_window(), kept out of push_reply(), which inlines all else.
 *
 * Context: The caller holds the socket's lock.
 */
static noinline u16 select_any_window(struct sock *sk)
{
	return tcp_select_window(sk);
}

/*
 * Whether received data takes up any of the buffer of @sk.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline bool holds_received_data(const struct sock *sk)
{
	return atomic_read(&sk->sk_rmem_alloc) || READ_ONCE(sk->sk_backlog.len);
}

/*
 * Whether the window of @sk is closed, or Linux could narrow it although its buffer is empty.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline bool may_close_window(const struct sock *sk)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	/* Linux reads the clamp as signed. */
	return !tp->rcv_wnd || (int)tp->window_clamp <= 0 ||
	       inet_csk(sk)->icsk_ack.pending & ICSK_ACK_NOMEM ||
	       READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_shrink_window);
}

/*
 * tcp_select_window(), with a short way for a socket that has read all it has received,
 * and whose window is scaled and open. That window is all the buffer or the threshold
 * allows, and no less than the peer has been promised.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline u16 announce_window(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	const unsigned int scale = tp->rx_opt.rcv_wscale;
	const u32 allowed = min_t(u32, tcp_full_space(sk), tp->rcv_ssthresh);

	if (unlikely(holds_received_data(sk) || !scale || !allowed || may_close_window(sk)))
		return select_any_window(sk);

	tp->rcv_wnd = round_up(max(allowed, tcp_receive_window(tp)), 1U << scale);
	tp->rcv_wup = tp->rcv_nxt;
	return min_t(u32, tp->rcv_wnd >> scale, U16_MAX);
}

/*
 * Writes the TCP header for @skb before its data, but for the checksum.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline void write_tcp_header(struct sock *sk, struct sk_buff *skb)
{
	const u16 window = announce_window(sk);
	struct tcp_sock *tp = tcp_sk(sk);
	struct tcphdr *th = (void *)skb->data - tp->tcp_header_len;
	__be32 *options = (void *)(th + 1);

	*th = (struct tcphdr) {
		.source = inet_sk(sk)->inet_sport,
		.dest = inet_sk(sk)->inet_dport,
		.seq = htonl(TCP_SKB_CB(skb)->seq),
		.ack_seq = htonl(tp->rcv_nxt),
		.doff = tp->tcp_header_len / 4,
		.ack = 1,
		.psh = TCP_SKB_CB(skb)->tcp_flags & TCPHDR_PSH || tcp_skb_pcount(skb) > 1,
		.window = htons(window),
	};
	if (tp->rx_opt.tstamp_ok) {
		options[0] = htonl(TCPOPT_NOP << 24 | TCPOPT_NOP << 16 | TCPOPT_TIMESTAMP << 8 |
				   TCPOLEN_TIMESTAMP);
		options[1] = htonl(tcp_skb_timestamp_ts(tp->tcp_usec_ts, skb) + tp->tsoffset);
		options[2] = htonl(tp->rx_opt.ts_recent);
	}
}

/*
 * Makes @frame, the bare clone of @skb, a segment like any other of TCP's, and sends
 * it by @route. Returns what ip_queue_xmit() would.
 *
 * Context: The caller holds the socket's lock, with softirqs off. Takes the locks
 * that __ukl_transmit_by() does.
 */
static noinline int transmit_as_segment(struct sock *sk, struct sk_buff *skb, struct sk_buff *frame,
					struct dst_entry *route)
{
	struct skb_shared_info *shinfo = skb_shinfo(skb);

	shinfo->gso_type = sk->sk_gso_type;
	shinfo->gso_segs = tcp_skb_pcount(skb);
	shinfo->gso_size = tcp_skb_mss(skb);
	forget_queue(frame);
	frame->alloc_cpu = skb->alloc_cpu;
	frame->data = skb->data;
	frame->tail = skb->tail;
	frame->hdr_len = skb_headroom(skb);
	frame->len = skb->len;
	frame->data_len = skb->len;
	frame->ip_summed = CHECKSUM_PARTIAL;
	skb_set_delivery_time(frame, skb->skb_mstamp_ns, SKB_CLOCK_MONOTONIC);
	skb_set_dst_pending_confirm(frame, READ_ONCE(sk->sk_dst_pending_confirm));

	__skb_push(frame, tcp_sk(sk)->tcp_header_len);
	skb_reset_transport_header(frame);
	inet_csk(sk)->icsk_af_ops->send_check(sk, frame);
	return __ukl_transmit_by(sk, frame, route);
}

/*
 * Sends @skb by @route, and counts it as __tcp_transmit_skb() would. Returns
 * whether it has left TCP.
 *
 * Context: The caller holds the socket's lock, with softirqs off. Takes the locks
 * that __ukl_transmit_by() does.
 */
static __always_inline bool transmit_reply(struct sock *sk, struct sk_buff *skb,
					   struct dst_entry *route)
{
	const unsigned int packets = tcp_skb_pcount(skb);
	struct tcp_sock *tp = tcp_sk(sk);
	struct sk_buff *frame;
	int err;

	tp->tcp_wstamp_ns = max(tp->tcp_wstamp_ns, tp->tcp_clock_cache);
	skb_set_delivery_time(skb, tp->tcp_wstamp_ns, SKB_CLOCK_MONOTONIC);
	frame = clone_reply(sk, skb);
	write_tcp_header(sk, skb);

	tcp_event_ack_sent(sk, tp->rcv_nxt);
	tcp_event_data_sent(tp, sk);
	__SNMP_ADD_STATS(sock_net(sk)->mib.tcp_statistics, TCP_MIB_OUTSEGS, packets);
	tp->segs_out += packets;
	WRITE_ONCE(tp->data_segs_out, tp->data_segs_out + packets);
	WRITE_ONCE(tp->bytes_sent, tp->bytes_sent + skb->len);

	if (UKL_RINGS && UKL_REVIEWED_DIRECT_OUTPUT && packets == 1 &&
	    likely(__ukl_virtio_send_reply(sk, skb, route)))
		return true;
	err = transmit_as_segment(sk, skb, frame, route);
	if (likely(!err))
		return true;
	if (err > 0)
		tcp_enter_cwr(sk);
	return !net_xmit_eval(err);
}

/*
 * Makes @skb, which has just been sent, all of the retransmission queue, and
 * starts its timer.
 *
 * Context: The caller holds the socket's lock, with softirqs off.
 */
static __always_inline void await_acknowledgement(struct sock *sk, struct sk_buff *skb)
{
	const unsigned int packets = tcp_skb_pcount(skb);
	struct tcp_sock *tp = tcp_sk(sk);

	list_add_tail(&skb->tcp_tsorted_anchor, &tp->tsorted_sent_queue);
	begin_measurement(tp, skb);
	rb_link_node(&skb->rbnode, NULL, &sk->tcp_rtx_queue.rb_node);
	rb_insert_color(&skb->rbnode, &sk->tcp_rtx_queue);
	if (!tp->highest_sack)
		tp->highest_sack = skb;
	WRITE_ONCE(tp->snd_nxt, TCP_SKB_CB(skb)->end_seq);
	tp->packets_out = packets;
	__NET_ADD_STATS(sock_net(sk), LINUX_MIB_TCPORIGDATASENT, packets);

	tcp_check_space(sk);
	tcp_minshall_update(tp, tp->mss_cache, skb);
	if (unlikely(tp->chrono_type == TCP_CHRONO_RWND_LIMITED))
		tcp_chrono_stop(sk, TCP_CHRONO_RWND_LIMITED);
	tcp_cwnd_validate(sk, tcp_snd_cwnd(tp) <= packets);
	if (unlikely(tcp_in_cwnd_reduction(sk)))
		tp->prr_out += packets;
	start_loss_timer(sk);
}

/*
 * Sends @skb, which is in no queue, and is all that the socket has to send. If
 * the device refuses it, it waits in the write queue as on Linux.
 *
 * Context: The caller holds the socket's lock, with softirqs off. Both checks
 * have passed, and @route is from unchanged_route().
 */
static __flatten noinline void push_reply(struct sock *sk, struct sk_buff *skb,
					  struct dst_entry *route)
{
	tcp_mstamp_refresh(tcp_sk(sk));
	tcp_set_skb_tso_segs(skb, tcp_sk(sk)->mss_cache);
	if (likely(transmit_reply(sk, skb, route))) {
		await_acknowledgement(sk, skb);
	} else {
		__skb_queue_tail(&sk->sk_write_queue, skb);
		tcp_check_probe_timer(sk);
	}
}

/*
 * Returns the only skb of the write queue, if it is plain data that has never
 * been sent. Otherwise returns NULL.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline struct sk_buff *only_unsent(struct sock *sk)
{
	struct sk_buff *skb = skb_peek(&sk->sk_write_queue);

	if (skb_queue_len(&sk->sk_write_queue) != 1 || !skb->len || skb->cloned ||
	    skb->fclone != SKB_FCLONE_ORIG || skb->head_frag || skb_zcopy(skb) ||
	    skb_shinfo(skb)->tx_flags || !skb_frags_readable(skb) ||
	    skb_is_decrypted(skb) || skb_has_extensions(skb) ||
	    TCP_SKB_CB(skb)->tcp_flags & ~(TCPHDR_ACK | TCPHDR_PSH) ||
	    refcount_read(&container_of(skb, struct sk_buff_fclones, skb1)->fclone_ref) != 1)
		return NULL;
	return skb;
}

/*
 * Stands in for __tcp_push_pending_frames() if the write queue holds a reply, as
 * it does when a server takes the cork out. Returns whether it has.
 *
 * Context: The caller holds the socket's lock. Softirqs may be on.
 */
bool __ukl_push(struct sock *sk, unsigned int mss, int nonagle)
{
	struct dst_entry *route;
	struct sk_buff *skb;

	if (!UKL_PLAIN_STACK || !UKL_REVIEWED_FAST_REPLY || nonagle & TCP_NAGLE_CORK ||
	    check_connection(sk) || mss != tcp_sk(sk)->mss_cache)
		return false;
	skb = only_unsent(sk);
	route = skb && !check_length(sk, skb->len) ? unchanged_route(sk) : NULL;
	if (!route)
		return false;

	__skb_unlink(skb, &sk->sk_write_queue);
	local_bh_disable();
	push_reply(sk, skb, route);
	local_bh_enable();
	return true;
}
