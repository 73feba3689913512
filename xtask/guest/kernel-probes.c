// SPDX-License-Identifier: GPL-2.0
/* The cases' own kernel code: events that the entry code must survive, on demand. */
#include <linux/hrtimer.h>
#include <linux/random.h>
#include <linux/smp.h>
#include <linux/uaccess.h>
#include <asm/apic.h>
#include <asm/cpu_entry_area.h>
#include <asm/nmi.h>

#define NMI_PERIOD_NS	(1000 * NSEC_PER_USEC)

static atomic_long_t nmis, nmis_on_entry_stack;
static DEFINE_PER_CPU(struct hrtimer, nmi_timer);

long probe_flags(void)
{
	return native_save_fl();
}

long probe_on_kernel_stack(void)
{
	return current_stack_pointer - (unsigned long)current->stack < THREAD_SIZE;
}

/* Sets whether Linux believes that CPUID can be made to fault. Returns what it believed. */
long probe_claim_cpuid_faulting(long claimed)
{
	bool before = boot_cpu_has(X86_FEATURE_CPUID_FAULT);

	assign_bit(X86_FEATURE_CPUID_FAULT, (unsigned long *)boot_cpu_data.x86_capability, claimed);
	return before;
}

/* Runs code in the lower half of the address space, as Linux may an EFI runtime service. */
long probe_call_firmware(long (*service)(void))
{
	guard(preempt)();
	return service();
}

/* The fault in here is delivered through the IST slot that all ordinary gates share. */
static int faulting_nmi(unsigned int type, struct pt_regs *regs)
{
	unsigned long entry_stack = (unsigned long)cpu_entry_stack(smp_processor_id());
	long word;

	if (copy_from_kernel_nofault(&word, (void *)VMALLOC_END, sizeof(word)))
		atomic_long_inc(&nmis);
	if (regs->sp - entry_stack <= sizeof(struct entry_stack))
		atomic_long_inc(&nmis_on_entry_stack);
	return NMI_HANDLED;
}

static enum hrtimer_restart send_nmi(struct hrtimer *timer)
{
	apic->send_IPI_allbutself(NMI_VECTOR);
	hrtimer_forward_now(timer, NMI_PERIOD_NS + get_random_u32_below(NMI_PERIOD_NS));
	return HRTIMER_RESTART;
}

static void start_timer(void *unused)
{
	struct hrtimer *timer = this_cpu_ptr(&nmi_timer);

	hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer->function = send_nmi;
	hrtimer_start(timer, NMI_PERIOD_NS, HRTIMER_MODE_REL_PINNED_HARD);
}

/* From now on, each CPU keeps sending the others NMIs. Call it once. */
long probe_start_nmis(void)
{
	int err = register_nmi_handler(NMI_LOCAL, faulting_nmi, 0, "probe");

	if (!err)
		on_each_cpu(start_timer, NULL, true);
	return err;
}

long probe_count_nmis(long on_entry_stack)
{
	return atomic_long_read(on_entry_stack ? &nmis_on_entry_stack : &nmis);
}

noinline long probe_overflow(long depth)
{
	long frame[32];

	if (depth == LONG_MAX)
		return 0;
	memzero_explicit(frame, sizeof(frame));
	return probe_overflow(depth + 1) ^ READ_ONCE(frame[depth % 32]) * depth;
}
