// SPDX-License-Identifier: GPL-2.0
/* The counts of what missed a fast path, by reason, in /proc/ukl_misses. */
#include <linux/proc_fs.h>
#include <linux/sched/task_stack.h>
#include <linux/seq_file.h>
#include <asm/unistd.h>

#include "misses.h"

/* What can miss: a TCP packet in either direction, or one of these calls on a TCP socket. */
enum { INPUT, OUTPUT, OTHER_CALL, FIRST_CALL };

#define CALL(name)	{ __NR_##name, #name }

static const struct {
	int number;
	const char *name;
} subjects[] = {
	[INPUT] = { .name = "input" },
	[OUTPUT] = { .name = "output" },
	[OTHER_CALL] = { .name = "other" },
	CALL(read), CALL(write), CALL(recvfrom), CALL(sendto), CALL(readv), CALL(writev),
	CALL(recvmsg), CALL(sendmsg), CALL(sendfile), CALL(recvmmsg), CALL(sendmmsg),
};

static const char * const reasons[UKL_NR_MISSES] = {
	[UKL_MISS_BUSY] = "busy",
	[UKL_MISS_CONTROL] = "control",
	[UKL_MISS_CORKED] = "corked",
	[UKL_MISS_DEVICE] = "device",
	[UKL_MISS_FLAGS] = "flags",
	[UKL_MISS_IN_FLIGHT] = "in_flight",
	[UKL_MISS_LOOPBACK] = "loopback",
	[UKL_MISS_LOSS] = "loss",
	[UKL_MISS_MEMORY] = "memory",
	[UKL_MISS_MERGING] = "merging",
	[UKL_MISS_NEIGHBOUR] = "neighbour",
	[UKL_MISS_OBSERVED] = "observed",
	[UKL_MISS_OFF] = "off",
	[UKL_MISS_OPTION] = "option",
	[UKL_MISS_ROUTE] = "route",
	[UKL_MISS_SEGMENTS] = "segments",
	[UKL_MISS_SIZE] = "size",
	[UKL_MISS_STATE] = "state",
	[UKL_MISS_UNUSUAL] = "unusual",
	[UKL_MISS_WAITING] = "waiting",
	[UKL_MISS_WINDOW] = "window",
};

static DEFINE_PER_CPU(unsigned long, misses[ARRAY_SIZE(subjects)][UKL_NR_MISSES]);

/*
 * Counts a miss of the system call that this thread is in.
 *
 * Context: Process context.
 */
void __ukl_miss_call(enum ukl_miss reason)
{
	int number = task_pt_regs(current)->orig_ax;
	int subject = FIRST_CALL;

	while (subject < ARRAY_SIZE(subjects) && subjects[subject].number != number)
		subject++;
	this_cpu_inc(misses[subject < ARRAY_SIZE(subjects) ? subject : OTHER_CALL][reason]);
}

/*
 * Counts a TCP packet that came in by Linux's way.
 *
 * Context: Any context.
 */
void __ukl_miss_input(enum ukl_miss reason)
{
	this_cpu_inc(misses[INPUT][reason]);
}

/*
 * Counts a TCP packet that went out by Linux's way.
 *
 * Context: Any context.
 */
void __ukl_miss_output(enum ukl_miss reason)
{
	this_cpu_inc(misses[OUTPUT][reason]);
}

/*
 * Writes a line of subject, reason and count, for each count that is not 0.
 *
 * Context: Process context, with the seq_file's mutex held.
 */
static int show_misses(struct seq_file *file, void *unused)
{
	for (int subject = 0; subject < ARRAY_SIZE(subjects); subject++) {
		for (int reason = UKL_NO_MISS + 1; reason < UKL_NR_MISSES; reason++) {
			unsigned long sum = 0;
			int cpu;

			for_each_possible_cpu(cpu)
				sum += READ_ONCE(per_cpu(misses[subject][reason], cpu));
			if (sum)
				seq_printf(file, "%s %s %lu\n", subjects[subject].name, reasons[reason], sum);
		}
	}
	return 0;
}

/*
 * Creates /proc/ukl_misses.
 *
 * Context: Process context, at boot. May sleep.
 */
static int __init create_proc_file(void)
{
	return proc_create_single("ukl_misses", 0444, NULL, show_misses) ? 0 : -ENOMEM;
}
device_initcall(create_proc_file);
