/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The delivery rate, which TCP_INFO reports, of a connection that has one reply in
 * flight at a time. The marks in the skb are Linux's own, so either code may read them.
 */
#ifndef _X86_UKL_RATE_H
#define _X86_UKL_RATE_H

#include <net/tcp.h>

/*
 * Stands in for tcp_rate_check_app_limited(), on a connection that has nothing in flight
 * and has lost nothing. It notes whether the application, and not the network, limits it.
 *
 * Context: The caller holds the socket's lock, and is about to add to its data.
 */
static __always_inline void note_idle_sender(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	const u32 unsent = tp->write_seq - tp->snd_nxt;

	if (unsent < tp->mss_cache && sk_wmem_alloc_get(sk) < SKB_TRUESIZE(1))
		tp->app_limited = tp->delivered ?: 1;
}

/*
 * Stands in for tcp_rate_skb_sent(): starts a measurement with @reply, which has just left.
 *
 * Context: The caller holds the socket's lock. Nothing else is in flight.
 */
static __always_inline void begin_measurement(struct tcp_sock *tp, struct sk_buff *reply)
{
	const u64 sent_us = tcp_skb_timestamp_us(reply);

	tp->first_tx_mstamp = sent_us;
	tp->delivered_mstamp = sent_us;
	TCP_SKB_CB(reply)->tx = (typeof(TCP_SKB_CB(reply)->tx)) {
		.is_app_limited = tp->app_limited != 0,
		.delivered_ce = tp->delivered_ce,
		.delivered = tp->delivered,
		.first_tx_mstamp = sent_us,
		.delivered_mstamp = sent_us,
	};
}

/*
 * Stands in for tcp_rate_skb_delivered() and tcp_rate_gen(): ends the measurement of
 * @reply, which has just been delivered. It was sent once, at @sent_us, and nothing else
 * is in flight.
 *
 * Context: The caller holds the socket's lock. It has counted the delivery, and has
 * updated the least round-trip time.
 */
static __always_inline void end_measurement(struct tcp_sock *tp, const struct sk_buff *reply,
					    u64 sent_us)
{
	const struct tcp_skb_cb *marks = TCP_SKB_CB(reply);
	const u32 packets = tp->delivered - marks->tx.delivered;
	const u32 sending_us = tcp_stamp_us_delta(sent_us, marks->tx.first_tx_mstamp);
	const u32 waiting_us = tcp_stamp_us_delta(tp->tcp_mstamp, marks->tx.delivered_mstamp);
	const u32 interval_us = max(sending_us, waiting_us);

	tp->first_tx_mstamp = sent_us;
	tp->delivered_mstamp = tp->tcp_mstamp;
	if (after(tp->delivered, tp->app_limited))
		tp->app_limited = 0;

	if (interval_us < tcp_min_rtt(tp))
		return;
	/* A rate that the application has limited only counts if it is no lower. */
	if (marks->tx.is_app_limited &&
	    (u64)packets * tp->rate_interval_us < (u64)tp->rate_delivered * interval_us)
		return;
	tp->rate_delivered = packets;
	tp->rate_interval_us = interval_us;
	tp->rate_app_limited = marks->tx.is_app_limited;
}

#endif /* _X86_UKL_RATE_H */
