/* Does what its first argument says, for the tests of `run`. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/klog.h>
#include <time.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

volatile long watched;
static volatile sig_atomic_t stopping;

static void on_stop(int signal)
{
	stopping = signal;
}

static void copy(int from, int to)
{
	char block[4096];

	for (ssize_t got; (got = read(from, block, sizeof(block))) > 0;) {
		if (write(to, block, got) != got)
			exit(90);
	}
}

__attribute__((noinline)) long inner_function(volatile long *target)
{
	*target += 1;
	return getppid();
}

__attribute__((noinline)) long outer_function(volatile long *target)
{
	return inner_function(target) + 1;
}

/* Waits for a signal, then writes its number to a file without syncing. */
static int save_on_stop(const char *path)
{
	signal(SIGINT, on_stop);
	signal(SIGTERM, on_stop);
	puts("waiting");
	while (!stopping)
		usleep(1000);
	puts("stopping");
	while (!path)
		pause();
	return dprintf(creat(path, 0644), "signal %d", stopping) < 0;
}

static int echo_datagram(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(53) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof(address);
	char datagram[64];
	ssize_t length;

	if (bind(fd, &address, size))
		return 1;
	puts("waiting");
	length = recvfrom(fd, datagram, sizeof(datagram), 0, &address, &size);
	sendto(fd, datagram, length, 0, &address, size);
	return pause();
}

/* Sends in a batch that it never ends, and then sleeps or spins. */
static int forget_batch(bool spin)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7000) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	struct ukl_counters counters;

	if (bind(listener, &address, sizeof(address)) || listen(listener, 1))
		return 1;
	puts("waiting");
	fd = accept(listener, NULL, NULL);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	ukl_set_batching(1);
	for (int i = 0; i < 100; i++)
		dprintf(fd, "%d ", i);
	ukl_get_counters(&counters, sizeof(counters));
	dprintf(fd, "%s\n", counters.batched ? "batched" : "unbatched");
	while (spin)
		;
	return pause();
}

/* Makes the kernel log a WARNING. `how` is "quiet", "stay", "hang", or the status to exit with. */
static int warn_kernel(const char *how)
{
	const int set_console_level = 8;

	if (!strcmp(how, "quiet") && klogctl(set_console_level, NULL, 1))
		return 93;
	/* No block of 2^20 pages can exist. */
	UKL_KERNEL_CALL(get_free_pages_noprof, 0, 20);
	if (!strcmp(how, "hang"))
		__asm__ volatile("cli\n1: jmp 1b");
	return !strcmp(how, "stay") ? pause() : atoi(how);
}

int main(int argc, char **argv)
{
	const char *verb = argv[1], *object = argv[2];
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	if (cs & 3)
		return 91;
	setlinebuf(stdout);

	if (!strcmp(verb, "words")) {
		for (int i = 2; i < argc; i++)
			fwrite(argv[i], 1, strlen(argv[i]) + 1, stdout);
		fputs(getenv("WORD"), stdout);
		fputs("to standard error", stderr);
	} else if (!strcmp(verb, "cat")) {
		copy(object ? open(object, O_RDONLY) : 0, 1);
	} else if (!strcmp(verb, "exit")) {
		return atoi(object);
	} else if (!strcmp(verb, "raise")) {
		raise(atoi(object));
	} else if (!strcmp(verb, "machine")) {
		printf("%ld %ld %ld\n", time(NULL), sysconf(_SC_NPROCESSORS_ONLN), sysconf(_SC_PHYS_PAGES) >> 8);
	} else if (!strcmp(verb, "save")) {
		return save_on_stop(object);
	} else if (!strcmp(verb, "udp")) {
		return echo_datagram();
	} else if (!strcmp(verb, "batch")) {
		return forget_batch(!strcmp(object, "spin"));
	} else if (!strcmp(verb, "yes")) {
		while (puts("y") >= 0)
			;
	} else if (!strcmp(verb, "work")) {
		for (long i = atol(object); i; i--)
			outer_function(&watched);
		ukl_tcp_send(-7, "marker", 6, 0);
	} else if (!strcmp(verb, "crash")) {
		return !outer_function((long *)0x48);
	} else if (!strcmp(verb, "eat")) {
		for (char *volatile block; (block = malloc(1 << 20));)
			memset(block, 1, 1 << 20);
	} else if (!strcmp(verb, "panic")) {
		UKL_KERNEL_CALL(strlen, 0);
	} else if (!strcmp(verb, "warn")) {
		return warn_kernel(object);
	} else if (!strcmp(verb, "hang")) {
		__asm__ volatile("cli\n1: jmp 1b");
	} else {
		return 92;
	}
	return 0;
}
