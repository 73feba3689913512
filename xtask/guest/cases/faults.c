/* Crashes and stacks. Each ends as the same signal as on Linux, and ends only its process. */
#include <fenv.h>
#include <sys/resource.h>
#include <ucontext.h>

#include "case.h"

static volatile int zero;
static volatile double real_zero;
static const char constant = 1;
static char data[1] = { '\xc3' };

static void read_null(void) { (void)*(volatile char *)(long)zero; }
static void write_constant(void) { *(volatile char *)&constant = 2; }
static void run_data(void) { ((void (*)(void))data)(); }
static void call_null(void) { ((void (*)(void))(long)zero)(); }
static void read_noncanonical(void) { (void)*(volatile char *)(1L << 60); }
static void read_unmapped_kernel(void) { (void)*(volatile char *)0xffffe00000000000; }
static void call_unmapped_kernel(void) { ((void (*)(void))0xffffe00000000000)(); }
static void divide(void) { zero = 7 / zero; }
static void undefined(void) { __asm__ volatile("ud2"); }
static void breakpoint(void) { __asm__ volatile("int3"); }
static void debug_trap(void) { __asm__ volatile(".byte 0xf1"); }
static void misalign(void) { __asm__ volatile("movaps 1(%%rsp), %%xmm0" ::: "xmm0"); }

static void read_past_file(void)
{
	(void)*(volatile char *)mmap(NULL, PAGE, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
}

static void divide_x87(void)
{
	volatile long double value = real_zero;

	feenableexcept(FE_DIVBYZERO);
	value = 1 / value;
	__asm__ volatile("fwait");
}

static long recurse(long depth)
{
	volatile char frame[1000] = { depth };

	return depth ? recurse(depth - 1) + frame[0] : 0;
}

static void overflow(void) { zero = recurse(1L << 40); }
static void *overflow_thread(void *unused) { overflow(); return NULL; }

static void overflow_in_thread(void)
{
	join(start_thread(overflow_thread, NULL));
}

static void with_stack_pointer(long sp)
{
	__asm__ volatile("mov %0, %%rsp\npush %%rax\nud2" :: "r"(sp));
}

static void null_stack(void) { with_stack_pointer(0); }
static void kernel_half_stack(void) { with_stack_pointer(0xffffe00000001000); }

#define CRASH(function) { #function, function }
static const struct { const char *name; void (*run)(void); } crashes[] = {
	CRASH(read_null), CRASH(write_constant), CRASH(run_data), CRASH(call_null),
	CRASH(read_noncanonical), CRASH(read_unmapped_kernel), CRASH(call_unmapped_kernel),
	CRASH(divide), CRASH(undefined), CRASH(breakpoint), CRASH(debug_trap), CRASH(misalign),
	CRASH(read_past_file), CRASH(divide_x87), CRASH(abort), CRASH(overflow),
	CRASH(overflow_in_thread), CRASH(null_stack), CRASH(kernel_half_stack),
};

static void describe(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	printf(" caught with code %d, trap %lld, error %#llx;", info->si_code, registers[REG_TRAPNO],
	       registers[REG_ERR]);
	raise(signal);
}

static void catch_all(void)
{
	static const int signals[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP };
	static char stack[1 << 16];

	CHECK(!sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL));
	for (int i = 0; i < 5; i++)
		on_signal(signals[i], describe, SA_ONSTACK | SA_RESETHAND);
}

CASE(every_crash_is_the_same_signal)
{
	catch_all();
	for (size_t i = 0; i < sizeof(crashes) / sizeof(*crashes); i++) {
		printf("%s:", crashes[i].name);
		printf(" ended with %d\n", in_child(crashes[i].run));
	}
}

CASE(the_stack_grows_on_demand)
{
	on_signal(SIGALRM, do_nothing, SA_RESTART);
	tick_every(2000);
	printf("%ld\n", recurse(6000));
}

/* With nothing pushed, a wild stack pointer is harmless, however many interrupts come. */
CASE(interrupts_do_not_touch_a_wild_stack)
{
	static const long wild[] = { 0, 0xffffe00000001000, 1L << 60, 3L << 62 };
	int original = ring();

	for (int i = 0; i < 4; i++) {
		long count = 5000000, number = SYS_sched_yield;

		__asm__ volatile("xchg %2, %%rsp\n1: dec %0\njnz 1b\nsyscall\nxchg %2, %%rsp"
				 : "+r"(count), "+a"(number) : "d"(wild[i]) : "rcx", "r11");
		/* It may now be in ring 3, and a call from there must work too. */
		CHECK(!number && getppid() > 0 && ring() == original);
	}
}

CASE(a_first_write_gets_a_zeroed_private_page_and_is_counted)
{
	enum { PAGES = 1000 };
	char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long resident_kib = proc_number("/proc/self/status", "RssAnon:");
	uint64_t fast_faults = counters().fast_faults;
	struct rusage before, after;

	getrusage(RUSAGE_THREAD, &before);
	for (int i = 0; i < PAGES; i++)
		pages[i * PAGE + i] = 1;
	getrusage(RUSAGE_THREAD, &after);
	CHECK(after.ru_minflt - before.ru_minflt >= PAGES);
	CHECK(after.ru_minflt - before.ru_minflt < PAGES + 10);
	/* Each CPU adds its share to that total only now and then. */
	CHECK(proc_number("/proc/self/status", "RssAnon:") - resident_kib > (PAGES - 200) * PAGE / 1024);
	/* The first page of each page table takes Linux's way. */
	CHECK((counters().fast_faults - fast_faults > PAGES - 10) == (ukl_mode() == UKL_MODE_SHORTCUT));

	pid_t child = fork();

	if (child == 0) {
		memset(pages, 2, PAGES * PAGE);
		_exit(0);
	}
	CHECK(wait_for(child) == 0);
	for (long i = 0; i < PAGES * PAGE; i++)
		CHECK(pages[i] == (i % PAGE == i / PAGE));
}
