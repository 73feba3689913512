/* Bypass settings, and the ret and nss options. */
#include <sys/stat.h>

#include "case.h"

static bool has_option(const char *name)
{
	return strstr(getenv("UKL_TEST_OPTIONS") ?: "", name);
}

RING0_CASE(calls_take_the_path_that_the_mode_names)
{
	struct ukl_counters before = counters(), after;

	for (int i = 0; i < 1000; i++)
		umask(0);
	after = counters();
	CHECK(ukl_mode() == UKL_MODE_BASE ? after.full - before.full > 900 && !after.bypass :
					    after.bypass - before.bypass > 900);
}

RING0_CASE(bypass_turns_off_after_a_number_of_calls)
{
	bool possible = ukl_mode() >= UKL_MODE_BYPASS;
	long left;

	CHECK(ukl_set_bypass(1000) == (possible ? UKL_BYPASS_ON : UKL_BYPASS_OFF));
	for (int i = 0; i < 400; i++)
		umask(0);
	/* A call that is interrupted on its way in is not counted. */
	left = ukl_set_bypass(3);
	CHECK(possible ? left >= 600 && left < 650 : !left);
	for (int i = 0; i < 50; i++)
		umask(0);
	CHECK(ukl_set_bypass(UKL_BYPASS_ON) == UKL_BYPASS_OFF);
	FAILS_WITH(ukl_set_bypass(-1), EINVAL);
}

static void *check_identity(void *unused)
{
	CHECK(getpid() == syscall(SYS_getpid) && gettid() == syscall(SYS_gettid));
	CHECK(getppid() == syscall(SYS_getppid));
	printf("%d %d %d %d\n", getuid(), geteuid(), getgid(), getegid());
	return NULL;
}

CASE(leaves_answer_as_the_system_calls_do)
{
	uint64_t before = counters().leaf;

	CHECK(!setresgid(11, 12, 0) && !setresuid(13, 14, 0));
	join(start_thread(check_identity, NULL));
	CHECK((counters().leaf > before) == (has_option("nss") && ukl_mode() >= UKL_MODE_BYPASS));
}

CASE(faults_return_with_the_flags_intact)
{
	char *fresh = mmap(NULL, 50 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t before = counters().ret;

	for (int i = 0; i < 50; i++) {
		long flags;

		__asm__ volatile("sub $128, %%rsp\nstc\nstd\nmovb $1, (%1)\npushf\ncld\npop %0\nadd $128, %%rsp"
				 : "=r"(flags) : "r"(fresh + i * PAGE) : "memory");
		CHECK((flags & 0x601) == 0x601);
	}
	CHECK((counters().ret >= before + 50) == (has_option("ret") && ring() == 0));
}

RING0_CASE(the_applications_kernel_code_runs_on_the_kernel_stack)
{
	CHECK(UKL_KERNEL_CALL(probe_on_kernel_stack, 0) == 1);
}
