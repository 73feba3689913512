/* Does what its first argument says, for the tests under KVM, and only in ring 0. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

#define CPUS 2
#define STREAMED_LINES 2000

static int listener;

static void print_file(const char *path)
{
	int fd = open(path, O_RDONLY);
	char block[4096];

	for (ssize_t got; (got = read(fd, block, sizeof(block))) > 0;)
		assert(write(STDOUT_FILENO, block, got) == got);
}

static void move_to(long cpu)
{
	cpu_set_t cpus = { 0 };

	CPU_SET(cpu, &cpus);
	assert(!sched_setaffinity(0, sizeof(cpus), &cpus));
}

/* Sends many segments at once from each CPU in turn, which would overtake in another queue. */
static void stream_from_each_cpu(void)
{
	struct linger until_acknowledged = { .l_onoff = 1, .l_linger = 120 };
	int client = accept(listener, NULL, NULL);

	assert(!setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	for (int line = 1; line <= STREAMED_LINES; line++) {
		move_to(line / 5 % CPUS);
		assert(dprintf(client, "%d\n", line) > 0);
	}
	assert(!setsockopt(client, SOL_SOCKET, SO_LINGER, &until_acknowledged, sizeof(struct linger)));
	close(client);
}

/* Echoes one connection on the CPU whose number is `argument`. */
static void *echo(void *argument)
{
	char block[256];
	int client;

	move_to((long)argument);
	client = accept(listener, NULL, NULL);
	for (ssize_t got; (got = read(client, block, sizeof(block))) > 0;)
		assert(write(client, block, got) == got);
	return NULL;
}

static void echo_on_each_cpu(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7000) };
	pthread_t threads[CPUS];

	listener = socket(AF_INET, SOCK_STREAM, 0);
	assert(!bind(listener, &address, sizeof(address)) && !listen(listener, CPUS));
	for (long cpu = 0; cpu < CPUS; cpu++)
		assert(!pthread_create(&threads[cpu], NULL, echo, (void *)cpu));
	puts("listening");
	for (int cpu = 0; cpu < CPUS; cpu++)
		pthread_join(threads[cpu], NULL);
	print_file("/proc/ukl");
	stream_from_each_cpu();
	print_file("/proc/interrupts");
	print_file("/proc/net/netstat");
}

/* KVM must emulate an access to an address that is not memory, and does not know this instruction. */
static void baffle_kvm(void)
{
	long nowhere = UKL_KERNEL_CALL(ioremap, 0xd0000000, 4096);

	__asm__ volatile("popcnt (%0), %0" : "+r"(nowhere));
}

int main(int argc, char **argv)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	assert(!(cs & 3) && argc == 2);
	setlinebuf(stdout);

	if (!strcmp(argv[1], "echo"))
		echo_on_each_cpu();
	else if (!strcmp(argv[1], "baffle"))
		baffle_kvm();
	else
		print_file(argv[1]);
}
