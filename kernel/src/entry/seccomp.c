// SPDX-License-Identifier: GPL-2.0
/*
 * What seccomp does to UKL_NR_CALL, a number that Linux does not have.
 *
 * A filter sees it like any other, and may allow it. If it does not, the call
 * fails with ENOSYS whatever the filter asked for, and the library then does
 * what it does on Linux. The library could not decide this for itself, because
 * another thread can give it a filter at any moment.
 */
#include <linux/ptrace.h>
#include <linux/seccomp.h>
#include <linux/syscalls.h>

#include "entry.h"

/*
 * Whether the current call is UKL_NR_CALL, and must be spared the @action that
 * seccomp has chosen, because that would not let it run.
 *
 * Context: Process context, from seccomp, on the way into a system call.
 */
bool __ukl_spares_call(u32 action)
{
	if (syscall_get_nr(current, current_pt_regs()) != UKL_NR_CALL || !__ukl_task(current))
		return false;
	if (action == SECCOMP_RET_TRACE)
		return !ptrace_event_enabled(current, PTRACE_EVENT_SECCOMP);
	return action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG;
}

/*
 * Whether the call in @regs only ends a section or a batch.
 *
 * Context: Any context.
 */
static bool only_ends_something(struct pt_regs *regs)
{
	long function = (long)regs->orig_ax >> 32;

	if (function == (long)__ukl_section_end)
		return true;
	return IS_ENABLED(CONFIG_INET) && function == (long)__ukl_set_batching && !regs->di;
}

/*
 * Fails a spared call as an unknown one, and returns -1 so that Linux skips it.
 * One that ends what may have begun before the filter came runs, and gets 0.
 *
 * Context: Process context, from seccomp, on the way into a system call.
 */
int __ukl_refuse_call(void)
{
	struct pt_regs *regs = current_pt_regs();

	if (only_ends_something(regs))
		return 0;
	syscall_set_return_value(current, regs, __x64_sys_ni_syscall(regs), 0);
	return -1;
}
