/*
 * Runs many tests in one boot. It is an ordinary ring-3 process.
 *
 *	runner JOBS-FILE PARALLEL SECONDS
 *
 * Each line of the file is one test's command, in words that tabs separate.
 * Each result is a line "\036INDEX STATUS", then the test's output.
 *
 * For the cases that need an ordinary process, "runner --ring" exits with its ring,
 * and "runner --busy" spins and makes system calls.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS 16
#define MAX_OUTPUT 262144

static volatile sig_atomic_t timed_out;
static pid_t test;

static void on_alarm(int signal)
{
	(void)signal;
	timed_out = 1;
	kill(test, SIGKILL);
}

static void start_test(int index, char *line, int output)
{
	char *words[MAX_WORDS + 1] = { 0 }, directory[32];

	for (int i = 0; i < MAX_WORDS; i++)
		words[i] = strsep(&line, "\t");
	snprintf(directory, sizeof(directory), "/tmp/%d", index);
	if (mkdir(directory, 0777) || chdir(directory) || setsid() < 0)
		err(1, "%s", directory);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	execv(words[0], words);
	err(1, "%s", words[0]);
}

/* A process of its own watches each test, and reports it under a lock. */
static void watch(int index, char *line, int seconds)
{
	static char text[MAX_OUTPUT];
	struct flock lock = { .l_type = F_WRLCK };
	int output = memfd_create("output", MFD_CLOEXEC), status = 0;
	ssize_t length;

	if (output < 0)
		err(1, "memfd_create");
	fcntl(output, F_SETFL, O_APPEND);
	test = fork();
	if (test < 0)
		err(1, "fork");
	if (!test)
		start_test(index, line, output);
	signal(SIGALRM, on_alarm);
	alarm(seconds);
	if (waitpid(test, &status, 0) != test)
		err(1, "waitpid");
	alarm(0);
	kill(-test, SIGKILL);

	length = pread(output, text, sizeof(text), 0);
	fcntl(open("/tmp/lock", O_WRONLY | O_CREAT, 0600), F_SETLKW, &lock);
	/* A test that ended by itself just before the alarm keeps its own status. */
	if (timed_out && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
		printf("\036%d timeout\n", index);
	else if (WIFSIGNALED(status))
		printf("\036%d signal %d\n", index, WTERMSIG(status));
	else
		printf("\036%d exit %d\n", index, WEXITSTATUS(status));
	for (ssize_t i = 0; i < length; i++)
		putchar(text[i] == '\036' ? '?' : text[i]);
	exit(0);
}

static void show(const char *path)
{
	FILE *file = fopen(path, "r");

	for (int c; file && (c = getc(file)) != EOF;)
		putchar(c);
}

int main(int argc, char **argv)
{
	static char jobs[1 << 18];
	char *rest = jobs, *line;
	unsigned short cs;
	int fd, running = 0;

	__asm__("mov %%cs, %0" : "=r"(cs));
	if (argc == 2 && !strcmp(argv[1], "--ring"))
		return cs & 3;
	while (argc == 2 && !strcmp(argv[1], "--busy")) {
		for (volatile int i = 0; i < 1000; i++)
			;
		getppid();
	}
	if (argc != 4 || (fd = open(argv[1], O_RDONLY | O_CLOEXEC)) < 0 ||
	    read(fd, jobs, sizeof(jobs) - 1) < 0)
		errx(2, "usage: runner JOBS-FILE PARALLEL SECONDS");

	for (int index = 0; (line = strsep(&rest, "\n")) && *line; index++) {
		if (running == atoi(argv[2]) && wait(NULL) > 0)
			running--;
		if (!fork())
			watch(index, line, atoi(argv[3]));
		running++;
	}
	while (wait(NULL) > 0)
		;

	printf("\036end\ntainted ");
	show("/proc/sys/kernel/tainted");
	show("/proc/ukl");
	return 0;
}
