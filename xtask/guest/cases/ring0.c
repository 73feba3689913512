/* The hazards of ring 0, where Linux cannot be the oracle. */
#include <asm/prctl.h>
#include <linux/capability.h>
#include <stddef.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>

#include "case.h"

#define CR4_SMEP (1 << 20)
#define CR4_SMAP (1 << 21)
#define FLAGS_AC (1 << 18)
#define HWCAP2_FSGSBASE 2
#define APPLICATION "/ukl/cases"
#define NOBODY 65534

static void stop_for_tracer(void)
{
	CHECK(!ptrace(PTRACE_TRACEME, 0, 0, 0));
	raise(SIGSTOP);
}

RING0_CASE(the_gs_base_is_hidden_and_cannot_be_set)
{
	unsigned long base = 1;
	pid_t child = start_child(stop_for_tracer);

	CHECK(!syscall(SYS_arch_prctl, ARCH_GET_GS, &base) && base == 0);
	FAILS_WITH(syscall(SYS_arch_prctl, ARCH_SET_GS, &base), EPERM);
	CHECK(!syscall(SYS_arch_prctl, ARCH_SET_GS, 0) && !(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE));

	CHECK(waitpid(child, NULL, 0) == child);
	FAILS_WITH(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.gs_base), PAGE), EIO);
	CHECK(!ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.gs), 0x2b));
	CHECK(!ptrace(PTRACE_DETACH, child, 0, 0) && wait_for(child) == 0);
}

RING0_CASE(smap_is_on_and_the_kernel_runs_under_it)
{
	unsigned int leaf = 7, features, sub = 0;
	unsigned long cr4;

	__asm__("cpuid" : "+a"(leaf), "=b"(features), "+c"(sub) :: "rdx");
	__asm__("mov %%cr4, %0" : "=r"(cr4));
	CHECK(!(cr4 & CR4_SMEP) && !(cr4 & CR4_SMAP) == !(features & 1 << 20));
	if (cr4 & CR4_SMAP)
		CHECK(!(UKL_KERNEL_CALL(probe_flags, 0) & FLAGS_AC));
}

RING0_CASE(privileged_instructions_succeed)
{
	unsigned char scratch;

	on_signal(SIGALRM, do_nothing, SA_RESTART);
	tick_every(2000);
	__asm__ volatile("cli\nsti\nhlt");
	__asm__ volatile("inb $0x80, %0" : "=a"(scratch));
	CHECK(ring() == 0);
}

RING0_CASE(the_executable_cannot_be_changed)
{
	char path[256] = "";

	CHECK(readlink(SELF, path, sizeof(path) - 1) > 0);
	FAILS_WITH(open(path, O_WRONLY), EPERM);
	FAILS_WITH(truncate(path, 0), EPERM);
	FAILS_WITH(unlink(path), EPERM);
	FAILS_WITH(chmod(path, 04777), EPERM);
	FAILS_WITH(rename(ORDINARY_PROGRAM, path), EPERM);
}

/* Runs as a ring-3 copy, with every capability of root but CAP_SYS_MODULE. */
HELPER(try_to_take_over_the_parent)
{
	pid_t victim = getppid();
	char path[32], byte = 0;
	struct iovec iov = { &byte, 1 };

	CHECK(ring() == 3);
	FAILS_WITH(ptrace(PTRACE_SEIZE, victim, 0, 0), EPERM);
	FAILS_WITH(process_vm_writev(victim, &iov, 1, &iov, 1, 0), EPERM);
	snprintf(path, sizeof(path), "/proc/%d/mem", victim);
	FAILS_WITH(open(path, O_RDWR), EACCES);
	snprintf(path, sizeof(path), "/proc/%d/exe", victim);
	FAILS_WITH(open(path, O_WRONLY), EPERM);

	/* The number for calling a kernel function is no system call here. */
	FAILS_WITH(syscall(0x8020000000000000 | 0x554b), ENOSYS);

	execl(path, path, "exit_with_ring", NULL);
}

/* A tracer without the capability must not get ring 0 through a child that has it. */
HELPER(trace_a_privileged_exec)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[2];
	int go[2];
	pid_t child;

	CHECK(ring() == 3 && !pipe(go) && !syscall(SYS_capget, &header, caps));
	child = fork();
	if (!child) {
		CHECK(read(go[0], caps, 1) == 1);
		execl(APPLICATION, "cases", "exit_with_ring", NULL);
		_exit(9);
	}
	caps[0].effective &= ~(1 << CAP_SYS_MODULE);
	CHECK(!syscall(SYS_capset, &header, caps) && !ptrace(PTRACE_SEIZE, child, 0, 0));
	CHECK(write(go[1], "", 1) == 1 && wait_for(child) == 3);
}

static void exec_copy(const char *helper)
{
	char *argv[] = { "copy", (char *)helper, NULL }, *env[] = { NULL }, block[PAGE];
	int from = open(SELF, O_RDONLY), copy = memfd_create("copy", 0);

	for (ssize_t length; (length = read(from, block, sizeof(block))) > 0;)
		CHECK(write(copy, block, length) == length);
	CHECK(!fexecve(copy, argv, env));
}

static void become_ordinary_process(void)
{
	CHECK(!prctl(PR_CAPBSET_DROP, CAP_SYS_MODULE));
	exec_copy("try_to_take_over_the_parent");
}

static void become_tracer(void)
{
	exec_copy("trace_a_privileged_exec");
}

RING0_CASE(a_process_without_cap_sys_module_cannot_start_trace_or_write_to_it)
{
	CHECK(in_child(become_ordinary_process) == 3);
	CHECK(in_child(become_tracer) == 0);
}

static void drop_root_and_exec_self(void)
{
	CHECK(!setuid(NOBODY));
	execl(APPLICATION, "cases", "exit_with_ring", NULL);
	_exit(9);
}

RING0_CASE(it_can_run_itself_again_without_root)
{
	CHECK(in_child(drop_root_and_exec_self) == 0);
}

HELPER(exit_with_tsc_mode)
{
	int mode = 0;

	CHECK(ring() == 0 && !prctl(PR_GET_TSC, &mode));
	_exit(mode);
}

/* Runs as a ring-3 copy. */
HELPER(forbid_rdtsc_and_start_the_application)
{
	CHECK(ring() == 3 && !prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
	execl(APPLICATION, "cases", "exit_with_tsc_mode", NULL);
	_exit(9);
}

static void exec_through_a_copy_without_rdtsc(void)
{
	exec_copy("forbid_rdtsc_and_start_the_application");
}

RING0_CASE(ring0_does_not_inherit_a_ban_on_rdtsc)
{
	CHECK(in_child(exec_through_a_copy_without_rdtsc) == PR_TSC_ENABLE);
}

static void read_cr4(void)
{
	unsigned long cr4;

	__asm__ volatile("mov %%cr4, %0" : "=r"(cr4));
}

/* Runs as the application's own file, which a user without the right has started. */
HELPER(be_an_ordinary_process)
{
	pid_t child = start_child(stop_for_tracer);
	struct user_regs_struct regs;
	char byte = 0;
	int pair[2];

	CHECK(ring() == 3 && ukl_mode() == UKL_MODE_LINUX);
	tcp_pair(AF_INET, pair);
	CHECK(ukl_tcp_send(pair[0], "x", 1, 0) == 1);
	CHECK(ukl_tcp_recv(pair[1], &byte, 1, 0) == 1 && byte == 'x');
	FAILS_WITH(UKL_KERNEL_CALL(int_pow, 3, 4), ENOSYS);
	CHECK(!syscall(SYS_arch_prctl, ARCH_SET_GS, &byte));
	CHECK(in_child(read_cr4) == -SIGSEGV);

	/* Its own user can trace it, and gains nothing by that. */
	CHECK(waitpid(child, NULL, 0) == child && !ptrace(PTRACE_GETREGS, child, 0, &regs));
	FAILS_WITH(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.cs), 0x10), EIO);
	regs.rip = (unsigned long)read_cr4;
	CHECK(!ptrace(PTRACE_SETREGS, child, 0, &regs) && !ptrace(PTRACE_DETACH, child, 0, 0));
	CHECK(wait_for(child) == -SIGSEGV);

	/* Nor does it gain the right by being the application's file. */
	execl(APPLICATION, "cases", "exit_with_ring", NULL);
}

/* Runs as a ring-3 copy, and does what a shell between the application and itself would. */
HELPER(start_the_application)
{
	execl(APPLICATION, "cases", "be_an_ordinary_process", NULL);
}

static void drop_root_and_exec_through_a_copy(void)
{
	CHECK(!setuid(NOBODY));
	exec_copy("start_the_application");
}

RING0_CASE(without_the_right_it_runs_as_an_ordinary_process)
{
	CHECK(in_child(drop_root_and_exec_through_a_copy) == 3);
}

RING0_CASE(kernel_functions_can_be_called_by_name)
{
	CHECK(UKL_KERNEL_CALL(int_pow, 3, 4) == 81);
	FAILS_WITH(UKL_KERNEL_CALL(ksys_write, 999, 0, 0), EBADF);
}
