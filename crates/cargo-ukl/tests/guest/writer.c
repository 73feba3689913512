/* Writes a file that it never syncs, and then ends, or waits, as its first argument says. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <unistd.h>

static void report(int signal)
{
	dprintf(1, "got %d\n", signal);
}

int main(int argc, char **argv)
{
	const char *how = argv[1];
	unsigned short cs;
	FILE *file;

	__asm__("mov %%cs, %0" : "=r"(cs));
	if (!strcmp(how, "daemon") && (daemon(1, 1) || fork()))
		return 0;
	if (!strcmp(how, "stubborn"))
		signal(SIGTERM, report);
	signal(SIGUSR1, report);
	signal(SIGUSR2, report);
	signal(SIGQUIT, report);

	/* The working directory keeps the volume busy. */
	if (chdir("/data") || !(file = fopen("file", "w")))
		return 91;
	for (int i = 0; i < 100000; i++)
		fprintf(file, "%d\n", i);
	fclose(file);
	/* Init must get the CPU to pass the line on, before this takes it for good. */
	if (!strcmp(how, "hang") && sched_setscheduler(0, SCHED_IDLE, &(struct sched_param) { 0 }))
		return 92;
	dprintf(1, "written in ring %d\n", cs & 3);

	if (!strcmp(how, "exit"))
		return 0;
	if (!strcmp(how, "crash"))
		abort();
	if (!strcmp(how, "poweroff"))
		reboot(RB_POWER_OFF);
	if (!strcmp(how, "reboot"))
		reboot(RB_AUTOBOOT);
	if (!strcmp(how, "hang"))
		__asm__ volatile("cli\n1: jmp 1b");
	if (!strcmp(how, "flood")) {
		fcntl(1, F_SETPIPE_SZ, 1 << 20);
		while (puts("a line that nobody reads") >= 0)
			;
	}
	if (!strcmp(how, "burst")) {
		/* It all fits in the pipe, so this process ends though the host takes little of it. */
		fcntl(1, F_SETPIPE_SZ, 8 << 20);
		printf("%*s\n", 4 << 20, "the end");
		return 0;
	}
	for (;;)
		pause();
}
