/* The load test, and the failures that end a guest on purpose. */
#include <netinet/in.h>
#include <sched.h>

#include "case.h"

static volatile bool stop;
static long signals;

static void count_signal(int signal, siginfo_t *info, void *context)
{
	__atomic_fetch_add(&signals, 1, __ATOMIC_RELAXED);
}

static void *echo(void *fd)
{
	char buffer[2048];

	for (ssize_t got; (got = ukl_tcp_recv((long)fd, buffer, sizeof(buffer), 0));) {
		long token = ukl_section_begin(MILLISECOND);

		CHECK(got > 0 && ukl_tcp_send((long)fd, buffer, got, 0) == got);
		ukl_section_end(token);
	}
	return NULL;
}

static void *exchange(void *family)
{
	char sent[2048], received[2048];
	unsigned int seed = (long)family;
	long rounds = 0;
	pthread_t server;
	int pair[2];

	tcp_pair((long)family, pair);
	server = start_thread(echo, (void *)(long)pair[1]);
	for (; !stop; rounds++) {
		ssize_t length = 1 + rand_r(&seed) % sizeof(sent), got;

		for (ssize_t i = 0; i < length; i++)
			sent[i] = rand_r(&seed);
		CHECK(send(pair[0], sent, length, 0) == length);
		for (ssize_t at = 0; at < length; at += got)
			CHECK((got = ukl_tcp_recv(pair[0], received + at, length - at, 0)) > 0);
		CHECK(!memcmp(sent, received, length));
	}
	close(pair[0]);
	join(server);
	return (void *)rounds;
}

static void touch_fresh_pages(void)
{
	char *fresh = mmap(NULL, 32 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memset(fresh, 1, 32 * PAGE);
	_exit(ring() + 5);
}

static void exec_ordinary_program(void)
{
	execl(ORDINARY_PROGRAM, ORDINARY_PROGRAM, "--ring", NULL);
}

static void *make_processes(void *unused)
{
	long rounds = 0;

	for (; !stop; rounds++)
		CHECK(in_child(touch_fresh_pages) == 5 && in_child(exec_ordinary_program) == 3);
	return (void *)rounds;
}

static void *compute(void *parent)
{
	double sum = 0;

	for (int i = 1; i <= 2000; i++) {
		sum += i;
		CHECK(getppid() == (long)parent);
	}
	CHECK(sum == 2001000);
	return NULL;
}

static void *make_threads(void *unused)
{
	long rounds = 0;

	for (; !stop; rounds++)
		join(start_thread(compute, (void *)(long)getppid()));
	return (void *)rounds;
}

/* Spins, and returns its ring. It touches no memory but the stack. */
long firmware_service(void);
__asm__(".pushsection .text\n"
	"firmware_service:\n"
	"	mov $100000, %ecx\n"
	"1:	loop 1b\n"
	"	mov %cs, %eax\n"
	"	and $3, %eax\n"
	"	ret\n"
	".popsection");

static void *call_firmware(void *unused)
{
	long rounds = 0;

	for (; !stop; rounds++)
		CHECK(UKL_KERNEL_CALL(probe_call_firmware, (long)firmware_service) == 0);
	return (void *)rounds;
}

static void be_busy(void)
{
	execl(ORDINARY_PROGRAM, ORDINARY_PROGRAM, "--busy", NULL);
}

/* Many kinds of work, beside busy processes, under NMIs whose handler faults. */
HELPER(load)
{
	enum { WORKERS = 5 };
	pid_t busy_processes[] = { start_child(be_busy), start_child(be_busy) };
	const char *names[] = {
		"IPv4 exchanges", "IPv6 exchanges", "forks and execs", "threads", "firmware calls",
	};
	long end = now() + atol(getenv("UKL_TEST_SECONDS")) * 1000 * MILLISECOND;
	pthread_t workers[WORKERS];

	CHECK(ring() == 0 && UKL_KERNEL_CALL(probe_start_nmis, 0) == 0);
	on_signal(SIGUSR1, count_signal, SA_RESTART);
	workers[0] = start_thread(exchange, (void *)AF_INET);
	workers[1] = start_thread(exchange, (void *)AF_INET6);
	workers[2] = start_thread(make_processes, NULL);
	workers[3] = start_thread(make_threads, NULL);
	workers[4] = start_thread(call_firmware, NULL);
	usleep(500000);

	for (int i = 0; now() < end; i++) {
		pthread_kill(workers[i % WORKERS], SIGUSR1);
		usleep(3000);
	}
	stop = true;

	for (int i = 0; i < WORKERS; i++) {
		long rounds = (long)join(workers[i]);

		printf("%ld %s, ", rounds, names[i]);
		CHECK(rounds > 0);
	}
	for (int i = 0; i < 2; i++)
		CHECK(!kill(busy_processes[i], SIGTERM) && wait_for(busy_processes[i]) == -SIGTERM);
	printf("%ld signals, %ld NMIs (%ld on the entry stack)\n", signals,
	       UKL_KERNEL_CALL(probe_count_nmis, 0), UKL_KERNEL_CALL(probe_count_nmis, 1));
	printf("tainted %ld\n", proc_number("/proc/sys/kernel/tainted", ""));
	CHECK(signals > 0 && UKL_KERNEL_CALL(probe_count_nmis, 1) > 0);
}

HELPER(overflow_the_kernel_stack)
{
	UKL_KERNEL_CALL(probe_overflow, 0);
}
