/* Making, replacing and ending processes. */
#include <spawn.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "case.h"

static char global[64] = "initial";

static void change_global(void)
{
	strcpy(global, "child");
	_exit(ring());
}

CASE(fork_copies_memory_and_keeps_the_ring)
{
	CHECK(in_child(change_global) == ring());
	puts(global);
}

CASE(vfork_shares_memory_until_exit)
{
	static volatile int shared;
	pid_t child = vfork();

	if (!child) {
		shared = 7;
		_exit(ring());
	}
	CHECK(wait_for(child) == ring());
	printf("%d\n", shared);
}

static int spawn(const char *path, const char *argument)
{
	char *argv[] = { (char *)path, (char *)argument, NULL }, *env[] = { NULL };
	pid_t child;
	int error = posix_spawn(&child, path, NULL, NULL, argv, env);

	return error ? 100 + error : wait_for(child);
}

CASE(posix_spawn_of_another_file_is_in_ring3)
{
	CHECK(spawn(ORDINARY_PROGRAM, "--ring") == 3);
	CHECK(spawn("/missing", "") == 100 + ENOENT);
}

static void *exec_ordinary_program(void *unused)
{
	execl(ORDINARY_PROGRAM, ORDINARY_PROGRAM, "--ring", NULL);
	return NULL;
}

static void exec_from_a_thread(void)
{
	join(start_thread(exec_ordinary_program, NULL));
}

CASE(exec_from_a_second_thread_is_in_ring3)
{
	CHECK(in_child(exec_from_a_thread) == 3);
}

HELPER(exit_with_ring)
{
	int pair[2];

	tcp_pair(AF_INET, pair);
	CHECK(ukl_tcp_send(pair[0], "x", 1, 0) == 1);
	exit(ring());
}

CASE(exec_of_itself_keeps_the_ring)
{
	CHECK(spawn(SELF, "exit_with_ring") == ring());
}

CASE(a_copy_of_the_executable_works_in_ring3)
{
	int from = open(SELF, O_RDONLY), to = open("copy", O_WRONLY | O_CREAT, 0755);

	while (sendfile(to, from, NULL, 1 << 20) > 0)
		;
	close(to);
	CHECK(spawn("./copy", "exit_with_ring") == 3);
}

/* close leaves its last step to the exit work, which bypass must not skip. */
CASE(close_takes_effect_before_it_returns)
{
	for (int i = 0; i < 200; i++) {
		int ends[2];
		char byte;

		CHECK(!pipe2(ends, O_NONBLOCK) && !close(ends[1]));
		CHECK(read(ends[0], &byte, 1) == 0);
		close(ends[0]);
	}
}

static void dump_core(void)
{
	struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };

	snprintf(global, sizeof(global), "a global from process %d", getpid());
	setrlimit(RLIMIT_CORE, &unlimited);
	abort();
}

CASE(core_dumps_hold_globals)
{
	char expected[64], path[32];
	struct stat file;
	pid_t child;
	int fd = open("/proc/sys/kernel/core_pattern", O_WRONLY);

	CHECK(write(fd, "/tmp/core.%p", 12) == 12);
	child = start_child(dump_core);
	CHECK(wait_for(child) == -SIGABRT);

	snprintf(expected, sizeof(expected), "a global from process %d", child);
	snprintf(path, sizeof(path), "/tmp/core.%d", child);
	CHECK((fd = open(path, O_RDONLY)) >= 0 && !fstat(fd, &file));
	CHECK(memmem(mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0), file.st_size, expected,
		     strlen(expected)));
	unlink(path);
}

static void take_all_memory(void)
{
	CHECK(write(open("/proc/self/oom_score_adj", O_WRONLY), "1000", 4) == 4);
	for (;;) {
		volatile char *block = mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		for (int at = 0; at < 1 << 20; at += PAGE)
			block[at] = 1;
	}
}

CASE(the_oom_killer_kills_only_the_glutton)
{
	CHECK(in_child(take_all_memory) == -SIGKILL);
}

static void spin(void)
{
	for (;;)
		;
}

CASE(a_spinning_process_can_be_stopped_continued_and_killed)
{
	pid_t child = start_child(spin);
	int status;

	CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
	CHECK(!kill(child, SIGCONT) && waitpid(child, &status, WCONTINUED) > 0 && WIFCONTINUED(status));
	CHECK(!kill(child, SIGTERM) && wait_for(child) == -SIGTERM);
}

CASE(bad_pointers_and_numbers_are_refused)
{
	void *volatile kernel = (void *)0xffffffff80200000, *volatile null = NULL;
	int ends[2];

	CHECK(!pipe(ends));
	FAILS_WITH(write(ends[1], kernel, 1), EFAULT);
	FAILS_WITH(write(ends[1], null, 1), EFAULT);
	FAILS_WITH(read(open("/dev/zero", O_RDONLY), kernel, 1), EFAULT);
	FAILS_WITH(syscall(9999), ENOSYS);
	FAILS_WITH(syscall(0x554b), ENOSYS);
}
