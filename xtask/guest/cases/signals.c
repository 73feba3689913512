/* Signals, and what an interruption must leave alone. */
#include <poll.h>
#include <setjmp.h>
#include <ucontext.h>

#include "case.h"

static volatile int caught, ticks;
static int ends[2];

static void note(int signal, siginfo_t *info, void *context)
{
	caught = signal;
}

/* Bypass must deliver a signal before the call that sent it returns. */
CASE(every_signal_is_delivered_at_once)
{
	for (int signal = 1; signal <= SIGRTMAX; signal++) {
		if (signal == SIGKILL || signal == SIGSTOP || (signal > SIGSYS && signal < SIGRTMIN))
			continue;
		on_signal(signal, note, 0);
		CHECK(!kill(getpid(), signal) && caught == signal);
	}
}

static void show_value(int signal, siginfo_t *info, void *context)
{
	printf("value %d, code %d\n", info->si_value.sival_int, info->si_code);
}

CASE(queued_signals_wait_for_the_mask)
{
	sigset_t set;

	sigfillset(&set);
	on_signal(SIGRTMIN, show_value, 0);
	sigprocmask(SIG_BLOCK, &set, NULL);
	for (int i = 0; i < 3; i++)
		sigqueue(getpid(), SIGRTMIN, (union sigval){ .sival_int = i });
	puts("blocked");
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	puts("unblocked");
}

static void write_on_third_tick(int signal, siginfo_t *info, void *context)
{
	if (++ticks == 3)
		CHECK(write(ends[1], "r", 1) == 1);
}

CASE(calls_restart_or_fail_as_asked)
{
	char byte;

	CHECK(!pipe(ends));
	on_signal(SIGALRM, write_on_third_tick, SA_RESTART);
	tick_every(10000);
	CHECK(read(ends[0], &byte, 1) == 1 && byte == 'r');
	FAILS_WITH(poll(NULL, 0, -1), EINTR);
	on_signal(SIGALRM, do_nothing, 0);
	FAILS_WITH(read(ends[0], &byte, 1), EINTR);
}

static void sleep_a_little(void)
{
	CHECK(!usleep(300000));
}

CASE(a_sleep_resumes_after_a_stop)
{
	pid_t child = start_child(sleep_a_little);
	siginfo_t info;

	usleep(50000);
	kill(child, SIGSTOP);
	CHECK(!waitid(P_PID, child, &info, WSTOPPED | WEXITED | WNOWAIT));
	kill(child, SIGCONT);
	CHECK(wait_for(child) == 0);
}

static char alternate[1 << 16];

static void fork_in_handler(int signal, siginfo_t *info, void *context)
{
	CHECK((char *)&signal > alternate && (char *)&signal < alternate + sizeof(alternate));
	caught = fork();
}

CASE(a_handler_on_an_alternate_stack_can_fork)
{
	CHECK(!sigaltstack(&(stack_t){ .ss_sp = alternate, .ss_size = sizeof(alternate) }, NULL));
	on_signal(SIGUSR1, fork_in_handler, SA_ONSTACK);
	raise(SIGUSR1);
	if (!caught)
		_exit(40 + ring());
	CHECK(wait_for(caught) == 40 + ring());
}

static void check_frame(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	CHECK(registers[REG_RIP] > 0 && registers[REG_RSP] > 0);
	CHECK((registers[REG_CSGSFS] & 0xffff) == 0x33);
	ticks++;
}

/*
 * Under a storm of signals, some land on each instruction of the gate, and of
 * the calls that it answers on the application's own stack.
 */
CASE(no_signal_frame_shows_the_kernel_and_no_call_is_lost_or_repeated)
{
	int fd = memfd_create("position", 0);
	pid_t parent = getppid();

	on_signal(SIGALRM, check_frame, SA_RESTART);
	tick_every(1500);
	for (long position = 1; ticks < 400; position++)
		CHECK(getppid() == parent && lseek(fd, 1, SEEK_CUR) == position);
}

/* An interrupt that is taken inside the gate may be the only notice that a signal gets. */
CASE(a_signal_that_arrives_in_the_gate_is_not_left_waiting)
{
	on_signal(SIGALRM, note, SA_RESTART);
	for (int round = 0; round < 200; round++) {
		sigset_t pending;

		caught = 0;
		ualarm(200 + round, 0);
		while (!caught) {
			sigpending(&pending);
			CHECK(!sigismember(&pending, SIGALRM));
		}
	}
}

CASE(the_red_zone_survives_interrupts_faults_and_signals)
{
	char *fresh = mmap(NULL, 100 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	on_signal(SIGALRM, check_frame, SA_RESTART);
	tick_every(2000);
	for (int round = 0; round < 100; round++) {
		long damage;

		__asm__ volatile("sub $256, %%rsp\n"
				 "mov $-16, %%rcx\n1: mov %%rcx, (%%rsp,%%rcx,8)\ninc %%rcx\njnz 1b\n"
				 "movb $1, (%2)\n"
				 "mov %1, %%ecx\n2: cmp %1, %%ecx\nje 2b\n"
				 "xor %0, %0\nmov $-16, %%rcx\n"
				 "3: mov (%%rsp,%%rcx,8), %%rdx\nxor %%rcx, %%rdx\nor %%rdx, %0\n"
				 "inc %%rcx\njnz 3b\nadd $256, %%rsp"
				 : "=&r"(damage) : "m"(ticks), "r"(fresh + round * PAGE)
				 : "rcx", "rdx", "memory");
		CHECK(!damage);
	}
}

static sigjmp_buf escape;

static void jump_out(int signal, siginfo_t *info, void *context)
{
	siglongjmp(escape, 1);
}

CASE(a_handler_can_jump_out_of_a_blocked_call)
{
	on_signal(SIGALRM, jump_out, 0);
	if (!sigsetjmp(escape, 1)) {
		ualarm(10000, 0);
		for (;;)
			pause();
	}
	puts("escaped");
}

static ucontext_t outer, inner;

static void coroutine(void)
{
	puts("in the coroutine");
	swapcontext(&inner, &outer);
	puts("in it again");
}

CASE(calls_work_on_a_coroutine_stack)
{
	getcontext(&inner);
	inner.uc_stack = (stack_t){ .ss_sp = alternate, .ss_size = sizeof(alternate) };
	inner.uc_link = &outer;
	makecontext(&inner, coroutine, 0);
	for (int i = 0; i < 2; i++)
		CHECK(!swapcontext(&outer, &inner));
}
