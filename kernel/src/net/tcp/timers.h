/* SPDX-License-Identifier: GPL-2.0 */
/*
 * TCP's two timers, as each request and each reply sets them. A busy connection
 * does so many times in a tick, so that a timer is usually right already.
 */
#ifndef _X86_UKL_TIMERS_H
#define _X86_UKL_TIMERS_H

#include <net/tcp.h>

/*
 * sk_reset_timer(), without the call if there is nothing to change. mod_timer()
 * makes the same test, with no lock.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline void set_timer(struct sock *sk, struct timer_list *timer, unsigned long expires)
{
	if (!timer_pending(timer) || READ_ONCE(timer->expires) != expires)
		sk_reset_timer(sk, timer, expires);
}

/*
 * Starts the timer for a reply that has just been sent, and is all that is in
 * flight. It is for a loss probe, or else for a retransmission.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline void start_loss_timer(struct sock *sk)
{
	struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tp = tcp_sk(sk);
	u32 delay_us;

	if (unlikely(READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_early_retrans) != 3 ||
		     !tcp_is_sack(tp) || !tp->srtt_us || icsk->icsk_ca_state != TCP_CA_Open ||
		     rcu_access_pointer(tp->fastopen_rsk) || tp->tcp_wstamp_ns != tp->tcp_clock_cache)) {
		if (!tcp_schedule_loss_probe(sk, false))
			tcp_rearm_rto(sk);
		return;
	}

	/* Two round trips, and for a lone segment the time that its ACK may be delayed. */
	delay_us = tp->srtt_us / 4 + (tp->packets_out == 1 ? tcp_rto_min_us(sk) : TCP_TIMEOUT_MIN_US);
	icsk->icsk_pending = ICSK_TIME_LOSS_PROBE;
	icsk->icsk_timeout = jiffies + min3(_usecs_to_jiffies(delay_us), (unsigned long)icsk->icsk_rto,
					    (unsigned long)TCP_RTO_MAX);
	set_timer(sk, &icsk->icsk_retransmit_timer, icsk->icsk_timeout);
}

/*
 * Stands in for tcp_send_delayed_ack() if no ACK was being delayed, and the delay
 * is the usual, shortest one. Returns whether it has.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline bool start_ack_timer(struct sock *sk)
{
	struct inet_connection_sock *icsk = inet_csk(sk);
	const u32 delay = icsk->icsk_ack.ato;

	if (delay > TCP_DELACK_MIN || icsk->icsk_ack.pending & ICSK_ACK_TIMER ||
	    delay > icsk->icsk_delack_max || delay >= tcp_rto_min(sk))
		return false;
	icsk->icsk_ack.pending |= ICSK_ACK_SCHED | ICSK_ACK_TIMER;
	icsk->icsk_ack.timeout = jiffies + delay;
	set_timer(sk, &icsk->icsk_delack_timer, icsk->icsk_ack.timeout);
	return true;
}

#endif /* _X86_UKL_TIMERS_H */
