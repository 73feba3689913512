/* SPDX-License-Identifier: GPL-2.0 */
/* Constants that the entry code shares between C and assembly. */
#ifndef _ASM_X86_UKL_ENTRY_H
#define _ASM_X86_UKL_ENTRY_H

/*
 * Every gate without a stack of its own uses this IST slot, which points at
 * the entry stack. The CPU therefore never pushes on the application's stack.
 */
#define UKL_IST_INDEX		5

/*
 * An NMI, #MC or #DB can arrive while a frame is live in that slot, and its
 * handler can fault. Each of them, and #DF, moves the slot down by this much.
 */
#define UKL_IST_SHIFT		768

/*
 * Any bit in thread_info::syscall_work takes the gate off its fast path. We
 * use two that Linux does not, for "no bypass" and for "has cleared EFLAGS.AC",
 * and the high half for the number of calls that may still bypass. The gate
 * tests UKL_WORK_AC_CLEARED as the sign of the low half.
 */
#define UKL_WORK_NO_BYPASS	0x10000
#define UKL_WORK_AC_CLEARED	0x80000000
#define UKL_WORK_COUNT_SHIFT	32

/* The length of SYSCALL, which ends at every call site's return address. */
#define UKL_SYSCALL_SIZE	2

#endif /* _ASM_X86_UKL_ENTRY_H */
