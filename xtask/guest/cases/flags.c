/* Flags and instructions whose meaning depends on the ring. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/prctl.h>

#include "case.h"

#define FLAGS_AC (1 << 18)
#define CR4_SMAP (1 << 21)

static volatile sig_atomic_t ticks;
static unsigned long flipped_ac;

static void count_tick(int signal, siginfo_t *info, void *context)
{
	ticks++;
}

static unsigned long ac(void)
{
	return __builtin_ia32_readeflags_u64() & FLAGS_AC;
}

/* On Linux this turns alignment checks on, so little of the C library can be used until the next flip. */
static void flip_ac(void)
{
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() ^ FLAGS_AC);
}

static bool has_smap(void)
{
	unsigned int features, unused;

	return __get_cpuid_count(7, 0, &unused, &features, &unused, &unused) && features & 1 << 20;
}

static bool smap_is_on(void)
{
	unsigned long cr4;

	__asm__ volatile("mov %%cr4, %0" : "=r"(cr4));
	return cr4 & CR4_SMAP;
}

static long raw_call(long number)
{
	__asm__ volatile("syscall" : "+a"(number) :: "rcx", "r11", "memory");
	return number;
}

/* This is how HotSpot tells a 386 from later CPUs. */
CASE(the_ac_flag_flips_every_time_under_interrupts)
{
	on_signal(SIGALRM, count_tick, 0);
	tick_every(500);
	while (ticks < 200) {
		unsigned long before = ac();

		flip_ac();
		unsigned long flipped = ac();

		flip_ac();
		CHECK(flipped != before && ac() == before);
	}
	tick_every(0);
}

CASE(a_flipped_ac_flag_lasts_through_faults_signals_and_calls)
{
	volatile char *fresh = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pid_t parent = getppid();

	on_signal(SIGALRM, count_tick, 0);
	tick_every(1000);
	flip_ac();
	flipped_ac = ac();

	*fresh = 1;
	CHECK(ac() == flipped_ac);
	while (ticks < 20)
		CHECK(ac() == flipped_ac);
	CHECK(raw_call(SYS_getppid) == parent && ac() == flipped_ac);

	/* Without SMAP, the gate does not keep the flag. */
	for (int i = 0; i < 100 && has_smap(); i++)
		CHECK(getppid() == parent && !sched_yield() && ac() == flipped_ac);
	if (ac() == flipped_ac)
		flip_ac();
	tick_every(0);
}

CASE(a_child_inherits_a_flipped_ac_flag)
{
	flip_ac();
	flipped_ac = ac();
	pid_t child = raw_call(SYS_fork);
	bool kept = ac() == flipped_ac;

	flip_ac();
	if (!child)
		_exit(!kept);
	CHECK(kept && wait_for(child) == 0);
}

static void write_to_read_only_page_with_ac_flipped(void)
{
	volatile char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	flip_ac();
	*page = 1;
}

CASE(a_real_fault_still_kills_with_the_ac_flag_flipped)
{
	CHECK(in_child(write_to_read_only_page_with_ac_flipped) == -SIGSEGV);
}

/* The selectors in a signal's context. */
enum { CONTEXT_CS = 0x33, CONTEXT_SS = 0x2b };

/*
 * Returns by IRET, with the carry flag set in the frame, and `flags` set only for the IRET itself.
 * Gives the carry flag that it then finds.
 */
static bool return_with(unsigned long cs, unsigned long ss, unsigned long flags)
{
	bool carry;

	__asm__ volatile("mov %%rsp, %%rax; sub $128, %%rsp\n"
			 "push %2; push %%rax; stc; pushf; push %1\n"
			 "lea 1f(%%rip), %%rax; push %%rax; clc\n"
			 "pushf; or %3, (%%rsp); popf; iretq\n"
			 "1:"
			 : "=@ccc"(carry) : "r"(cs), "r"(ss), "r"(flags) : "rax", "memory");
	return carry;
}

/*
 * .NET resumes after a fault with CS from the signal's context, and SS from the CPU. Linux cannot
 * run this case, because QEMU 7.2 applies SMAP to an IRET in ring 3.
 */
RING0_CASE(iret_takes_a_selector_from_a_signals_context)
{
	unsigned long cs, ss;

	__asm__("mov %%cs, %0; mov %%ss, %1" : "=r"(cs), "=r"(ss));
	CHECK(return_with(cs, ss, 0) && ring() == 0);
	CHECK(return_with(CONTEXT_CS, ss, 0) && ring() == 0);
	CHECK(return_with(cs, CONTEXT_SS, 0) && ring() == 0);
	/* After an interrupt, SS in the CPU may be null. */
	CHECK(return_with(CONTEXT_CS, 0, 0) && ring() == 0);
}

RING0_CASE(a_single_step_over_such_an_iret_traps_once)
{
	const unsigned long trap_flag = 0x100;

	on_signal(SIGTRAP, count_tick, 0);
	CHECK(return_with(CONTEXT_CS, 0, trap_flag));
	CHECK(ticks == 1);
}

static void *watch_smap(void *unused)
{
	while (ticks < 50)
		CHECK(smap_is_on() == has_smap());
	return NULL;
}

RING0_CASE(other_threads_keep_smap_while_ac_is_clear_and_setting_it_restores_bypass)
{
	bool bypasses = ukl_mode() >= UKL_MODE_BYPASS;

	pin_to_cpu(0);
	pthread_t other = start_thread(watch_smap, NULL);

	on_signal(SIGALRM, count_tick, 0);
	tick_every(2000);
	flip_ac();
	while (ticks < 50)
		sched_yield();
	tick_every(0);
	join(other);

	if (!ac())
		flip_ac();
	getppid();
	CHECK(smap_is_on() == has_smap());
	unsigned long bypassed = counters().bypass;

	getsid(0);
	CHECK((counters().bypass > bypassed) == bypasses);
}

/* RDTSC and CPUID never fault in ring 0, so asking for that must not seem to work. */
RING0_CASE(rdtsc_and_cpuid_cannot_be_made_to_fault)
{
	int mode = 0;

	FAILS_WITH(prctl(PR_SET_TSC, PR_TSC_SIGSEGV), EPERM);
	CHECK(!prctl(PR_GET_TSC, &mode) && mode == PR_TSC_ENABLE);
	CHECK(!prctl(PR_SET_TSC, PR_TSC_ENABLE));

	/* Linux itself refuses on a CPU without the feature, as the emulated one is. */
	long had_feature = UKL_KERNEL_CALL(probe_claim_cpuid_faulting, true);

	FAILS_WITH(syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0), ENODEV);
	CHECK(syscall(SYS_arch_prctl, ARCH_GET_CPUID, 0) == 1);
	CHECK(UKL_KERNEL_CALL(probe_claim_cpuid_faulting, had_feature) == true);
}

/* perf's `:u`. Software events tell the application from the kernel by the saved frame. */
CASE(perf_counts_the_applications_software_events_as_user_events)
{
	enum { PAGES = 64 };
	struct perf_event_attr event = {
		.size = sizeof(event), .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS,
		.exclude_kernel = 1,
	};
	char *fresh = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int counter = syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
	uint64_t faults;

	for (int page = 0; page < PAGES; page++)
		*(volatile char *)&fresh[page * PAGE] = 1;
	CHECK(read(counter, &faults, sizeof(faults)) == sizeof(faults) && faults >= PAGES);
}
