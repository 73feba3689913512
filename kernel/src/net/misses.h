/* SPDX-License-Identifier: GPL-2.0 */
/* Counting what missed a fast path, and why. docs/shortcuts.md explains each reason. */
#ifndef _X86_UKL_MISSES_H
#define _X86_UKL_MISSES_H

enum ukl_miss {
	UKL_NO_MISS,
	UKL_MISS_BUSY,
	UKL_MISS_CONTROL,
	UKL_MISS_CORKED,
	UKL_MISS_DEVICE,
	UKL_MISS_FLAGS,
	UKL_MISS_IN_FLIGHT,
	UKL_MISS_LOOPBACK,
	UKL_MISS_LOSS,
	UKL_MISS_MEMORY,
	UKL_MISS_MERGING,
	UKL_MISS_NEIGHBOUR,
	UKL_MISS_OBSERVED,
	UKL_MISS_OFF,
	UKL_MISS_OPTION,
	UKL_MISS_ROUTE,
	UKL_MISS_SEGMENTS,
	UKL_MISS_SIZE,
	UKL_MISS_STATE,
	UKL_MISS_UNUSUAL,
	UKL_MISS_WAITING,
	UKL_MISS_WINDOW,
	UKL_NR_MISSES
};

void __ukl_miss_call(enum ukl_miss reason);
void __ukl_miss_input(enum ukl_miss reason);
void __ukl_miss_output(enum ukl_miss reason);

#endif /* _X86_UKL_MISSES_H */
