/* SPDX-License-Identifier: GPL-2.0 */
/* Counting the paths that ran. uapi/linux/ukl.h says what each counter means. */
#ifndef _X86_UKL_COUNTERS_H
#define _X86_UKL_COUNTERS_H

#include <linux/percpu.h>
#include <linux/ukl.h>

DECLARE_PER_CPU(struct ukl_counters, __ukl_cpu_counters);

/*
 * Adds one to the field @event of this CPU's counters.
 *
 * Context: Any context.
 */
#define __ukl_count(event)	this_cpu_inc(__ukl_cpu_counters.event)

#endif /* _X86_UKL_COUNTERS_H */
