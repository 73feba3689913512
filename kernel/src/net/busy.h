/* SPDX-License-Identifier: GPL-2.0 */
/* What an event loop's calls tell busy.c. */
#ifndef _X86_UKL_BUSY_H
#define _X86_UKL_BUSY_H

#include <linux/hrtimer.h>
#include <linux/netdevice.h>

#include "stack.h"

/* Whether this kernel has busy spells. netpoll would poll a ring that it did not own. */
#define UKL_BUSY_SPELLS	(UKL_RINGS && UKL_REVIEWED_BATCHING && !IS_ENABLED(CONFIG_NETPOLL))

/* A burst is worth batching if this many replies are still owed. */
#define UKL_BURST_REPLIES	4

/* A thread that takes less than this many nanoseconds for a reply does no real work for it. */
#define UKL_BURST_GAP		(10 * NSEC_PER_USEC)

/**
 * struct ukl_busy - the event loop on one CPU
 * @events: those that epoll_wait() has returned since it last slept
 * @packets: this CPU's count of received packets, when epoll_wait() last returned
 * @calls_left: the reads and sends that may still prolong the spell
 * @owed: the events of the last epoll_wait(), less the sockets sent on since
 * @burst: the sockets that it has just sent on, one after another
 * @last_socket: the last of them, which is only ever compared
 * @last_send: when that was, on TCP's clock, or when its notification had ended
 * @renew_at: when the watchdog should be put off, or 0 outside a busy spell
 * @suspended: the ring whose interrupt is off, or NULL
 * @watchdog: ends the spell, if the loop does not come back
 *
 * The last three change only with softirqs off. The others are only guesses at
 * what the loop will do, so they need no protection from preemption.
 */
struct ukl_busy {
	unsigned int events;
	unsigned int packets;
	int calls_left;
	int owed;
	unsigned int burst;
	const struct sock *last_socket;
	u64 last_send;
	u64 renew_at;
	struct napi_struct *suspended;
	struct hrtimer watchdog;
};

DECLARE_PER_CPU(struct ukl_busy, __ukl_busy);

void __ukl_renew_spell(bool will_hold);

/*
 * Whether this CPU has received a packet since epoll_wait() returned. If it has
 * not, the ring's interrupt is cheaper than the watchdog that would stand in for
 * it. Frames that wait in a suspended ring do not count yet.
 *
 * Context: Process context.
 */
static __always_inline bool has_new_packets(const struct ukl_busy *busy)
{
	return raw_cpu_read(softnet_data.processed) != busy->packets;
}

/*
 * Spends one of the calls of a busy loop, and returns whether its spell must be
 * begun or prolonged at the time @now.
 *
 * Context: Process context.
 */
static __always_inline bool is_renewal_due(struct ukl_busy *busy, u64 now)
{
	if (busy->calls_left <= 0)
		return false;
	busy->calls_left--;
	return busy->renew_at ? now >= busy->renew_at : has_new_packets(busy);
}

/*
 * Notes a call on a TCP socket that is no part of a burst, such as a read, at about the
 * time @now.
 *
 * Context: Process context, with no lock of a socket held.
 */
static __always_inline void note_call(u64 now)
{
	struct ukl_busy *busy = raw_cpu_ptr(&__ukl_busy);

	if (!UKL_BUSY_SPELLS)
		return;
	busy->burst = 0;
	if (unlikely(is_renewal_due(busy, now) || raw_cpu_read(__ukl_may_hold)))
		__ukl_renew_spell(false);
}

/*
 * Notes that the thread is about to send on a TCP socket. In a burst, and unless
 * this is the last reply owed, the device need not hear of it yet.
 *
 * Context: Process context. note_sent() must follow.
 */
static __always_inline void note_sending(void)
{
	if (UKL_BUSY_SPELLS && raw_cpu_read(__ukl_busy.owed) > 1)
		current_thread_info()->status |= UKL_TS_BURST;
}

/*
 * Notes that the send on @sk has ended, at about the time @now.
 *
 * Context: Process context, with no lock of a socket held.
 */
static __always_inline void note_sent(const struct sock *sk, u64 now)
{
	struct ukl_busy *busy = raw_cpu_ptr(&__ukl_busy);
	const bool is_holding = raw_cpu_read(__ukl_may_hold);
	const bool follows_reply = busy->burst && sk != busy->last_socket;
	bool is_worth_holding, will_hold, must_renew;

	if (!UKL_BUSY_SPELLS)
		return;
	current_thread_info()->status &= ~UKL_TS_BURST;
	/* A thread that has asked to batch decides for itself, for the rest of this turn. */
	if (current_thread_info()->status & UKL_TS_BATCHING) {
		busy->owed = 0;
		note_call(now);
		return;
	}

	if (now - busy->last_send >= UKL_BURST_GAP)
		busy->burst = 0;
	busy->last_send = now;
	if (sk != busy->last_socket) {
		busy->last_socket = sk;
		busy->burst++;
		busy->owed -= busy->owed > 0;
	}

	is_worth_holding = busy->owed >= (is_holding ? 1 : UKL_BURST_REPLIES);
	will_hold = is_worth_holding && busy->burst > 1;
	must_renew = is_renewal_due(busy, now) || will_hold != is_holding;
	if (unlikely(must_renew))
		__ukl_renew_spell(will_hold);

	/*
	 * A notification can take longer than the gap, and is no work of the thread's. The
	 * clock is read again only if a burst may yet be held, which a read would have ended.
	 */
	if (unlikely(follows_reply && is_worth_holding && (must_renew || !is_holding)))
		busy->last_send = ktime_get_ns();
}

#endif /* _X86_UKL_BUSY_H */
