/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks that arch/x86 calls. Without CONFIG_UKL they vanish. */
#ifndef _ASM_X86_UKL_H
#define _ASM_X86_UKL_H

#include <linux/sched/task_stack.h>
#include <asm/desc_defs.h>

/*
 * Whether @task runs the application in ring 0.
 *
 * Context: Any context. Only the task's own exec changes the answer.
 */
static __always_inline bool __ukl_task(struct task_struct *task)
{
	return IS_ENABLED(CONFIG_UKL) && (task_thread_info(task)->flags & _TIF_UKL);
}

#ifdef CONFIG_UKL

#include <asm/trap_pf.h>
#include <asm/ukl-entry.h>

/* The current task's pt_regs if it is a ring-0 task, and otherwise NULL. */
DECLARE_PER_CPU(struct pt_regs *, __ukl_regs);

/* The flags that the current task's frames hold inverted: AC for a ring-0 task, or none. */
DECLARE_PER_CPU(u32, __ukl_inverted_flags);

/* Whether SMAP is off on this CPU, because the current task has cleared AC. */
DECLARE_PER_CPU(bool, __ukl_smap_lifted);

/* The virtio ring that this CPU owes a notification, or NULL. Needs CONFIG_INET. */
DECLARE_PER_CPU(struct virtqueue *, __ukl_held_queue);

/* Where the application jumps to make a system call. */
extern char __ukl_gate[], __ukl_leaf_gate[];

void __ukl_reserve_image(void);
void __ukl_setup_idt(gate_desc *idt);
void __ukl_setup_ist(struct tss_struct *tss);
void __ukl_start_thread(void);
void __ukl_copy_thread(struct task_struct *child);
void __ukl_release_on_switch(void);
bool __ukl_lift_smap(void);
void __ukl_restore_smap(void);
bool __ukl_finish_iret(struct pt_regs *regs);
long __ukl_unknown_syscall(struct pt_regs *regs);

/*
 * Tells the entry code on @cpu whether @next is a ring-0 task. If the outgoing
 * task leaves a batch of packets behind, this sees to it that the device is
 * notified. It runs before the segment state of @next is loaded.
 *
 * Context: IRQs off. From __switch_to(), with the run queue locked, or from
 * exec.
 */
static __always_inline void __ukl_switch_to(struct task_struct *next, int cpu)
{
	struct pt_regs *regs = NULL;

	if (__ukl_task(next)) {
		/* With both GS bases the same, SWAPGS changes nothing. */
		next->thread.gsindex = 0;
		next->thread.gsbase = cpu_kernelmode_gs_base(cpu);
		regs = task_pt_regs(next);
	}
	raw_cpu_write(__ukl_regs, regs);
	raw_cpu_write(__ukl_inverted_flags, regs ? X86_EFLAGS_AC : 0);
	if (unlikely(raw_cpu_read(__ukl_smap_lifted)))
		__ukl_restore_smap();
	if (IS_ENABLED(CONFIG_INET) && unlikely(raw_cpu_read(__ukl_held_queue)))
		__ukl_release_on_switch();
}

/*
 * Makes a fault in the application a user fault. Returns true if the fault came
 * only of being a ring-0 task, and going back is enough.
 *
 * Context: Entry code, at the start of exc_page_fault(), with IRQs off. Must
 * not be instrumented.
 */
static __always_inline bool __ukl_page_fault(struct pt_regs *regs, unsigned long *error_code)
{
	if (!__ukl_task(current) || !user_mode(regs))
		return false;

	*error_code |= X86_PF_USER;

	/* The frame holds AC inverted, so the application has cleared it. */
	if (unlikely(regs->flags & X86_EFLAGS_AC) && *error_code & X86_PF_PROT && __ukl_lift_smap())
		return true;

	/* A strange frame has sent it to ring 3, where only SYSCALL works. */
	if (regs->ip != (unsigned long)__ukl_gate && regs->ip != (unsigned long)__ukl_leaf_gate)
		return false;
	regs->ip = regs->cx - UKL_SYSCALL_SIZE;
	return true;
}

#else /* Each hook does nothing, or what stock Linux does. */

static inline void __ukl_reserve_image(void) { }
static inline void __ukl_setup_idt(gate_desc *idt) { }
static inline void __ukl_setup_ist(struct tss_struct *tss) { }
static inline void __ukl_start_thread(void) { }
static inline void __ukl_copy_thread(struct task_struct *child) { }
static inline void __ukl_switch_to(struct task_struct *next, int cpu) { }
static inline bool __ukl_finish_iret(struct pt_regs *regs) { return false; }

static __always_inline bool __ukl_page_fault(struct pt_regs *regs, unsigned long *error_code)
{
	return false;
}

#define __ukl_unknown_syscall(regs)	__x64_sys_ni_syscall(regs)

#endif /* CONFIG_UKL */

#endif /* _ASM_X86_UKL_H */
