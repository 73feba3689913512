/*
 * The guest's time, which passes only when a script says so.
 *
 * The kernel is booted to tell the time by counting the interrupts of the PC's interval timer. This
 * file takes that timer over, and makes it interrupt once for each tick that is asked for.
 */
#include <glob.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "puppet.h"

#define TICKS_PER_SECOND 250
#define TIMER_HZ 1193182

enum { COUNT_PORT = 0x40, MODE_PORT = 0x43 };
enum { ONE_SHOT = 0x30, PERIODIC = 0x34 };

static int cpus;
static int alarm_fd;
/* The kernel's count of ticks, less what its clock says. That differs from boot to boot. */
static long uncounted_ticks;

int last_cpu(void)
{
	return cpus - 1;
}

void move_to_cpu(int cpu)
{
	static int current;
	cpu_set_t set;

	if (cpu == current)
		return;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(sched_setaffinity(0, sizeof(set), &set));
	current = cpu;
}

static void program_timer(int mode, int count)
{
	outb(mode, MODE_PORT);
	outb(count & 0xff, COUNT_PORT);
	outb(count >> 8, COUNT_PORT);
}

long ticks_since_boot(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return uncounted_ticks + now.tv_sec * TICKS_PER_SECOND +
	       now.tv_nsec / (1000000000 / TICKS_PER_SECOND);
}

/*
 * Returns when every CPU has run the timers of the next tick. The alarm is set first, because only
 * a tick can make it ring, even if it is overdue.
 */
static void tick(void)
{
	const struct itimerspec soon = { .it_value.tv_nsec = 1 };
	uint64_t rings;

	MUST(timerfd_settime(alarm_fd, 0, &soon, NULL));
	program_timer(ONE_SHOT, 1);
	MUST(read(alarm_fd, &rings, sizeof(rings)));
	move_to_cpu(last_cpu());
	move_to_cpu(0);
}

/* Init needs time to pass, to shut the guest down. */
static void restart_clock(void)
{
	program_timer(PERIODIC, TIMER_HZ / TICKS_PER_SECOND);
}

/*
 * Lets the kernel's threads, which finish what an interrupt or a timer has put off, run before any
 * process. So whenever this program runs, its CPU has no such work left.
 */
static void favour_kernel_threads(void)
{
	const struct sched_param priority = { .sched_priority = 1 };
	glob_t paths;

	MUST(-glob("/proc/[0-9]*/comm", 0, NULL, &paths));
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		FILE *file = fopen(paths.gl_pathv[i], "r");
		int pid = atoi(paths.gl_pathv[i] + strlen("/proc/"));
		char name[64];

		if (!file)
			continue;
		if (fgets(name, sizeof(name), file) && strstr(name, "ksoftirqd/"))
			MUST(sched_setscheduler(pid, SCHED_FIFO, &priority));
		fclose(file);
	}
	globfree(&paths);
}

/* Linux rounds its timers by this count. Its higher bits make no difference to that. */
static long read_jiffies(void)
{
	FILE *file = fopen("/proc/timer_list", "r");
	char line[256];
	long jiffies = -1;

	MUST(file ? 0 : -1);
	while (jiffies < 0 && fgets(line, sizeof(line), file))
		sscanf(line, "jiffies: %ld", &jiffies);
	fclose(file);
	return MUST(jiffies) & 0xffff;
}

void stop_clock(void)
{
	long jiffies;
	long clock;

	cpus = get_nprocs();
	alarm_fd = MUST(timerfd_create(CLOCK_MONOTONIC, 0));
	favour_kernel_threads();
	move_to_cpu(last_cpu());
	move_to_cpu(0);
	MUST(ioperm(COUNT_PORT, MODE_PORT - COUNT_PORT + 1, 1));
	atexit(restart_clock);
	tick();

	/* The timer's last periodic interrupt may have passed for that tick, which then comes now. */
	do {
		clock = ticks_since_boot();
		jiffies = read_jiffies();
	} while (ticks_since_boot() != clock);
	uncounted_ticks = jiffies - clock;
}

/* COUNT DRAIN: lets COUNT ticks pass. With DRAIN, what each one sends leaves before the next. */
COMMAND(tick)
{
	for (long i = 0; i < arguments[0]; i++) {
		tick();
		if (arguments[1])
			drain_transmit_ring();
	}
	printf("%ld", ticks_since_boot());
}

/* PERIOD: lets time pass until the ticks since boot are a multiple of PERIOD. */
COMMAND(align)
{
	do
		tick();
	while (ticks_since_boot() % arguments[0]);
	printf("%ld", ticks_since_boot());
}
