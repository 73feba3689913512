/* The library under seccomp filters that know only Linux's system calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#include "case.h"

#define ABOVE_LINUXS_CALLS 600

/* What the filter does about a number that Linux does not have. */
static unsigned int action = SECCOMP_RET_KILL_PROCESS;

static void *filter_all_threads(void *unused)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ABOVE_LINUXS_CALLS, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { 4, code };

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
	return NULL;
}

HELPER(library_acts_as_on_linux)
{
	char *pinned = ukl_pinned_alloc(PAGE);
	int pair[2];

	CHECK(ukl_mode() == UKL_MODE_LINUX && !counters().full && !counters().bypass);
	CHECK(ukl_set_bypass(UKL_BYPASS_ON) == UKL_BYPASS_OFF);
	CHECK(!ukl_set_batching(1) && !ukl_set_batching(0));
	CHECK(ukl_section_begin(MILLISECOND) == 0);
	ukl_section_end(1);
	FAILS_WITH(UKL_KERNEL_CALL(int_pow, 2, 10), ENOSYS);

	tcp_pair(AF_INET, pair);
	CHECK(pinned && ukl_tcp_send(pair[0], "x", 1, 0) == 1);
	CHECK(ukl_tcp_recv(pair[1], pinned, 1, 0) == 1 && *pinned == 'x');
	CHECK(!ukl_pinned_free(pinned, PAGE));
}

static void filter_and_use_library(void)
{
	filter_all_threads(NULL);
	case_library_acts_as_on_linux();
}

CASE(the_library_falls_back_under_any_filter_that_refuses_it)
{
	static const unsigned int actions[] = {
		SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_TRAP, SECCOMP_RET_ERRNO,
		SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF,
	};

	for (size_t i = 0; i < sizeof(actions) / sizeof(*actions); i++) {
		action = actions[i];
		CHECK(in_child(filter_and_use_library) == 0);
	}
}

static void exec_and_use_library(void)
{
	execl(SELF, "cases", "library_acts_as_on_linux", NULL);
	_exit(2);
}

static void make_unknown_call(void)
{
	syscall(ABOVE_LINUXS_CALLS);
}

static volatile bool filtered;

static void *call_library_until_filtered(void *unused)
{
	while (!filtered) {
		ukl_set_batching(1);
		ukl_section_end(ukl_section_begin(MILLISECOND));
		ukl_set_batching(0);
	}
	case_library_acts_as_on_linux();
	return NULL;
}

CASE(the_library_falls_back_under_another_threads_filter_or_an_inherited_one)
{
	pthread_t thread = start_thread(call_library_until_filtered, NULL);

	usleep(20000);
	filter_all_threads(NULL);
	filtered = true;
	join(thread);
	CHECK(in_child(case_library_acts_as_on_linux) == 0 && in_child(exec_and_use_library) == 0);
	CHECK(in_child(make_unknown_call) == -SIGSYS);
}

static volatile bool handled;

static void note_signal(int signal, siginfo_t *info, void *context)
{
	handled = true;
}

CASE(what_began_before_a_filter_still_ends)
{
	bool can_batch = ukl_mode() == UKL_MODE_SHORTCUT;
	char *pinned = ukl_pinned_alloc(PAGE);
	long bypass = ukl_set_bypass(UKL_BYPASS_OFF);
	long token = ukl_section_begin(UKL_SECTION_MAX_NS);

	on_signal(SIGUSR1, note_signal, 0);
	CHECK(!ukl_set_batching(1) && !raise(SIGUSR1));
	join(start_thread(filter_all_threads, NULL));

	ukl_section_end(token);
	CHECK(handled);
	CHECK(ukl_set_batching(0) == can_batch && !ukl_set_batching(0));
	CHECK(ukl_set_bypass(bypass) == UKL_BYPASS_OFF && !ukl_pinned_free(pinned, PAGE));
}

RING0_CASE(a_filter_that_allows_the_library_leaves_it_working)
{
	int mode = ukl_mode();

	action = SECCOMP_RET_ALLOW;
	filter_all_threads(NULL);
	CHECK(ukl_mode() == mode && counters().full && ukl_section_begin(MILLISECOND) > 0);
}

static void use_library_in_strict_mode(void)
{
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	syscall(SYS_exit, ukl_mode() + ukl_set_batching(1) + ukl_set_batching(0));
}

CASE(the_library_falls_back_in_strict_mode)
{
	CHECK(in_child(use_library_in_strict_mode) == 0);
}

static void ask_mode_while_traced(void)
{
	CHECK(!ptrace(PTRACE_TRACEME, 0, 0, 0) && !raise(SIGSTOP));
	CHECK(ukl_mode() != UKL_MODE_LINUX);
	filter_all_threads(NULL);
	CHECK(ukl_mode() == UKL_MODE_LINUX);
}

RING0_CASE(a_tracer_sees_the_librarys_calls_with_and_without_a_filter)
{
	pid_t child = start_child(ask_mode_while_traced);
	int status, stops = 0;

	while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
		struct user_regs_struct regs;

		CHECK(!ptrace(PTRACE_GETREGS, child, 0, &regs));
		stops += (int)regs.orig_rax >= ABOVE_LINUXS_CALLS;
		CHECK(!ptrace(PTRACE_SYSCALL, child, 0, 0));
	}
	/* Each of the two calls stops on its way in and on its way out. */
	CHECK(status == 0 && stops == 4);
}
