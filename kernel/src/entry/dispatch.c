// SPDX-License-Identifier: GPL-2.0
/*
 * What the gate calls. A call takes one of two paths. The full path does all
 * that Linux does for SYSCALL. Bypass calls the handler straight from the gate,
 * and skips Linux's entry and exit work unless some is pending.
 */
#include <linux/entry-common.h>
#include <linux/syscalls.h>

#include "../services/counters.h"
#include "entry.h"

/* The handler for each call that bypasses. boot.c fills it in. */
sys_call_ptr_t __ukl_bypass_table[NR_syscalls] __ro_after_init;

/*
 * Makes the call in @regs on the full path. Returns what do_syscall_64() does:
 * whether SYSRET, and so a jump, could resume @regs.
 *
 * Context: Process context, from the gate, with no locks held. May sleep.
 * Returns with IRQs off.
 */
__visible noinstr bool __ukl_full_call(struct pt_regs *regs)
{
	int nr = regs->orig_ax;

	native_irq_disable();
	raw_cpu_inc(__ukl_cpu_counters.full);

	/* Tracers read all of orig_ax, so show them the plain call. */
	if (nr != UKL_NR_CALL)
		regs->orig_ax = nr;
	return do_syscall_64(regs, nr);
}

/*
 * Does the work that a bypassed call has found pending as it leaves, such as a
 * signal or a reschedule. Returns whether a jump can resume @regs.
 *
 * Context: Process context, from the gate, with no locks held. May sleep.
 * Called with IRQs on, and returns with them off.
 */
__visible noinstr bool __ukl_bypass_exit_work(struct pt_regs *regs)
{
	raw_cpu_inc(__ukl_cpu_counters.bypass_exit_work);
	syscall_exit_to_user_mode(regs);

	return regs->cx == regs->ip && regs->r11 == regs->flags &&
	       regs->cs == __USER_CS && regs->ss == __USER_DS && regs->ip < TASK_SIZE_MAX &&
	       !(regs->flags & (X86_EFLAGS_RF | X86_EFLAGS_TF));
}

/*
 * Handles a number that is not in Linux's table. For UKL_NR_CALL from a ring-0
 * task, it calls the kernel function in the high half of RAX. That is how such
 * a call runs on the full path, where seccomp and tracers see it like any
 * other. Anything else fails with ENOSYS.
 *
 * Context: Process context, from do_syscall_64(), in any task. The function may
 * sleep.
 */
long __ukl_unknown_syscall(struct pt_regs *regs)
{
	long (*function)(long a, long b, long c, long d, long e, long f);
	long address = (long)regs->orig_ax >> 32;

	if ((int)regs->orig_ax != UKL_NR_CALL || address >= 0 || !__ukl_task(current))
		return __x64_sys_ni_syscall(regs);

	function = (void *)address;
	return function(regs->di, regs->si, regs->dx, regs->r10, regs->r8, regs->r9);
}
