/* Usage: packets MAC ADDRESS PORT. Reads commands until its input ends. See puppet.h. */
#include <errno.h>
#include <error.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "puppet.h"

/* Interrupts arrive on the first CPU. The application's calls are made on the last. */
enum cpu { FIRST_CPU, LAST_CPU };

static const struct command {
	const char *name;
	void (*run)(const long *arguments);
	enum cpu cpu;
} commands[] = {
#define ON(cpu, name) { #name, do_##name, cpu }
	ON(FIRST_CPU, tick),
	ON(FIRST_CPU, align),
	ON(FIRST_CPU, await_frames),
	ON(FIRST_CPU, await_carrier),
	ON(FIRST_CPU, await_workers),
	ON(FIRST_CPU, flush),
	ON(FIRST_CPU, crowd),
	ON(FIRST_CPU, mtu),
	ON(FIRST_CPU, add_route),
	ON(FIRST_CPU, info),
	ON(FIRST_CPU, charged),
	ON(FIRST_CPU, network_counters),
	ON(FIRST_CPU, ukl_counters),
	ON(FIRST_CPU, free_memory),
	ON(LAST_CPU, accept),
	ON(LAST_CPU, connect),
	ON(LAST_CPU, read),
	ON(LAST_CPU, recv),
	ON(LAST_CPU, readv),
	ON(LAST_CPU, recvmsg),
	ON(LAST_CPU, recvmmsg),
	ON(LAST_CPU, write),
	ON(LAST_CPU, send),
	ON(LAST_CPU, writev),
	ON(LAST_CPU, sendmsg),
	ON(LAST_CPU, sendmmsg),
	ON(LAST_CPU, sendfile),
	ON(LAST_CPU, poll),
	ON(LAST_CPU, watch_for),
	ON(LAST_CPU, prepare),
	ON(LAST_CPU, serve),
	ON(LAST_CPU, await_readable),
	ON(LAST_CPU, await_readable_busily),
	ON(LAST_CPU, setsockopt),
	ON(LAST_CPU, getsockopt),
	ON(LAST_CPU, add_extension),
	ON(LAST_CPU, packet_options),
	ON(LAST_CPU, shutdown),
	ON(LAST_CPU, close),
	ON(LAST_CPU, abort),
	ON(LAST_CPU, batch),
	ON(LAST_CPU, await_sent),
	ON(LAST_CPU, watch_twice),
	ON(LAST_CPU, take_second_events),
	ON(LAST_CPU, ask_for_sigio),
	ON(LAST_CPU, take_sigio),
};

long must(long result, const char *call)
{
	if (result < 0)
		error(EXIT_FAILURE, errno, "%s", call);
	return result;
}

void answer(long result)
{
	if (result < 0)
		printf("%s", strerrorname_np(errno));
	else
		printf("%ld", result);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
		if (!strcmp(commands[i].name, name))
			return &commands[i];
	error(EXIT_FAILURE, 0, "there is no command %s", name);
	return NULL;
}

/* An empty line asks for the answers so far, so that several commands cost one round trip. */
static void obey(char *line)
{
	const char *name = strsep(&line, " \n");
	long arguments[MAX_ARGUMENTS];
	const struct command *command;

	if (!*name) {
		fflush(stdout);
		return;
	}
	for (int i = 0; i < MAX_ARGUMENTS; i++)
		arguments[i] = strtol(line, &line, 10);
	command = find_command(name);
	move_to_cpu(command->cpu == LAST_CPU ? last_cpu() : 0);
	command->run(arguments);
	putchar('\n');
}

int main(int argc, char **argv)
{
	char line[256];

	if (argc != 4)
		error(EXIT_FAILURE, 0, "usage: packets MAC ADDRESS PORT");
	choose_address(argv[2]);
	raise_interface(argv[1]);
	open_epoll();
	start_listening(atoi(argv[3]));
	stop_clock();
	while (fgets(line, sizeof(line), stdin))
		obey(line);
	return 0;
}
