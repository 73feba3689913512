// SPDX-License-Identifier: GPL-2.0
/*
 * Interrupts and exceptions in ring 0.
 *
 * The CPU would push their frames on the stack in use, which may be the
 * application's. So every vector is given an IST (interrupt stack table) slot,
 * and those without one of their own arrive on the entry stack.
 *
 * A frame from the application is then rewritten as if it came from ring 3, so
 * that the rest of Linux sees a user process. One from the kernel moves to the
 * stack that it interrupted, where Linux expects it.
 */
#include <linux/sched/task_stack.h>
#include <asm/cpu_entry_area.h>
#include <asm/desc.h>
#include <asm/irq_stack.h>
#include <asm/stacktrace.h>
#include <asm/traps.h>

#include "entry.h"

/* The #BP handler emulates a call by pushing into the space above its frame. */
#define INT3_GAP	(6 * sizeof(long))

static_assert(5 * UKL_IST_SHIFT <= sizeof(struct entry_stack));

/* False early in boot, while frames still arrive on the stack that they interrupt. */
static bool gates_use_ist __ro_after_init;

/*
 * Points our IST slot in @tss at the top of this CPU's entry stack.
 *
 * Context: On each CPU as it comes up, with IRQs off.
 */
void __ukl_setup_ist(struct tss_struct *tss)
{
	tss->x86_tss.ist[UKL_IST_INDEX] =
		(unsigned long)(cpu_entry_stack(raw_smp_processor_id()) + 1);
}

/*
 * Gives our IST slot to every vector of @idt that has none.
 *
 * Context: Early boot, on one CPU with IRQs off, before the IDT becomes
 * read-only.
 */
void __init __ukl_setup_idt(gate_desc *idt)
{
	for (int vector = 0; vector < IDT_ENTRIES; vector++) {
		if (!idt[vector].bits.ist)
			idt[vector].bits.ist = UKL_IST_INDEX + 1;
	}
	gates_use_ist = true;
}

/*
 * Whether @ip is at or after @start, and before @end.
 *
 * Context: Any context.
 */
static __always_inline bool within(unsigned long ip, const void *start, const void *end)
{
	return ip - (unsigned long)start < (unsigned long)(end - start);
}

/*
 * Whether @address is in the lower half of the address space, where the
 * application lives.
 *
 * Context: Any context.
 */
static __always_inline bool user_half(unsigned long address)
{
	return (long)address >= 0;
}

/*
 * Whether the ring-0 frame @regs belongs to the application. CS cannot tell, so
 * the stack pointer decides. The ends of the gate, which run on the
 * application's stack, count as the application.
 *
 * Context: Entry code, with IRQs off. Must not be instrumented.
 */
static __always_inline bool from_application(const struct pt_regs *regs)
{
	if (!raw_cpu_read(__ukl_regs))
		return false;
	if (user_half(regs->sp))
		return true;
	if (!user_half(regs->ip) && !within(regs->ip, __ukl_leaf_return, __ukl_gate_on_stack) &&
	    regs->ip != (unsigned long)__ukl_gate_last)
		return false;

	/* The application has a wild RSP, or the kernel has called a wild pointer. */
	return !preempt_count() && regs->sp - (unsigned long)current->stack >= THREAD_SIZE;
}

/*
 * Rewrites the application's frame @regs as one from ring 3, and returns its
 * copy at the top of the task's kernel stack.
 *
 * Context: Entry code, with IRQs off. Must not be instrumented.
 */
static __always_inline struct pt_regs *enter_from_application(struct pt_regs *regs)
{
	/*
	 * Linux must not see a user frame with a kernel RIP. At the start of the
	 * gate the call has not begun, so go back to the call site's SYSCALL. At
	 * the end of any way out, do what the last instructions would have done.
	 */
	if (unlikely(!user_half(regs->ip))) {
		if (within(regs->ip, __ukl_leaf_gate, __ukl_gate_on_stack)) {
			regs->ip = regs->cx - UKL_SYSCALL_SIZE;
		} else if (within(regs->ip, __ukl_leaf_return, __ukl_leaf_gate)) {
			regs->ax = regs->r11;
			regs->ip = regs->cx;
		} else if (regs->ip == (unsigned long)__ukl_gate_last ||
			   regs->ip == (unsigned long)__ukl_syscall_last) {
			regs->ip = regs->cx;
		} else if (regs->ip == (unsigned long)__ukl_interrupt_last) {
			regs->ip = raw_cpu_read(__ukl_return_ip);
		}
	}

	regs->csx = __USER_CS;
	regs->ssx = __USER_DS;
	/* A frame holds AC inverted; see smap.c. */
	regs->flags = (regs->flags ^ X86_EFLAGS_AC) | X86_EFLAGS_IF;
	return sync_regs(regs);
}

/*
 * Reports that the kernel's stack has overflowed, and panics. @regs is a fault
 * in __ukl_copy_frame(), where stock Linux would have had a double fault.
 *
 * Context: Entry code, with IRQs off, on the entry stack. Does not return.
 */
static noinstr void __noreturn report_overflow(struct pt_regs *regs)
{
	unsigned long address = regs->di;
	struct stack_info info = { .type = STACK_TYPE_UNKNOWN };

	regs->ip = regs->dx;
	regs->sp = (unsigned long)((struct pt_regs *)regs->di + 1) + INT3_GAP;

	/* Keep @regs safe from faults in the report, which is too deep for this stack. */
	raw_cpu_sub(cpu_tss_rw.x86_tss.ist[UKL_IST_INDEX], UKL_IST_SHIFT);
	instrumentation_begin();
	get_stack_guard_info((void *)address, &info);
	call_on_stack(__this_cpu_ist_top_va(DF) - sizeof(void *), handle_stack_overflow,
		      ASM_CALL_ARG3,
		      , [arg1] "r" (regs), [arg2] "r" (address), [arg3] "r" (&info));
	BUG();
}

/*
 * Takes a ring-0 frame on the entry stack, and returns its copy on the stack
 * where the handler must run.
 *
 * Context: Entry code, from UKL_PLACE_FRAME, with IRQs off and the kernel's GS
 * base. Must not be instrumented.
 */
__visible noinstr struct pt_regs *__ukl_place_frame(struct pt_regs *regs)
{
	if (unlikely(!gates_use_ist))
		return regs;
	if (from_application(regs))
		return enter_from_application(regs);
	if (unlikely(within(regs->ip, __ukl_copy_frame, __ukl_copy_frame_end)))
		report_overflow(regs);

	/* This interrupt may bring work, so the gate must look again. */
	if (unlikely(within(regs->ip, __ukl_gate_exit, __ukl_gate_last))) {
		regs->ip = (unsigned long)__ukl_gate_exit;
		regs->flags &= ~X86_EFLAGS_AC;
	}

	return __ukl_copy_frame((struct pt_regs *)(round_down(regs->sp, 16) - INT3_GAP) - 1,
				regs, regs->ip);
}
