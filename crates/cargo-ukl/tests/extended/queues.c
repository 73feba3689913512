/*
 * Answers each byte from one client with two writes, which come from different CPUs. The first is
 * still in its transmit ring when the second is made. The CPUs change places after each round.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

static int client;
static int rounds;
static atomic_int writes;

static void await_writes(int count)
{
	while (writes < count)
		__builtin_ia32_pause();
}

static void write_letter(char letter)
{
	assert(write(client, &letter, 1) == 1);
	writes++;
}

static void lead(int round)
{
	char request;

	assert(read(client, &request, 1) == 1);
	/* The device does not hear of a batch until it ends. */
	ukl_set_batching(1);
	write_letter('a');
	await_writes(2 * round + 2);
	ukl_set_batching(0);
}

static void follow(int round)
{
	await_writes(2 * round + 1);
	write_letter('b');
}

static void *serve(void *cpu_number)
{
	long cpu = (long)cpu_number;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	assert(!sched_setaffinity(0, sizeof(cpus), &cpus));
	for (int round = 0; round < rounds; round++) {
		if (round % 2 == cpu)
			lead(round);
		else
			follow(round);
	}
	return NULL;
}

/* Autocorking would hold the second write back until the first had left. */
static void forbid_autocorking(void)
{
	FILE *setting = fopen("/proc/sys/net/ipv4/tcp_autocorking", "w");

	assert(setting);
	fputs("0", setting);
	assert(!fclose(setting));
}

static void print_file(const char *path)
{
	FILE *file = fopen(path, "r");

	assert(file);
	for (int byte; (byte = getc(file)) != EOF;)
		putchar(byte);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7000) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t other;
	char end;

	assert(argc == 2);
	rounds = atoi(argv[1]);
	forbid_autocorking();
	assert(!bind(listener, (void *)&address, sizeof(address)));
	assert(!listen(listener, 1));
	puts("listening");
	fflush(stdout);
	client = accept(listener, NULL, NULL);
	assert(!setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));

	assert(!pthread_create(&other, NULL, serve, (void *)1));
	serve(0);
	assert(!pthread_join(other, NULL));
	assert(read(client, &end, 1) == 0);

	print_file("/proc/ukl");
	print_file("/proc/interrupts");
	return 0;
}
