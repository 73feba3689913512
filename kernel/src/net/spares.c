// SPDX-License-Identifier: GPL-2.0
/*
 * Bounds on the spare skbs. A CPU keeps only as many as it has lately had in use
 * at once, so an idle guest soon has none, and then no timer either.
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

DEFINE_PER_CPU(struct ukl_spares, __ukl_spares[UKL_NR_SPARE_KINDS]);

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
	for (int kind = 0; kind < UKL_NR_SPARE_KINDS; kind++)
		any_left |= trim(this_cpu_ptr(&__ukl_spares[kind]));
	if (any_left)
		mod_timer(timer, jiffies + TRIM_PERIOD);
}

/*
 * Lets @spares, which has reached its limit, have another if it can. Returns
 * whether it may.
 *
 * Context: Softirqs must be off. @spares is this CPU's.
 */
bool __ukl_allow_spares(struct ukl_spares *spares)
{
	/* KASAN could not see the use of an skb that had been kept. */
	if (IS_ENABLED(CONFIG_KASAN) || spares->limit)
		return false;

	spares->limit = totalram_pages() * PAGE_SIZE / MEMORY_SHARE / num_online_cpus() /
			SKB_TRUESIZE(spares->head_size) + 1;
	timer_reduce(this_cpu_ptr(&trim_timer), jiffies + TRIM_PERIOD);
	return true;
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
