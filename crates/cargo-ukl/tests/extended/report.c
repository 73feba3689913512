/*
 * Prints its ring and what it was started with. Then it prints each argument that is a path, as a
 * file. With the argument "serve", it tells each client its ring until SIGTERM, and exits with 7.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PORT 7000

static int ring(void)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	return cs & 3;
}

static void print_file(const char *path)
{
	FILE *file = fopen(path, "r");

	for (int byte; file && (byte = getc(file)) != EOF;)
		putchar(byte);
}

static void on_stop(int signal)
{
	_exit(7);
}

static int serve(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(listener, &address, sizeof(address)) || listen(listener, 8))
		return 1;
	signal(SIGTERM, on_stop);
	signal(SIGPIPE, SIG_IGN);
	puts("listening");
	for (;;) {
		int client = accept(listener, NULL, NULL);

		dprintf(client, "served from ring %d\n", ring());
		close(client);
	}
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	printf("running in ring %d as %d:%d in %s\n", ring(), getuid(), getgid(), getcwd(NULL, 0));
	for (char **variable = environ; *variable; variable++)
		printf("variable [%s]\n", *variable);
	for (int i = 1; i < argc; i++) {
		printf("argument [%s]\n", argv[i]);
		if (argv[i][0] == '/')
			print_file(argv[i]);
		if (!strcmp(argv[i], "serve"))
			return serve();
	}
	return 0;
}
