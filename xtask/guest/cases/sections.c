/* Run-to-completion sections: what they hold, and what they must leave alone. */
#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>

#include "case.h"

static volatile long rival_turns, alarms;

static void *rival(void *unused)
{
	for (;;)
		rival_turns++;
	return NULL;
}

static void count_alarm(int signal, siginfo_t *info, void *context)
{
	alarms++;
}

static long begin_section(void)
{
	long token = ukl_section_begin(UKL_SECTION_MAX_NS);

	CHECK(token > 0 || (!token && ukl_mode() == UKL_MODE_LINUX));
	return token;
}

/* A section that begins inside another has no token. */
static bool in_section(void)
{
	long token = ukl_section_begin(UKL_SECTION_MAX_NS);

	ukl_section_end(token);
	return !token && ukl_mode() != UKL_MODE_LINUX;
}

/*
 * Runs `attempt` in a section, until one is seen to last as long as it does. On a
 * slow host the budget can run out first, and then the attempt shows nothing.
 */
static bool within_one_section(bool (*attempt)(void))
{
	for (int tries = 0; tries < 30; tries++) {
		long token = begin_section();
		bool result = attempt();
		bool lasted = in_section();

		ukl_section_end(token);
		if (lasted)
			return result;
	}
	return false;
}

static sigset_t only(int signal)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, signal);
	return set;
}

RING0_CASE(a_section_keeps_the_cpu_and_holds_signals)
{
	pin_to_cpu(0);
	start_thread(rival, NULL);
	on_signal(SIGUSR1, count_alarm, 0);

	/* On a slow host the budget can run out, and then the attempt shows nothing. */
	for (bool shown = false; !shown;) {
		uint64_t deferred = counters().deferred;
		long token = ukl_section_begin(UKL_SECTION_MAX_NS), turns = rival_turns, seen = alarms;
		bool undisturbed;

		raise(SIGUSR1);
		ukl_section_end(ukl_section_begin(1));
		for (int i = 0; i < 20; i++)
			sched_yield();
		for (long end = now() + 50 * MILLISECOND; now() < end;)
			;
		undisturbed = rival_turns == turns && alarms == seen;
		shown = in_section();
		ukl_section_end(token);
		CHECK(!shown || (undisturbed && counters().deferred >= deferred + 20));
		CHECK(alarms == seen + 1 && !in_section());
	}
}

static void never_end(void)
{
	CHECK(ukl_section_begin(100 * MILLISECOND) > 0);
	for (;;)
		;
}

RING0_CASE(a_section_that_never_ends_is_preempted_and_can_be_killed)
{
	uint64_t overruns = counters().overruns;

	pin_to_cpu(0);
	for (int i = 0; i < 2; i++) {
		pid_t child = start_child(never_end);

		while (counters().overruns <= overruns + i)
			usleep(1000);
		CHECK(!kill(child, i ? SIGKILL : SIGTERM) && wait_for(child) == (i ? -SIGKILL : -SIGTERM));
	}
	FAILS_WITH(ukl_section_begin(0), EINVAL);
	FAILS_WITH(ukl_section_begin(UKL_SECTION_MAX_NS + 1L), EINVAL);
}

HELPER(exit_with_whether_in_section)
{
	_exit(in_section());
}

static void exec_in_section(void)
{
	ukl_section_begin(UKL_SECTION_MAX_NS);
	execl(SELF, "cases", "exit_with_whether_in_section", NULL);
	_exit(2);
}

static void *leave_in_section(void *unused)
{
	CHECK(!in_section());
	return (void *)ukl_section_begin(MILLISECOND);
}

RING0_CASE(fork_exec_and_exit_leave_a_section)
{
	CHECK(ukl_section_begin(UKL_SECTION_MAX_NS) > 0);
	CHECK(in_child(case_exit_with_whether_in_section) == 0 && in_child(exec_in_section) == 0);
}

RING0_CASE(a_thread_can_exit_inside_a_section)
{
	for (int i = 0; i < 20; i++)
		CHECK((long)join(start_thread(leave_in_section, NULL)) > 0);
}

static void *print_mask(void *who)
{
	char status[4096] = "";
	int fd = open("/proc/thread-self/status", O_RDONLY);
	uint64_t mask;

	CHECK(read(fd, status, sizeof(status) - 1) > 0 && !close(fd));
	CHECK(!syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof(mask)));
	CHECK(strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16) == mask);
	printf("%s: %#lx\n", (char *)who, mask);
	return (void *)mask;
}

static void check_childs_mask(void)
{
	CHECK((long)print_mask("child") == 1 << (SIGUSR1 - 1));
}

CASE(masks_are_what_the_program_set_in_a_section)
{
	sigset_t first = only(SIGUSR1), second = only(SIGUSR2);
	long token;

	CHECK(!sigprocmask(SIG_SETMASK, &first, NULL));
	token = begin_section();
	CHECK((long)print_mask("inside") == 1 << (SIGUSR1 - 1));
	CHECK((long)join(start_thread(print_mask, "thread")) == 1 << (SIGUSR1 - 1));
	CHECK(in_child(check_childs_mask) == 0);
	CHECK(!sigprocmask(SIG_SETMASK, &second, NULL));
	ukl_section_end(token);
	CHECK((long)print_mask("after") == 1 << (SIGUSR2 - 1));
}

static void *sleep_for_ever(void *unused)
{
	for (;;)
		pause();
	return NULL;
}

CASE(setuid_reaches_a_thread_that_was_made_in_a_section)
{
	long token = begin_section();

	start_thread(sleep_for_ever, NULL);
	CHECK(!setgid(7));
	ukl_section_end(token);
	CHECK(!setuid(7) && getuid() == 7);
}

static int pair[2];

/* Returns once a section has outlasted its budget, and the main thread is asleep. */
static void wait_for_overrun(uint64_t overruns_before)
{
	while (ukl_mode() != UKL_MODE_LINUX && counters().overruns == overruns_before)
		usleep(1000);
	wait_until_asleep(getpid());
}

static void *send_after_overrun(void *overruns)
{
	wait_for_overrun((uint64_t)overruns);
	CHECK(write(pair[1], "5678", 4) == 4);
	return NULL;
}

static char bulk[1 << 20];

static void *drain_after_overrun(void *overruns)
{
	wait_for_overrun((uint64_t)overruns);
	CHECK(recv(pair[1], bulk, sizeof(bulk), MSG_WAITALL) == sizeof(bulk));
	return NULL;
}

CASE(the_end_of_a_budget_shortens_no_call)
{
	sigset_t blocked = only(SIGUSR1);
	pthread_t peer;
	char text[8];

	/* Nor does a signal that the program has blocked. */
	CHECK(!sigprocmask(SIG_BLOCK, &blocked, NULL) && !raise(SIGUSR1));
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && write(pair[1], "1234", 4) == 4);

	peer = start_thread(send_after_overrun, (void *)counters().overruns);
	ukl_section_begin(100 * MILLISECOND);
	CHECK(recv(pair[0], text, 8, MSG_WAITALL) == 8);
	join(peer);

	peer = start_thread(drain_after_overrun, (void *)counters().overruns);
	ukl_section_begin(100 * MILLISECOND);
	CHECK(write(pair[0], bulk, sizeof(bulk)) == sizeof(bulk));
	join(peer);
}

static void *signal_sleeper(void *thread)
{
	wait_until_asleep(getpid());
	CHECK(!pthread_kill((pthread_t)thread, SIGUSR1));
	return NULL;
}

RING0_CASE(a_held_signal_interrupts_a_sleep_when_the_budget_ends)
{
	pthread_t sender = start_thread(signal_sleeper, (void *)pthread_self());
	char byte;

	on_signal(SIGUSR1, count_alarm, 0);
	CHECK(!pipe(pair));
	begin_section();
	FAILS_WITH(read(pair[0], &byte, 1), EINTR);
	CHECK(alarms == 1 && !in_section());
	join(sender);
}

static bool sigsuspend_takes_a_held_signal(void)
{
	sigset_t none, pending;
	long before = alarms;

	sigemptyset(&none);
	raise(SIGUSR1);
	if (sigpending(&pending) || !sigismember(&pending, SIGUSR1))
		return false;
	FAILS_WITH(sigsuspend(&none), EINTR);
	/* This one waits again. */
	raise(SIGUSR1);
	return alarms == before + 1;
}

static bool ppoll_is_woken_by_a_signal(void)
{
	pthread_t sender = start_thread(signal_sleeper, (void *)pthread_self());
	long before = alarms;
	sigset_t none;

	sigemptyset(&none);
	while (alarms == before && in_section())
		ppoll(NULL, 0, &(struct timespec){ .tv_sec = 1 }, &none);
	join(sender);
	return alarms == before + 1;
}

static bool sigtimedwait_is_woken_by_a_signal(void)
{
	pthread_t sender = start_thread(signal_sleeper, (void *)pthread_self());
	sigset_t wanted = only(SIGUSR1);
	int taken = sigtimedwait(&wanted, NULL, &(struct timespec){ .tv_sec = 2 });

	join(sender);
	return taken == SIGUSR1;
}

static bool signalfd_reads_a_held_signal(void)
{
	sigset_t wanted = only(SIGUSR1);
	int fd = signalfd(-1, &wanted, SFD_NONBLOCK);
	struct signalfd_siginfo info;

	raise(SIGUSR1);
	return read(fd, &info, sizeof(info)) == sizeof(info) && !close(fd);
}

RING0_CASE(a_call_that_asks_for_signals_gets_them_in_a_section)
{
	on_signal(SIGUSR1, count_alarm, 0);
	CHECK(within_one_section(sigsuspend_takes_a_held_signal));
	CHECK(within_one_section(ppoll_is_woken_by_a_signal));
	CHECK(within_one_section(sigtimedwait_is_woken_by_a_signal));
	CHECK(within_one_section(signalfd_reads_a_held_signal));
}

static void abort_in_section(void)
{
	begin_section();
	abort();
}

static void fault_in_section(void)
{
	begin_section();
	__builtin_trap();
}

CASE(abort_and_faults_kill_in_a_section)
{
	CHECK(in_child(abort_in_section) == -SIGABRT && in_child(fault_in_section) == -SIGILL);
}

static bool another_thread_takes_the_signal(void)
{
	long before = alarms;

	CHECK(!kill(getpid(), SIGUSR1));
	while (alarms == before)
		usleep(1000);
	return true;
}

RING0_CASE(a_signal_to_the_process_goes_to_a_thread_outside_a_section)
{
	on_signal(SIGUSR1, count_alarm, 0);
	start_thread(sleep_for_ever, NULL);
	CHECK(within_one_section(another_thread_takes_the_signal));
}

/* On one CPU, both happen before the main thread wakes, and Linux chooses it for the signal. */
static void *write_and_signal(void *unused)
{
	sigset_t signal = only(SIGUSR1);

	pthread_sigmask(SIG_BLOCK, &signal, NULL);
	wait_until_asleep(getpid());
	long token = begin_section();

	CHECK(write(pair[1], "x", 1) == 1 && !kill(getpid(), SIGUSR1));
	ukl_section_end(token);
	return NULL;
}

static bool a_chosen_thread_passes_the_signal_on(void)
{
	pthread_t sender = start_thread(write_and_signal, NULL);
	struct pollfd input = { .fd = pair[0], .events = POLLIN };
	long before = alarms;
	sigset_t none;
	char byte;

	sigemptyset(&none);
	CHECK(ppoll(&input, 1, NULL, &none) == 1 && read(pair[0], &byte, 1) == 1);
	while (alarms == before)
		usleep(1000);
	join(sender);
	return true;
}

RING0_CASE(a_signal_that_a_section_begins_to_hold_goes_to_another_thread)
{
	pin_to_cpu(0);
	CHECK(!pipe(pair));
	on_signal(SIGUSR1, count_alarm, 0);
	start_thread(sleep_for_ever, NULL);
	CHECK(within_one_section(a_chosen_thread_passes_the_signal_on));
}
