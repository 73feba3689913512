// SPDX-License-Identifier: GPL-2.0
/* Which tasks run in ring 0, and who may start or control one. */
#define pr_fmt(fmt) "ukl: " fmt

#include <linux/binfmts.h>
#include <linux/context_tracking_state.h>
#include <linux/cred.h>
#include <linux/prctl.h>
#include <linux/security.h>
#include <asm/fsgsbase.h>
#include <asm/hwcap2.h>

#include "../reviewed.h"
#include "entry.h"

/* The bits of thread_info::syscall_work that hold the bypass setting. */
#define OUR_WORK	(UKL_WORK_NO_BYPASS | ~0UL << UKL_WORK_COUNT_SHIFT)

DEFINE_PER_CPU(struct pt_regs *, __ukl_regs);

/* Where a return without IRET is going, once every register is the application's again. */
DEFINE_PER_CPU(unsigned long, __ukl_return_ip);

/*
 * Whether @task may start or control a ring-0 task: it is one itself, whatever
 * privileges it has dropped, or it could load a module.
 *
 * Context: Process context, perhaps under a spinlock. Does not sleep. The
 * caller keeps @task alive.
 */
static bool has_right(struct task_struct *task)
{
	return __ukl_task(task) || has_capability_noaudit(task, CAP_SYS_MODULE);
}

/*
 * Whether @tracer must be kept from attaching to @task, and from all else that
 * needs PTRACE_MODE_ATTACH, such as reading or writing its memory. Whoever
 * controls a ring-0 task controls the kernel.
 *
 * Context: Process context, under task_lock(@task), or for PTRACE_TRACEME under
 * tasklist_lock with IRQs off. Does not sleep.
 */
bool __ukl_denies_tracer(struct task_struct *task, struct task_struct *tracer)
{
	return __ukl_task(task) && !has_right(tracer);
}

/*
 * Whether @file is a program that the current task can run in ring 0, given the
 * right. The main process has more of those than any other.
 *
 * Context: Process context. Does not sleep.
 */
static bool is_for_ring0(const struct file *file)
{
	if (__ukl_is_embedded(file) || __ukl_is_root_application(file))
		return true;
	return __ukl_is_main_process() && __ukl_is_marked(file_inode(file));
}

/*
 * Whether this exec enters ring 0: the new program is meant for it, and both
 * the task and its tracer, if it has one, have the right. A launcher lends its
 * own to the other processes of its user.
 *
 * Context: Process context, from begin_new_exec(), while the task still has the
 * old program's credentials. The caller holds cred_guard_mutex, which keeps new
 * tracers out.
 */
static bool enters_ring0(const struct linux_binprm *bprm)
{
	if (!is_for_ring0(bprm->file))
		return false;

	guard(rcu)();
	if ((has_right(current) || __ukl_is_of_launcher()) &&
	    (!current->ptrace || has_right(rcu_dereference(current->parent))))
		return true;

	pr_notice_ratelimited("%pD runs in ring 3: its starter or tracer lacks CAP_SYS_MODULE\n",
			      bprm->file);
	return false;
}

/*
 * Whether this kernel lets any call bypass. The mode must allow it, and context
 * tracking must be off, because bypass skips the hooks that it relies on.
 *
 * Context: Any context.
 */
static bool bypass_possible(void)
{
	return UKL_REVIEWED_BYPASS && __ukl_mode() >= UKL_MODE_BYPASS && !context_tracking_enabled();
}

/*
 * Sets whether this thread's calls bypass: UKL_BYPASS_OFF, UKL_BYPASS_ON, or
 * between them the number of calls that still may. Returns the old setting.
 *
 * Context: Process context. Takes no lock, and does not sleep.
 */
long __ukl_set_bypass(long setting)
{
	unsigned long *work = &current_thread_info()->syscall_work;
	unsigned long ours = 0, old = READ_ONCE(*work);

	if (setting <= UKL_BYPASS_OFF || !bypass_possible())
		ours = UKL_WORK_NO_BYPASS;
	else if (setting < UKL_BYPASS_ON)
		ours = setting << UKL_WORK_COUNT_SHIFT;

	/* Other CPUs may be changing Linux's bits. */
	while (!try_cmpxchg(work, &old, (old & ~OUR_WORK) | ours))
		cpu_relax();

	if (old & UKL_WORK_NO_BYPASS)
		return UKL_BYPASS_OFF;
	return old >> UKL_WORK_COUNT_SHIFT ?: UKL_BYPASS_ON;
}

/*
 * Ends the old program's run-to-completion section and its batch. Then marks
 * the task if the new program enters ring 0, and otherwise clears the mark, so
 * that even the application runs as an ordinary process.
 *
 * Context: Process context, from begin_new_exec(), when the old program is
 * gone. The caller holds cred_guard_mutex, and exec_update_lock, which keeps
 * /proc out.
 */
void __ukl_exec(struct linux_binprm *bprm)
{
	__ukl_forget_section();
	if (IS_ENABLED(CONFIG_INET))
		__ukl_set_batching(false);

	if (enters_ring0(bprm)) {
		set_thread_flag(TIF_UKL);
		__ukl_set_bypass(UKL_BYPASS_ON);
		/* An exec keeps PR_TSC_SIGSEGV, which has no effect in ring 0. */
		set_tsc_mode(PR_TSC_ENABLE);
	} else if (test_and_clear_thread_flag(TIF_UKL)) {
		set_mask_bits(&current_thread_info()->syscall_work, OUR_WORK, 0);
		current->thread.gsbase = 0;
	}
	__ukl_note_exec(bprm->file);
}

/*
 * Returns the AT_HWCAP2 for a new program. A ring-0 task is not offered
 * WRGSBASE, which would replace the kernel's per-CPU base.
 *
 * Context: Process context, in exec, after __ukl_exec().
 */
unsigned long __ukl_hwcap2(unsigned long hwcap2)
{
	return __ukl_task(current) ? hwcap2 & ~HWCAP2_FSGSBASE : hwcap2;
}

/*
 * Sets this CPU up for the new program, as a switch to the task would. Exec has
 * just reset the segment registers, and may have changed the task's ring.
 *
 * Context: Process context, at the end of exec. Turns IRQs off while it works.
 */
void __ukl_start_thread(void)
{
	guard(irqsave)();

	__ukl_switch_to(current, smp_processor_id());
	if (__ukl_task(current))
		x86_gsbase_write_cpu_inactive(current->thread.gsbase);
}
