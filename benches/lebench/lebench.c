/*
 * The kinds of operation that LEBench measures (Ren et al., SOSP 2019), beyond plain calls.
 *
 * The host counts the cost, so it is told when each begins and ends. What an operation needs is
 * set up before it is announced. xtask/src/bench/lebench.rs has the other half of the dialogue.
 */
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096

/* The sockets that select, poll and epoll watch. Each has something to read. */
#define SOCKETS 10

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static int sockets[SOCKETS];

static void await_host(void)
{
	if (getchar() != '\n')
		exit(0);
}

/* Announces `count` operations, and returns when the host has begun to measure. */
static void begin(const char *name, int count)
{
	printf("%d %s\n", count, name);
	await_host();
}

static void end(void)
{
	puts("done");
	await_host();
}

static char *map(void *address, size_t pages, int flags, int file)
{
	char *start = mmap(address, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static void anonymous_faults(void)
{
	enum { COUNT = 50000 };
	volatile char *pages = map(NULL, COUNT, MAP_ANONYMOUS, -1);

	begin("Anonymous page fault", COUNT);
	for (long i = 0; i < COUNT; i++)
		pages[i * PAGE] = 1;
	end();
	CHECK(munmap((void *)pages, (size_t)COUNT * PAGE) == 0);
}

/* Each stack starts as its top page, in a gap of its own, and grows by one for each fault. */
static void stack_faults(void)
{
	enum { STACKS = 20, DEPTH = 1000, SPACING = 4 * DEPTH };
	char *const base = (char *)(1L << 44);
	volatile char *tops[STACKS];

	for (long i = 0; i < STACKS; i++)
		tops[i] = map(base + (i * SPACING + DEPTH) * PAGE, 1,
			      MAP_ANONYMOUS | MAP_GROWSDOWN | MAP_FIXED_NOREPLACE, -1);
	begin("Stack page fault", STACKS * DEPTH);
	for (long i = 0; i < STACKS; i++)
		for (long depth = 1; depth <= DEPTH; depth++)
			tops[i][-depth * PAGE] = 1;
	end();
	CHECK(munmap(base, (size_t)STACKS * SPACING * PAGE) == 0);
}

static void mappings(void)
{
	enum { COUNT = 10000, PAGES = 10 };
	static char *starts[COUNT];
	int file = memfd_create("mapped", 0);

	CHECK(file >= 0 && ftruncate(file, PAGES * PAGE) == 0);
	begin("mmap of 10 pages of a file", COUNT);
	for (int i = 0; i < COUNT; i++)
		starts[i] = map(NULL, PAGES, 0, file);
	end();

	begin("File page fault", COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(*(volatile char *)starts[i] == 0);
	end();

	begin("munmap of 10 pages of a file", COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(munmap(starts[i], PAGES * PAGE) == 0);
	end();
}

static void forks(void)
{
	enum { COUNT = 1000 };

	begin("fork, exit and wait", COUNT);
	for (int i = 0; i < COUNT; i++) {
		pid_t child = fork();

		if (child == 0)
			_exit(0);
		CHECK(child > 0 && waitpid(child, NULL, 0) == child);
	}
	end();
}

static void *do_nothing(void *argument)
{
	return argument;
}

static void threads(void)
{
	enum { COUNT = 5000 };

	begin("Create and join a thread", COUNT);
	for (int i = 0; i < COUNT; i++) {
		pthread_t thread;

		CHECK(pthread_create(&thread, NULL, do_nothing, NULL) == 0);
		CHECK(pthread_join(thread, NULL) == 0);
	}
	end();
}

/* Two processes pass a byte to and fro, through pipes. */
static void context_switches(void)
{
	enum { ROUNDS = 20000 };
	int there[2], back[2];
	char byte = 0;

	CHECK(pipe(there) == 0 && pipe(back) == 0);
	pid_t child = fork();

	if (child == 0) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1)
			CHECK(write(back[1], &byte, 1) == 1);
		_exit(0);
	}
	begin("Context switch", 2 * ROUNDS);
	for (int i = 0; i < ROUNDS; i++)
		CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
	end();
	close(there[1]);
	CHECK(child > 0 && waitpid(child, NULL, 0) == child);
}

static void open_sockets(void)
{
	for (int i = 0; i < SOCKETS; i++) {
		int pair[2];

		CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && write(pair[1], "", 1) == 1);
		sockets[i] = pair[0];
	}
}

static void selects(void)
{
	enum { COUNT = 50000 };
	fd_set set;

	FD_ZERO(&set);
	for (int i = 0; i < SOCKETS; i++)
		FD_SET(sockets[i], &set);
	begin("select of 10 sockets", COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(select(sockets[SOCKETS - 1] + 1, &set, NULL, NULL, NULL) == SOCKETS);
	end();
}

static void polls(void)
{
	enum { COUNT = 50000 };
	struct pollfd set[SOCKETS];

	for (int i = 0; i < SOCKETS; i++)
		set[i] = (struct pollfd){ .fd = sockets[i], .events = POLLIN };
	begin("poll of 10 sockets", COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(poll(set, SOCKETS, -1) == SOCKETS);
	end();
}

static void epolls(void)
{
	enum { COUNT = 50000 };
	struct epoll_event events[SOCKETS] = { { .events = EPOLLIN } };
	int set = epoll_create1(0);

	for (int i = 0; i < SOCKETS; i++)
		CHECK(epoll_ctl(set, EPOLL_CTL_ADD, sockets[i], &events[0]) == 0);
	begin("epoll_wait of 10 sockets", COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(epoll_wait(set, events, SOCKETS, -1) == SOCKETS);
	end();
}

int main(void)
{
	setlinebuf(stdout);
	forks();
	threads();
	context_switches();
	open_sockets();
	selects();
	polls();
	epolls();
	anonymous_faults();
	stack_faults();
	mappings();
	puts("end");
	await_host();
	return 0;
}
