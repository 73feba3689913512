// SPDX-License-Identifier: GPL-2.0
/*
 * The timeout of epoll's waits.
 *
 * Linux starts a timer for each sleep, and cancels it when an event comes. A loop
 * with one client sleeps once for each request, and hardly ever times out. So an
 * epoll instance has an *alarm*, which stays set after a brief sleep, and serves the
 * next ones too. If it rings too early for the thread that is then asleep, it is
 * set again. That thread wakes just when Linux's own timer could have woken it.
 */
#include <linux/sched.h>
#include <linux/sched/debug.h>
#include <linux/ukl-net.h>

/*
 * An alarm that rings for nobody costs an interrupt, so it is not for shorter
 * timeouts. This is on the coarse clock, which is up to a tick behind.
 */
#define LEAST_TIMEOUT	(3 * TICK_NSEC)

/*
 * Sets @alarm for its sleeper, unless it will ring in time already.
 *
 * Context: The caller holds the alarm's lock.
 */
static void set_alarm(struct ukl_alarm *alarm)
{
	const ktime_t latest = ktime_add_safe(alarm->deadline, alarm->slack);

	if (latest >= alarm->rings_by)
		return;
	alarm->rings_by = latest;
	hrtimer_start_range_ns(&alarm->timer, alarm->deadline, alarm->slack, HRTIMER_MODE_ABS_HARD);
}

/*
 * Wakes the alarm's sleeper if its time is up, and otherwise sets the alarm for it.
 *
 * Context: A timer, in hard IRQ context. Takes and releases the alarm's lock.
 */
static enum hrtimer_restart ring_alarm(struct hrtimer *timer)
{
	struct ukl_alarm *alarm = container_of(timer, struct ukl_alarm, timer);

	guard(raw_spinlock_irqsave)(&alarm->lock);
	alarm->rings_by = KTIME_MAX;
	if (!alarm->sleeper)
		return HRTIMER_NORESTART;

	alarm->is_due = ktime_get() >= alarm->deadline;
	if (alarm->is_due)
		wake_up_process(alarm->sleeper);
	else
		set_alarm(alarm);
	return HRTIMER_NORESTART;
}

/*
 * Makes this thread the sleeper of @alarm, and returns whether it could. Another
 * thread may be waiting on the same epoll instance.
 *
 * Context: Process context, with IRQs on. Takes and releases the alarm's lock.
 */
static bool claim_alarm(struct ukl_alarm *alarm, ktime_t deadline, u64 slack)
{
	guard(raw_spinlock_irq)(&alarm->lock);
	if (alarm->sleeper)
		return false;

	alarm->sleeper = current;
	alarm->deadline = deadline;
	alarm->slack = slack;
	alarm->is_due = false;
	set_alarm(alarm);
	return true;
}

/*
 * Gives @alarm up, and returns whether the thread's time was up. The alarm is
 * stopped, unless it @stays_set.
 *
 * Context: Process context, with IRQs on. Takes and releases the alarm's lock.
 */
static bool release_alarm(struct ukl_alarm *alarm, bool stays_set)
{
	guard(raw_spinlock_irq)(&alarm->lock);
	alarm->sleeper = NULL;
	if (!stays_set) {
		/* If it is ringing on another CPU, that waits for the lock and does no harm. */
		hrtimer_try_to_cancel(&alarm->timer);
		alarm->rings_by = KTIME_MAX;
	}
	return alarm->is_due;
}

/*
 * Stands in for schedule_hrtimeout_range() with an absolute @deadline, which may be
 * NULL. Returns 0 if the time is up, and otherwise -EINTR.
 *
 * Context: Process context. The caller has set the thread's state, and keeps @alarm
 * alive. Sleeps.
 */
int __sched __ukl_sleep(struct ukl_alarm *alarm, ktime_t *deadline, u64 slack)
{
	const unsigned long first_tick = jiffies;

	if (!deadline || *deadline - ktime_get_coarse() < LEAST_TIMEOUT ||
	    !claim_alarm(alarm, *deadline, slack))
		return schedule_hrtimeout_range(deadline, slack, HRTIMER_MODE_ABS);

	schedule();
	return release_alarm(alarm, time_before_eq(jiffies, first_tick)) ? 0 : -EINTR;
}

/*
 * Readies @alarm, which is all zeros.
 *
 * Context: Any context.
 */
void __ukl_init_alarm(struct ukl_alarm *alarm)
{
	raw_spin_lock_init(&alarm->lock);
	hrtimer_init(&alarm->timer, CLOCK_MONOTONIC, HRTIMER_MODE_ABS_HARD);
	alarm->timer.function = ring_alarm;
	alarm->rings_by = KTIME_MAX;
}

/*
 * Stops @alarm for good, so that it can be freed.
 *
 * Context: Process context. No thread is asleep on it.
 */
void __ukl_end_alarm(struct ukl_alarm *alarm)
{
	hrtimer_cancel(&alarm->timer);
}
