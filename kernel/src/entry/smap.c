// SPDX-License-Identifier: GPL-2.0
/*
 * Letting the application clear EFLAGS.AC.
 *
 * In ring 0 that flag is what exempts the application from SMAP, so it starts
 * out set. But programs flip it, to tell a 386 from later CPUs, and expect to
 * read back what they wrote.
 *
 * A saved frame holds the flag inverted. Linux thus sees the usual state as AC
 * clear, as for any process, and the other state lasts through interrupts,
 * signals and fork with no record of ours.
 *
 * With the flag really clear, the application's next access faults. SMAP is
 * then lifted on that CPU, until it changes tasks or the gate sees the flag set
 * again. So no other task ever runs without it.
 */
#include <linux/bitops.h>
#include <linux/build_bug.h>
#include <linux/log2.h>
#include <asm/special_insns.h>

#include "entry.h"

/* The gate tests it as a sign. */
static_assert(BIT(31) == UKL_WORK_AC_CLEARED);

DEFINE_PER_CPU(u32, __ukl_inverted_flags);
DEFINE_PER_CPU(bool, __ukl_smap_lifted);

/*
 * Turns SMAP on or off in this CPU's CR4, and returns whether that changed it.
 * Linux's own way of writing CR4 refuses to clear the bit. Its copy of CR4
 * keeps the bit too, so its next write may turn SMAP on again, which only costs
 * another fault.
 *
 * Context: IRQs off. Must not be instrumented.
 */
static __always_inline bool change_smap(bool on)
{
	unsigned long old, new;

	asm volatile("mov %%cr4, %0" : "=r" (old));
	new = on ? old | X86_CR4_SMAP : old & ~X86_CR4_SMAP;
	if (new != old)
		asm volatile("mov %0, %%cr4" : : "r" (new) : "memory");
	return new != old;
}

/*
 * Lifts SMAP for the current task, which has faulted with AC clear. Returns
 * false if SMAP was not on, so that the fault has another cause.
 *
 * Context: Entry code, in exc_page_fault(), with IRQs off. Must not be
 * instrumented.
 */
noinstr bool __ukl_lift_smap(void)
{
	if (!change_smap(false))
		return false;
	raw_cpu_write(__ukl_smap_lifted, true);

	/* The gate's usual path sets AC on its way out. */
	arch_set_bit(ilog2(UKL_WORK_AC_CLEARED), &current_thread_info()->syscall_work);
	return true;
}

/*
 * Undoes __ukl_lift_smap() on this CPU.
 *
 * Context: IRQs off. Must not be instrumented.
 */
noinstr void __ukl_restore_smap(void)
{
	if (raw_cpu_read(__ukl_smap_lifted))
		change_smap(true);
	raw_cpu_write(__ukl_smap_lifted, false);
}

/*
 * Gives the current task the gate's usual path back, since it has set AC again.
 *
 * Context: Process context, from the gate. Called with IRQs on, and returns
 * with them off. Must not be instrumented.
 */
__visible noinstr void __ukl_ac_is_back(void)
{
	native_irq_disable();
	arch_clear_bit(ilog2(UKL_WORK_AC_CLEARED), &current_thread_info()->syscall_work);
	__ukl_restore_smap();
}
