// SPDX-License-Identifier: GPL-2.0
/*
 * A segment for an established connection, past TCP's search for its socket.
 *
 * Usually it is *predicted*: it acknowledges all that is in flight, which is one
 * reply, and has the next request or no data. Linux's own header prediction would
 * take it too, but must then allow for any acknowledgement.
 *
 * This file is included at the end of net/ipv4/tcp_input.c, so that it can call
 * the functions that do the real work.
 */
#include <linux/skbuff_ref.h>
#include <net/ip6_checksum.h>

#include "../spares.h"
#include "../virtio/virtio.h"
#include "rate.h"
#include "tcp.h"
#include "timers.h"

/*
 * Whether the header of @skb is the one that TCP expects next, and acknowledges
 * all that has been sent. Like Linux's own test, it stores the timestamps.
 *
 * Context: The caller holds the socket's spinlock, and no task owns the socket.
 */
static __always_inline bool is_expected_header(struct tcp_sock *tp, const struct sk_buff *skb)
{
	const struct tcphdr *th = (void *)skb->data;

	if ((tcp_flag_word(th) & TCP_HP_BITS) != tp->pred_flags ||
	    TCP_SKB_CB(skb)->seq != tp->rcv_nxt || TCP_SKB_CB(skb)->ack_seq != tp->snd_nxt)
		return false;

	tp->rx_opt.saw_tstamp = 0;
	if (tp->tcp_header_len != sizeof(*th) + TCPOLEN_TSTAMP_ALIGNED)
		return true;
	return tcp_parse_aligned_timestamp(tp, th) &&
	       (s32)(tp->rx_opt.rcv_tsval - tp->rx_opt.ts_recent) >= 0;
}

/*
 * Whether the checksum of the segment @skb is right. If so, TCP will not check it
 * again. If not, @skb is as it was.
 *
 * Context: Any context. The segment is wholly in the head of @skb.
 */
static __always_inline bool has_good_checksum(struct sk_buff *skb)
{
	__wsum addresses;

	if (skb_csum_unnecessary(skb))
		return true;
	if (skb->protocol == htons(ETH_P_IP))
		addresses = inet_compute_pseudo(skb, IPPROTO_TCP);
	else
		addresses = ip6_compute_pseudo(skb, IPPROTO_TCP);
	if (csum_fold(csum_partial(skb->data, skb->len, addresses)))
		return false;
	skb->ip_summed = CHECKSUM_UNNECESSARY;
	return true;
}

/*
 * Whether the socket wants a closer look at its packets than TCP takes.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline bool inspects_packets(struct sock *sk, const struct sk_buff *skb)
{
#if UKL_IPV6
	if (skb->protocol == htons(ETH_P_IPV6) &&
	    (inet6_sk(sk)->rxopt.all || READ_ONCE(inet6_sk(sk)->min_hopcount)))
		return true;
#endif
	return rcu_access_pointer(sk->sk_filter) || READ_ONCE(inet_sk(sk)->min_ttl);
}

/*
 * Returns the one skb that is in flight, if it was sent once and nothing has
 * happened to it or to the connection since. Otherwise returns NULL.
 *
 * Context: The caller holds the socket's spinlock, and no task owns the socket.
 */
static __always_inline struct sk_buff *only_reply(struct sock *sk)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	struct sk_buff *reply = rb_to_skb(sk->tcp_rtx_queue.rb_node);
	const struct tcp_sock *tp = tcp_sk(sk);

	if (!reply || TCP_SKB_CB(reply)->seq != tp->snd_una ||
	    TCP_SKB_CB(reply)->end_seq != tp->snd_nxt || !tcp_write_queue_empty(sk))
		return NULL;
	if (TCP_SKB_CB(reply)->sacked || TCP_SKB_CB(reply)->txstamp_ack ||
	    TCP_SKB_CB(reply)->tcp_flags & TCPHDR_SYN || icsk->icsk_ca_state || tp->tlp_high_seq ||
	    tp->is_sack_reneg || icsk->icsk_mtup.probe_size)
		return NULL;
	/* TLS on a device, MPTCP and BBR watch each acknowledgement. */
	if (rcu_access_pointer(tp->fastopen_rsk) || icsk->icsk_ulp_ops ||
	    icsk->icsk_ca_ops->cong_control)
		return NULL;
	/* end_measurement() needs the marks that it got when it was sent. */
	return TCP_SKB_CB(reply)->tx.delivered_mstamp ? reply : NULL;
}

/*
 * Whether no clone of @reply, which has room for one beside it, is still in use.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline bool is_unshared(struct sk_buff *reply)
{
	struct sk_buff_fclones *pair = container_of(reply, struct sk_buff_fclones, skb1);

	/* The acquiring reads come after whatever the last clone's owner did with it. */
	return atomic_read_acquire(&pair->fclone_ref.refs) == 1 &&
	       (atomic_read_acquire(&skb_shinfo(reply)->dataref) & SKB_DATAREF_MASK) == 1;
}

/*
 * Frees the frames that have left since this poll began, and returns whether @reply is
 * then unshared.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static noinline bool reap_clone(struct sk_buff *reply)
{
	if (UKL_RINGS)
		__ukl_virtio_free_sent();
	return is_unshared(reply);
}

/*
 * Takes @reply, which is all of the retransmission queue, out of the socket. It
 * is kept as a spare if nothing else still uses it.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void retire_reply(struct sock *sk, struct sk_buff *reply)
{
	struct tcp_sock *tp = tcp_sk(sk);
	struct skb_shared_info *shinfo;

	if (tp->retransmit_skb_hint == reply)
		tp->retransmit_skb_hint = NULL;
	if (tp->lost_skb_hint == reply)
		tp->lost_skb_hint = NULL;
	tcp_highest_sack_replace(sk, reply, NULL);
	list_del(&reply->tcp_tsorted_anchor);
	tcp_skb_tsorted_anchor_cleanup(reply);
	sk->tcp_rtx_queue = RB_ROOT;

	if (unlikely(skb_zcopy(reply) || !can_keep_spare(UKL_SPARE_SEGMENT, reply) ||
		     !(is_unshared(reply) || reap_clone(reply)))) {
		tcp_wmem_free_skb(sk, reply);
		return;
	}
	sk_wmem_queued_add(sk, -reply->truesize);
	sk_mem_uncharge(sk, reply->truesize);
	shinfo = skb_shinfo(reply);
	for (unsigned int i = 0; i < shinfo->nr_frags; i++)
		__skb_frag_unref(&shinfo->frags[i], false);
	shinfo->nr_frags = 0;
	keep_spare(UKL_SPARE_SEGMENT, reply);
}

/*
 * Stands in for tcp_rack_advance(). It tells RACK, which detects loss by time, that the bytes
 * before @end have been delivered in @rtt_us. They were sent only once, at @sent_us.
 *
 * Context: The caller holds the socket's spinlock.
 */
static __always_inline void tell_rack(struct tcp_sock *tp, u32 end, u64 sent_us, u32 rtt_us)
{
	if (likely(tcp_skb_sent_after(sent_us, tp->rack.mstamp, end, tp->rack.end_seq))) {
		tp->rack.end_seq = end;
		tp->rack.mstamp = sent_us;
	}
	tp->rack.rtt_us = rtt_us;
	tp->rack.advanced = true;
}

/*
 * Stands in for tcp_chrono_stop(): books the time for which the connection has had data
 * to send, now that it has none.
 *
 * Context: The caller holds the socket's spinlock.
 */
static __always_inline void stop_busy_clock(struct tcp_sock *tp)
{
	const u32 now = tcp_jiffies32;

	if (likely(tp->chrono_type != TCP_CHRONO_UNSPEC))
		tp->chrono_stat[tp->chrono_type - 1] += now - tp->chrono_start;
	tp->chrono_start = now;
	tp->chrono_type = TCP_CHRONO_UNSPEC;
}

/*
 * Does what tcp_ack() would for the segment @skb, which acknowledges @reply,
 * from only_reply().
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static __always_inline void acknowledge_reply(struct sock *sk, const struct sk_buff *skb,
					      struct sk_buff *reply)
{
	struct inet_connection_sock *icsk = inet_csk(sk);
	struct tcp_sock *tp = tcp_sk(sk);
	const u64 sent_us = tcp_skb_timestamp_us(reply);
	const long rtt_us = tcp_stamp_us_delta(tp->tcp_mstamp, sent_us);
	const u32 start = tp->snd_una, end = tp->snd_nxt;
	const u32 packets = tcp_skb_pcount(reply);
	const u32 delivered_before = TCP_SKB_CB(reply)->tx.delivered;
	int events = FLAG_SND_UNA_ADVANCED | FLAG_DATA_ACKED;

	/* The peer is there, and has it all. */
	tcp_update_wl(tp, TCP_SKB_CB(skb)->seq);
	tcp_snd_una_update(tp, end);
	if (between(tp->snd_up, start, end))
		tp->snd_up = end;
	icsk->icsk_retransmits = 0;
	icsk->icsk_probes_out = 0;
	WRITE_ONCE(sk->sk_err_soft, 0);
	tp->rcv_tstamp = tcp_jiffies32;
	sk_dst_confirm(sk);
	__NET_INC_STATS(sock_net(sk), LINUX_MIB_TCPHPACKS);
	__NET_ADD_STATS(sock_net(sk), LINUX_MIB_TCPDELIVERED, packets);

	/* Nothing is in flight any more. */
	if (tcp_is_sack(tp)) {
		tcp_count_delivered(tp, packets, false);
		tell_rack(tp, end, sent_us, rtt_us);
	}
	tp->packets_out = 0;
	inet_csk_clear_xmit_timer(sk, ICSK_TIME_RETRANS);

	/* The estimators learn from it. */
	if (packets == 1 && end - start < tp->mss_cache && delivered_before + 1 == tp->delivered)
		events |= FLAG_ACK_MAYBE_DELAYED;
	tcp_ack_update_rtt(sk, events, rtt_us, -1, rtt_us, &(struct rate_sample) {});
	if (tcp_is_reno(tp))
		tcp_remove_reno_sacks(sk, packets, false);
	end_measurement(tp, reply, sent_us);
	retire_reply(sk, reply);
	stop_busy_clock(tp);
	/* RACK's window for reordering is usually at its least, with no reason to grow. */
	if (unlikely(tp->rack.dsack_seen || tp->rack.reo_wnd_steps != 1))
		tcp_rack_update_reo_wnd(sk, &(struct rate_sample) { .prior_delivered = delivered_before });

	/* The congestion control learns from it too. */
	if (icsk->icsk_ca_ops->pkts_acked)
		icsk->icsk_ca_ops->pkts_acked(sk, &(struct ack_sample) {
			.pkts_acked = packets,
			.rtt_us = rtt_us,
			.in_flight = tp->mss_cache * (tp->delivered - delivered_before),
		});
	tcp_in_ack_event(sk, events);
	if (unlikely(tcp_in_cwnd_reduction(sk)))
		tcp_cwnd_reduction(sk, packets, 0, events);
	else if (tcp_may_raise_cwnd(sk, events))
		tcp_cong_avoid(sk, end, packets);
	tcp_update_pacing_rate(sk);
}

/*
 * Takes the predicted segment @skb, which has no data.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static __always_inline void take_acknowledgement(struct sock *sk, struct sk_buff *skb)
{
	struct tcp_sock *tp = tcp_sk(sk);

	tp->rcv_rtt_last_tsecr = tp->rx_opt.rcv_tsecr;
	if (is_spare_packet(skb))
		keep_spare(UKL_SPARE_PACKET, skb);
	else
		__kfree_skb(skb);
}

/*
 * Puts the data of the predicted segment @skb in the empty receive queue.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static __always_inline void queue_request(struct sock *sk, struct sk_buff *skb)
{
	bool unused;

	__NET_INC_STATS(sock_net(sk), LINUX_MIB_TCPHPHITS);
	tcp_rcv_rtt_measure_ts(sk, skb);
	__skb_pull(skb, tcp_sk(sk)->tcp_header_len);
	/* There is nothing to merge it with. */
	WARN_ON_ONCE(tcp_queue_rcv(sk, skb, &unused));
	tcp_event_data_recv(sk, skb);
}

/*
 * Acknowledges the data that has just come, now or later.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static __always_inline void answer_request(struct sock *sk)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tp = tcp_sk(sk);

	if (!inet_csk_ack_scheduled(sk))
		return;
	if (tp->rcv_nxt - tp->rcv_wup > icsk->icsk_ack.rcv_mss || tcp_in_quickack_mode(sk) ||
	    icsk->icsk_ack.pending & ICSK_ACK_NOW || !start_ack_timer(sk))
		__tcp_ack_snd_check(sk, false);
}

/*
 * Stands in for tcp_rcv_established() if @skb is predicted, and returns whether
 * it has.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket. @skb has no route.
 */
static __always_inline bool take_predicted(struct sock *sk, struct sk_buff *skb)
{
	struct sk_buff *reply = only_reply(sk);
	struct tcp_sock *tp = tcp_sk(sk);
	const bool has_data = skb->len > tp->tcp_header_len;

	if (!reply || !is_expected_header(tp, skb))
		return false;
	if (has_data &&
	    (!skb_queue_empty(&sk->sk_receive_queue) || (int)skb->truesize > sk->sk_forward_alloc))
		return false;

	__ukl_count(predicted);
	tcp_mstamp_refresh(tp);
	if (tp->rx_opt.saw_tstamp && tp->rcv_nxt == tp->rcv_wup)
		tcp_store_ts_recent(tp);
	if (has_data)
		queue_request(sk, skb);
	acknowledge_reply(sk, skb, reply);
	tcp_check_space(sk);
	if (has_data) {
		answer_request(sk);
		if (!IS_ENABLED(CONFIG_EPOLL) || !__ukl_tell_epoll(sk))
			tcp_data_ready(sk);
	} else {
		take_acknowledgement(sk, skb);
	}
	return true;
}

/*
 * Does to the segment @skb, and to its socket, what tcp_v4_rcv() or tcp_v6_rcv()
 * would before the connection's state decides.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static __always_inline void admit_segment(struct sock *sk, struct sk_buff *skb)
{
	const struct tcphdr *th = (void *)skb->data;
	const u32 data_len = skb->len - __tcp_hdrlen(th);
	const u32 start = ntohl(th->seq);
	struct tcp_sock *tp = tcp_sk(sk);

	*TCP_SKB_CB(skb) = (struct tcp_skb_cb) {
		.seq = start,
		.end_seq = start + th->fin + data_len,
		.ack_seq = ntohl(th->ack_seq),
		.tcp_flags = tcp_flag_byte(th),
		.ip_dsfield = skb->protocol == htons(ETH_P_IP) ? ipv4_get_dsfield(ip_hdr(skb)) :
								 ipv6_get_dsfield(ipv6_hdr(skb)),
		.has_rxtstamp = skb->tstamp || skb_hwtstamps(skb)->hwtstamp,
	};
	skb->dev = NULL;
	__TCP_INC_STATS(sock_net(sk), TCP_MIB_INSEGS);
	sk_incoming_cpu_update(sk);
	sk_mark_napi_id(sk, skb);
	WRITE_ONCE(tp->segs_in, tp->segs_in + 1);
	if (data_len)
		WRITE_ONCE(tp->data_segs_in, tp->data_segs_in + 1);
}

/*
 * tcp_rcv_established(), kept out of __ukl_take_segment(), which inlines all else.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and no
 * task owns the socket.
 */
static noinline void receive_unpredicted(struct sock *sk, struct sk_buff *skb)
{
	tcp_rcv_established(sk, skb);
}

/*
 * Takes @skb, which is one segment, if @sk is established and free. Returns whether
 * it has. If not, TCP's usual entry must have it.
 *
 * Context: The caller holds the RCU read lock and a reference to @sk, with
 * softirqs off. It has checked the route that @sk remembers, and @skb has none.
 * Takes and releases the socket's spinlock.
 */
__flatten bool __ukl_take_segment(struct sock *sk, struct sk_buff *skb)
{
	const struct tcphdr *th = (void *)skb->data;

	if (th->syn || th->rst || skb_is_nonlinear(skb) || __tcp_hdrlen(th) < sizeof(*th) ||
	    __tcp_hdrlen(th) > skb->len)
		return false;

	guard(spinlock)(&sk->sk_lock.slock);
	if (sock_owned_by_user_nocheck(sk) || sk->sk_state != TCP_ESTABLISHED ||
	    !rcu_access_pointer(sk->sk_rx_dst) || inspects_packets(sk, skb) ||
	    !has_good_checksum(skb))
		return false;

	admit_segment(sk, skb);
	if (!take_predicted(sk, skb))
		receive_unpredicted(sk, skb);
	return true;
}
