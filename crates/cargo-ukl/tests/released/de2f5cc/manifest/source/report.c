/* Prints what ../ukl.toml has set up, as the guest sees it. */
#include <answer.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

#include "patched.h"

static const char *yes_or_no(int condition)
{
	return condition ? "yes" : "no";
}

static int ring(void)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	return cs & 3;
}

/* Adds a byte to a file on the volume, and returns how many it then has. */
static long count_boot(void)
{
	int fd = open("/data/boots", O_WRONLY | O_APPEND);

	return write(fd, "+", 1) == 1 ? lseek(fd, 0, SEEK_END) : -1;
}

static void print_file(const char *key, const char *path)
{
	FILE *file = fopen(path, "r");
	char line[256];

	while (file && fgets(line, sizeof(line), file))
		printf("%s: %s", key, line);
}

static void print_limits(void)
{
	printf("limits:");
	for (int resource = RLIMIT_CPU; resource <= RLIMIT_RTTIME; resource++) {
		struct rlimit limit;

		getrlimit(resource, &limit);
		printf(" %ld", (long)limit.rlim_cur);
	}
	printf("\n");
}

static void print_machine(void)
{
	struct sysinfo machine;

	sysinfo(&machine);
	/* The kernel keeps some for itself. */
	printf("memory from 128M to 160M: %s\n",
	       yes_or_no(machine.totalram > 128 << 20 && machine.totalram <= 160 << 20));
	printf("cpus: %ld\n", sysconf(_SC_NPROCESSORS_ONLN));
}

static void print_options(void)
{
	struct ukl_counters counters;

	for (int call = 0; call < 100; call++)
		getppid();
	ukl_get_counters(&counters, sizeof(counters));
	printf("option ret taken: %s\n", yes_or_no(counters.ret > 0));
	printf("option nss taken: %s\n", yes_or_no(counters.leaf > 90));
}

static int bound_socket(int type, int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	int fd = socket(AF_INET, type, 0);

	return bind(fd, (struct sockaddr *)&address, sizeof(address)) ? -1 : fd;
}

/* Takes one message on each published port. */
static void print_messages(void)
{
	int listener = bound_socket(SOCK_STREAM, 7000);
	int datagrams = bound_socket(SOCK_DGRAM, 7001);
	char over_tcp[5] = "";
	char over_udp[5] = "";

	listen(listener, 1);
	puts("listening");
	recv(accept(listener, NULL, NULL), over_tcp, 4, MSG_WAITALL);
	recv(datagrams, over_udp, 4, 0);
	printf("publish: %s %s\n", over_tcp, over_udp);
}

int main(int argc, char **argv)
{
	long boots = count_boot();

	/* The first boot fails, so that `restart` has something to do. */
	if (boots == 1)
		return 1;
	setlinebuf(stdout);
	print_messages();

	printf("ring: %d\n", ring());
	printf("boots: %ld\n", boots);
	printf("name: %s\n", argv[0]);
	for (int index = 1; index < argc; index++)
		printf("args: %s\n", argv[index]);
	printf("env: [%s] [%s]\n", getenv("WORD"), getenv("EMPTY"));
	printf("workdir: %s\n", getcwd(NULL, 0));
	printf("user: %d %d\n", getuid(), getgid());
	printf("dependency: %d\n", answer());
	printf("patches: %s\n", PATCHED);
	print_file("files", "/etc/reporter.conf");
	print_file("files", "/srv/files/reporter.conf");
	print_file("ca-roots", getenv("SSL_CERT_FILE"));
	print_file("startup", "/started");
	print_file("beside", "/beside");
	print_file("sysctls", "/proc/sys/net/core/somaxconn");
	print_file("sysctls", "/proc/sys/kernel/domainname");
	print_limits();
	print_machine();
	print_options();
	return 0;
}
