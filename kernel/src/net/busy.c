// SPDX-License-Identifier: GPL-2.0
/*
 * Busy spells: while an event loop has a backlog, the device leaves it alone.
 *
 * A loop is busy when epoll_wait() has returned several events without a sleep
 * between them. A spell begins if a packet interrupts it while it serves them, or
 * if it sends a burst of replies. During one:
 *
 * - The receive ring does not interrupt. The loop's own calls poll it.
 * - If the loop sends reply after reply, with no work between them, the device
 *   is notified once for many.
 *
 * It ends when the thread calls schedule(), as it does to sleep, or with a burst
 * if no packet has come in that turn. If the thread stops making calls in any other
 * way, a watchdog ends it. The calls keep putting that off, so under a steady load
 * it seldom interrupts either.
 */
#include <linux/sched.h>
#include <linux/syscalls.h>
#include <asm/syscall.h>

#include "busy.h"
#include "calls/handlers.h"
#include "virtio/virtio.h"

/* A loop is busy after this many events. Each may then account for a few calls. */
#define BUSY_EVENTS	6
#define CALLS_PER_EVENT	4

/*
 * The longest that an incoming frame can wait for the loop, and that a reply can.
 * Without high-resolution timers, both are rounded up to a tick.
 */
#define RECEIVE_BOUND	(500 * NSEC_PER_USEC)
#define REPLY_BOUND	(100 * NSEC_PER_USEC)

/* The watchdog is put off only once most of its time is up: setting a timer costs a VM exit. */
#define renewal_time(bound)	((bound) - (bound) / 5)

DEFINE_PER_CPU(struct ukl_busy, __ukl_busy);
DEFINE_PER_CPU(bool, __ukl_in_spell);

/*
 * Whether any CPU is idle. A thread that sleeps there would be kept waiting for
 * its frames, and that CPU may as well take the interrupts.
 *
 * Context: Any context.
 */
static bool is_any_cpu_idle(void)
{
	int cpu;

	for_each_online_cpu(cpu) {
		if (idle_cpu(cpu))
			return true;
	}
	return false;
}

/*
 * Gives the ring that @busy has suspended back to its interrupt.
 *
 * Context: Softirqs must be off.
 */
static void resume_ring(struct ukl_busy *busy)
{
	if (busy->suspended)
		__ukl_virtio_resume(busy->suspended);
	busy->suspended = NULL;
}

/*
 * Notifies the device of the replies of a burst, if any may be waiting, and lets
 * no more wait.
 *
 * Context: Softirqs must be off.
 */
static void end_burst(void)
{
	if (__this_cpu_xchg(__ukl_may_hold, false))
		__ukl_end_batch();
}

/*
 * Receives from the ring that @busy has suspended, if it has. TCP's answers, such
 * as SYN-ACKs, are a burst that ends with the poll. A ring with more than one
 * poll can take goes back to the driver, which keeps on at it.
 *
 * Context: Process context, with softirqs off, outside any other burst.
 */
static void poll_ring(struct ukl_busy *busy)
{
	u32 *status = &current_thread_info()->status;
	const u32 batching = *status & UKL_TS_BATCHING;
	bool is_drained;

	if (!busy->suspended)
		return;
	/* The answers are no part of a batch that the thread has asked for, so they do not wait. */
	__this_cpu_write(__ukl_may_hold, !batching);
	*status = (*status & ~UKL_TS_BATCHING) | UKL_TS_BURST;
	is_drained = __ukl_virtio_poll(busy->suspended);
	*status = (*status & ~UKL_TS_BURST) | batching;
	end_burst();
	if (!is_drained)
		resume_ring(busy);
}

/*
 * Begins or prolongs a spell, and catches up with the device. @will_hold says
 * whether replies may wait from now on. When a burst ends, so does the spell,
 * unless a packet has been received since epoll_wait() returned.
 *
 * Context: Process context, with no lock of a socket held.
 */
void __ukl_renew_spell(bool will_hold)
{
	const u64 bound = will_hold ? REPLY_BOUND : RECEIVE_BOUND;
	const bool ends_burst = !will_hold && raw_cpu_read(__ukl_may_hold);
	struct ukl_busy *busy;
	u64 now;

	if (!UKL_BUSY_SPELLS)
		return;
	if (ends_burst && !has_new_packets(raw_cpu_ptr(&__ukl_busy))) {
		__ukl_leave_spell();
		return;
	}

	local_bh_disable();
	busy = this_cpu_ptr(&__ukl_busy);
	end_burst();
	now = ktime_get_ns();
	busy->renew_at = now + renewal_time(bound);
	__this_cpu_write(__ukl_in_spell, true);
	hrtimer_start(&busy->watchdog, ns_to_ktime(now + bound), HRTIMER_MODE_ABS_PINNED_SOFT);

	if (is_any_cpu_idle() || (busy->suspended && napi_disable_pending(busy->suspended)))
		resume_ring(busy);
	else if (busy->suspended)
		poll_ring(busy);
	else
		busy->suspended = __ukl_virtio_suspend();
	__this_cpu_write(__ukl_may_hold, will_hold);
	local_bh_enable();
}

/*
 * Ends this CPU's spell.
 *
 * Context: Softirqs must be off.
 */
static void end_spell(void)
{
	struct ukl_busy *busy = this_cpu_ptr(&__ukl_busy);

	end_burst();
	resume_ring(busy);
	busy->renew_at = 0;
}

/*
 * Ends a spell whose loop has not come back in time.
 *
 * Context: A timer, in softirq context. A CPU goes through schedule() before it
 * goes offline, so the timer is never moved.
 */
static enum hrtimer_restart bark(struct hrtimer *watchdog)
{
	end_spell();
	return HRTIMER_NORESTART;
}

/*
 * Ends this CPU's spell, and stops its watchdog.
 *
 * Context: Process context, from schedule() or from a call with no socket locked.
 * Softirqs that are due run before it returns.
 */
void __ukl_leave_spell(void)
{
	if (!UKL_BUSY_SPELLS)
		return;
	local_bh_disable();
	__this_cpu_write(__ukl_in_spell, false);
	hrtimer_try_to_cancel(this_cpu_ptr(&__ukl_busy.watchdog));
	end_spell();
	local_bh_enable();
}

/*
 * Catches up with the device, if this CPU is in a spell. A burst is over.
 *
 * Context: Process context.
 */
static __always_inline void poll_in_spell(void)
{
	if (!raw_cpu_read(__ukl_busy.renew_at))
		return;
	local_bh_disable();
	end_burst();
	poll_ring(this_cpu_ptr(&__ukl_busy));
	local_bh_enable();
}

/*
 * Notes that epoll has returned @events, and whether it @has_slept for them.
 *
 * Context: Process context.
 */
static __always_inline void note_events(unsigned int events, bool has_slept)
{
	struct ukl_busy *busy = raw_cpu_ptr(&__ukl_busy);

	busy->events = min(BUSY_EVENTS, events + (has_slept ? 0 : busy->events));
	busy->calls_left = busy->events == BUSY_EVENTS ? CALLS_PER_EVENT * events : 0;
	busy->packets = raw_cpu_read(softnet_data.processed);
	busy->owed = events;
	busy->burst = 0;
	busy->last_socket = NULL;
}

/*
 * Makes one of epoll's waits, by Linux's own @handler. The ring is polled first,
 * and the result says how busy the loop is.
 *
 * Context: Process context, from the gate. May sleep.
 */
static __always_inline long wait_for_events(sys_call_ptr_t handler, const struct pt_regs *regs)
{
	const unsigned long sleeps = current->nvcsw;
	long events;

	if (!UKL_BUSY_SPELLS)
		return handler(regs);

	poll_in_spell();
	events = handler(regs);
	/* A loop that finds nothing has caught up, even if it will sleep elsewhere. */
	note_events(max(events, 0), events <= 0 || current->nvcsw != sleeps);
	return events;
}

/*
 * The bypass table's handler for epoll_wait().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_epoll_wait(const struct pt_regs *regs)
{
	return wait_for_events(sys_call_table[__NR_epoll_wait], regs);
}

/*
 * The bypass table's handler for epoll_pwait().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_epoll_pwait(const struct pt_regs *regs)
{
	return wait_for_events(sys_call_table[__NR_epoll_pwait], regs);
}

/*
 * The bypass table's handler for epoll_pwait2().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_epoll_pwait2(const struct pt_regs *regs)
{
	return wait_for_events(sys_call_table[__NR_epoll_pwait2], regs);
}

/*
 * Readies each CPU's watchdog.
 *
 * Context: Process context, at boot, before any ring-0 task exists.
 */
static int __init set_up_watchdogs(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		struct hrtimer *watchdog = per_cpu_ptr(&__ukl_busy.watchdog, cpu);

		hrtimer_init(watchdog, CLOCK_MONOTONIC, HRTIMER_MODE_ABS_PINNED_SOFT);
		if (UKL_BUSY_SPELLS)
			watchdog->function = bark;
	}
	return 0;
}
core_initcall(set_up_watchdogs);
