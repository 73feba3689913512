/* Pinned memory never faults, and otherwise works wherever shared memory does. */
#include <linux/io_uring.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "case.h"

#define PINNED_SIZE (8 << 20)

static char *pinned;

static long faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

/* Our own code and stack may fault a few times. The buffer has 2,048 pages. */
static bool writes_without_faults(void)
{
	long before = faults();

	for (int at = PAGE; at < PINNED_SIZE; at += PAGE)
		pinned[at]++;
	return faults() - before < 8;
}

static void write_pinned(void)
{
	pinned[5] = 'c';
	/* A child on Linux has to fault shared memory in again. */
	CHECK(writes_without_faults() || ukl_mode() == UKL_MODE_LINUX);
}

CASE(pinned_memory_never_faults_and_is_shared_with_a_child)
{
	int pair[2];

	CHECK((pinned = ukl_pinned_alloc(PINNED_SIZE)) && in_child(write_pinned) == 0);
	tcp_pair(AF_INET, pair);
	CHECK(ukl_tcp_send(pair[0], pinned + 5, 1, 0) == 1 && ukl_tcp_recv(pair[1], pinned, 1, 0) == 1);
	CHECK(write(STDOUT_FILENO, pinned, 1) == 1);

	CHECK(writes_without_faults());
	for (int at = PAGE; at < PINNED_SIZE; at += PAGE)
		CHECK(pinned[at] == 2);
	CHECK(!ukl_pinned_free(pinned, PINNED_SIZE));
	CHECK(!ukl_pinned_alloc(0) && errno == EINVAL && !ukl_pinned_alloc(1L << 40) && errno == ENOMEM);
}

static void die_with_pinned_memory(void)
{
	CHECK(ukl_pinned_alloc(PINNED_SIZE));
	raise(SIGKILL);
}

/* Together these are more than the guest has. */
RING0_CASE(pinned_memory_is_freed_when_its_process_dies)
{
	for (long total = proc_number("/proc/meminfo", "MemTotal:") << 10; total > 0; total -= PINNED_SIZE)
		CHECK(in_child(die_with_pinned_memory) == -SIGKILL);
}

static void post_to_sleeping_parent(void)
{
	wait_until_asleep(getppid());
	CHECK(!sem_post((sem_t *)pinned));
}

CASE(pinned_memory_holds_a_process_shared_semaphore)
{
	pid_t child;

	CHECK((pinned = ukl_pinned_alloc(sizeof(sem_t))) && !sem_init((sem_t *)pinned, 1, 0));
	child = start_child(post_to_sleeping_parent);
	CHECK(!sem_wait((sem_t *)pinned) && wait_for(child) == 0);
}

CASE(calls_that_take_hold_of_pages_accept_pinned_memory)
{
	struct io_uring_params parameters = { 0 };
	int uring = syscall(SYS_io_uring_setup, 1, &parameters);
	char text[8] = "";
	struct iovec local = { text, 6 }, buffer;
	int ends[2];

	CHECK((pinned = ukl_pinned_alloc(2 * PAGE)));
	strcpy(pinned + PAGE - 3, "pinned");
	buffer = (struct iovec){ pinned + PAGE - 3, 6 };

	CHECK(!pipe(ends) && vmsplice(ends[1], &buffer, 1, 0) == 6 && read(ends[0], text, 6) == 6);
	CHECK(!strcmp(text, "pinned"));

	strcpy(text, "copied");
	CHECK(process_vm_writev(getpid(), &local, 1, &buffer, 1, 0) == 6);
	memset(text, 0, sizeof(text));
	CHECK(process_vm_readv(getpid(), &local, 1, &buffer, 1, 0) == 6 && !strcmp(text, "copied"));

	CHECK(uring >= 0 && !syscall(SYS_io_uring_register, uring, IORING_REGISTER_BUFFERS, &buffer, 1));
}

CASE(pinned_memory_takes_advice_and_protection)
{
	unsigned char resident[2];

	CHECK((pinned = ukl_pinned_alloc(2 * PAGE)));
	CHECK(!mincore(pinned, 2 * PAGE, resident) && (resident[0] & resident[1] & 1));
	pinned[0] = 'a';
	pinned[PAGE] = 'b';

	CHECK(!munlock(pinned, 2 * PAGE) && !madvise(pinned, 2 * PAGE, MADV_WILLNEED));
	CHECK(!madvise(pinned, 2 * PAGE, MADV_DONTNEED) && pinned[0] == 'a');
	CHECK(!madvise(pinned, PAGE, MADV_REMOVE) && !pinned[0] && pinned[PAGE] == 'b');
	CHECK(!mprotect(pinned, PAGE, PROT_READ) && !mprotect(pinned, PAGE, PROT_READ | PROT_WRITE));
	pinned[0] = 'c';
	CHECK(!mlock(pinned, 2 * PAGE) && !ukl_pinned_free(pinned, 2 * PAGE));
}

/* The text is made at run time, so that a core dump has it nowhere else. */
static void write_marker(char *to)
{
	for (int i = 0; i < 64; i++)
		to[i] = 'A' + i * i % 23;
}

static void dump_core_with_pinned_memory(void)
{
	struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };

	CHECK(!setrlimit(RLIMIT_CORE, &unlimited) && (pinned = ukl_pinned_alloc(PAGE)));
	write_marker(pinned);
	abort();
}

CASE(core_dumps_hold_pinned_memory)
{
	int fd = open("/proc/sys/kernel/core_pattern", O_WRONLY);
	char path[32], marker[64], *core;
	struct stat status;
	pid_t child;

	CHECK(write(fd, "/tmp/core.%p", 12) == 12);
	child = start_child(dump_core_with_pinned_memory);
	CHECK(wait_for(child) == -SIGABRT);

	snprintf(path, sizeof(path), "/tmp/core.%d", child);
	fd = open(path, O_RDONLY);
	CHECK(!fstat(fd, &status) && !unlink(path));
	core = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	write_marker(marker);
	CHECK(core != MAP_FAILED && memmem(core, status.st_size, marker, sizeof(marker)));
}
