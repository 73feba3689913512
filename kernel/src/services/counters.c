// SPDX-License-Identifier: GPL-2.0
/* The counters that show which paths ran, in /proc/ukl and as an entry point. */
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>

#include "counters.h"

DEFINE_PER_CPU(struct ukl_counters, __ukl_cpu_counters);

/* Applies @action to the name of each field of struct ukl_counters. */
#define FOR_EACH_COUNTER(action) \
	do { \
		action(full); action(bypass); action(bypass_exit_work); \
		action(tcp_send); action(tcp_recv); action(udp_send); action(udp_recv); \
		action(fallback); action(leaf); action(ret); action(deferred); \
		action(overruns); action(batched); action(requests); action(replies); \
		action(notified); action(predicted); action(fast_reads); \
		action(fast_sends); action(fast_files); action(polled); \
		action(fast_faults); action(fast_frames); \
	} while (0)

/*
 * Adds up the counters of all CPUs.
 *
 * Context: Any context. Takes no lock, so other CPUs go on counting meanwhile.
 */
static struct ukl_counters sum_counters(void)
{
	struct ukl_counters sum = {};
	int cpu;

#define ADD(name) (sum.name += READ_ONCE(per_cpu(__ukl_cpu_counters, cpu).name))
	for_each_possible_cpu(cpu)
		FOR_EACH_COUNTER(ADD);
	return sum;
}

/*
 * Copies up to @size bytes of the totals to the application's @counters.
 *
 * Context: Process context. May sleep on a page fault.
 */
long __ukl_counters(void *counters, unsigned long size)
{
	struct ukl_counters sum = sum_counters();

	return copy_to_user((void __user *)counters, &sum, min(size, sizeof(sum))) ? -EFAULT : 0;
}

/*
 * Writes the text of /proc/ukl: the mode, and then a line for each counter.
 *
 * Context: Process context, with the seq_file's mutex held.
 */
static int show_counters(struct seq_file *file, void *unused)
{
	static const char * const modes[] = { "linux", "base", "bypass", "shortcut" };
	struct ukl_counters sum = sum_counters();

	seq_printf(file, "mode %s\n", modes[__ukl_mode()]);
#define SHOW(name) seq_printf(file, "%s %lu\n", __stringify(name), sum.name)
	FOR_EACH_COUNTER(SHOW);
	return 0;
}

/*
 * Creates /proc/ukl.
 *
 * Context: Process context, at boot. May sleep.
 */
static int __init create_proc_file(void)
{
	return proc_create_single("ukl", 0444, NULL, show_counters) ? 0 : -ENOMEM;
}
device_initcall(create_proc_file);
