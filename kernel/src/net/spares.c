// SPDX-License-Identifier: GPL-2.0
/*
 * Bounds on the spare skbs. A CPU keeps only as many as it has lately had in use
 * at once, so an idle guest soon has none, and then no timer either.
 *
 * When the device interrupts one CPU and the application runs on another, each
 * takes one kind and is left with the other. They swap them through a depot.
 */
#include <linux/cpuhotplug.h>
#include <linux/mm.h>
#include <linux/timer.h>

#include "spares.h"

/* A spare that has not been needed for this long is freed. */
#define TRIM_PERIOD	(HZ / 10)

/*
 * The spares of each kind weigh at most one part in this many of the memory. A
 * packet's head is a quarter of a page, and at worst keeps all of that page.
 */
#define MEMORY_SHARE	256

/* The depot's lock is worth taking for this many. */
#define BATCH		16

DEFINE_PER_CPU(struct ukl_spares, __ukl_spares[UKL_NR_SPARE_KINDS]);
unsigned int __ukl_spare_sizes[UKL_NR_SPARE_KINDS] __read_mostly;

/* A list that one CPU has given up, for each kind. That CPU's timer frees it, if no other takes it. */
static struct {
	struct sk_buff *first;
	unsigned int count;
} depot[UKL_NR_SPARE_KINDS];
static DEFINE_SPINLOCK(depot_lock);

static DEFINE_PER_CPU(struct timer_list, trim_timer);

/*
 * Frees those of @spares that have not been needed since the last call. Returns
 * whether any are left.
 *
 * Context: On the CPU that owns @spares with softirqs off, or after its death.
 */
static bool trim(struct ukl_spares *spares)
{
	for (; spares->fewest; spares->fewest--, spares->count--) {
		struct sk_buff *skb = spares->first;

		spares->first = skb->next;
		skb_mark_not_on_list(skb);
		__kfree_skb(skb);
	}
	spares->fewest = spares->count;
	if (!spares->count)
		spares->limit = 0;
	return spares->count;
}

/*
 * Takes the depot's list of @kind, which may be empty, and stores its length in @count.
 *
 * Context: Process or softirq context. Takes and releases the depot's lock.
 */
static struct sk_buff *empty_depot(enum ukl_spare_kind kind, unsigned int *count)
{
	struct sk_buff *first;

	*count = 0;
	if (!READ_ONCE(depot[kind].first))
		return NULL;

	guard(spinlock_bh)(&depot_lock);
	first = depot[kind].first;
	if (first)
		*count = depot[kind].count;
	WRITE_ONCE(depot[kind].first, NULL);
	return first;
}

/*
 * Frees the depot's list of @kind.
 *
 * Context: Process or softirq context. Takes and releases the depot's lock.
 */
static void clear_depot(enum ukl_spare_kind kind)
{
	struct ukl_spares unwanted = {};

	unwanted.first = empty_depot(kind, &unwanted.count);
	unwanted.fewest = unwanted.count;
	trim(&unwanted);
}

/*
 * Trims this CPU's spares, and goes on doing so while it has any.
 *
 * Context: A pinned timer.
 */
static void trim_all(struct timer_list *timer)
{
	bool any_left = false;

	/* It may be the timer of a CPU that is going offline. */
	if (timer != this_cpu_ptr(&trim_timer))
		return;
	for (int kind = 0; kind < UKL_NR_SPARE_KINDS; kind++) {
		clear_depot(kind);
		any_left |= trim(this_cpu_ptr(&__ukl_spares[kind]));
	}
	if (any_left)
		mod_timer(timer, jiffies + TRIM_PERIOD);
}

/*
 * Lets this CPU, which has reached its limit for @kind, have another spare if it
 * can. Returns whether it may.
 *
 * Context: Softirqs must be off.
 */
bool __ukl_allow_spares(enum ukl_spare_kind kind)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);

	/* KASAN could not see the use of an skb that had been kept. */
	if (IS_ENABLED(CONFIG_KASAN) || spares->limit)
		return false;

	spares->limit = totalram_pages() * PAGE_SIZE / MEMORY_SHARE / num_online_cpus() /
			SKB_TRUESIZE(READ_ONCE(__ukl_spare_sizes[kind])) + 1;
	timer_reduce(this_cpu_ptr(&trim_timer), jiffies + TRIM_PERIOD);
	return true;
}

/*
 * Moves this CPU's spares of @kind to the depot, if they are a batch and it has
 * none. The last of them was taken on another CPU.
 *
 * Context: Softirqs must be off. May take and release the depot's lock.
 */
void __ukl_offer_spares(enum ukl_spare_kind kind)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);

	if (spares->count < BATCH || READ_ONCE(depot[kind].first))
		return;

	guard(spinlock)(&depot_lock);
	if (depot[kind].first)
		return;
	depot[kind].count = spares->count;
	WRITE_ONCE(depot[kind].first, spares->first);
	spares->first = NULL;
	spares->count = 0;
	spares->fewest = 0;
}

/*
 * Gives this CPU, which has no spare of @kind, those in the depot. Returns the
 * first, or NULL.
 *
 * Context: Softirqs must be off. May take and release the depot's lock.
 */
struct sk_buff *__ukl_fetch_spares(enum ukl_spare_kind kind)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);

	spares->first = empty_depot(kind, &spares->count);
	/* This starts the timer that trims them. */
	if (spares->first)
		__ukl_allow_spares(kind);
	return spares->first;
}

/*
 * Frees all the spares of @cpu, which has gone offline.
 *
 * Context: Process context, on another CPU.
 */
static int free_spares_of(unsigned int cpu)
{
	timer_delete_sync(per_cpu_ptr(&trim_timer, cpu));
	for (int kind = 0; kind < UKL_NR_SPARE_KINDS; kind++) {
		struct ukl_spares *spares = per_cpu_ptr(&__ukl_spares[kind], cpu);

		spares->fewest = spares->count;
		trim(spares);
		clear_depot(kind);
	}
	return 0;
}

/*
 * Readies each CPU's timer.
 *
 * Context: Process context, at boot, before any network device exists.
 */
static int __init set_up_timers(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		timer_setup(per_cpu_ptr(&trim_timer, cpu), trim_all, TIMER_PINNED);
	return min(cpuhp_setup_state_nocalls(CPUHP_BP_PREPARE_DYN, "ukl/spares:dead", NULL,
					     free_spares_of), 0);
}
core_initcall(set_up_timers);
