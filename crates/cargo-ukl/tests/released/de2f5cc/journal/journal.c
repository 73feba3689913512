/*
 * journal FILE ENTRY [serve]
 *
 * Adds "ENTRY $WORD" to FILE. With `serve`, it then sends FILE to each client
 * of port 7000, until SIGTERM. It fails outside ring 0.
 */
#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

static int ring(void)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	return cs & 3;
}

static void stop(int signal)
{
	(void)signal;
	_exit(write(STDOUT_FILENO, "stopping\n", 9) != 9);
}

static void serve(int journal)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7000) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char text[4096];
	ssize_t length = pread(journal, text, sizeof(text), 0);

	signal(SIGTERM, stop);
	assert(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0);
	assert(listen(listener, 8) == 0);
	for (;;) {
		int client = accept(listener, NULL, NULL);

		ukl_tcp_send(client, text, length, MSG_NOSIGNAL);
		close(client);
	}
}

int main(int argc, char **argv)
{
	assert(ring() == 0 && argc >= 3);
	int journal = open(argv[1], O_RDWR | O_CREAT | O_APPEND, 0644);

	assert(dprintf(journal, "%s %s\n", argv[2], getenv("WORD")) > 0);
	dprintf(STDOUT_FILENO, "added an entry in ring 0\n");
	if (argc > 3)
		serve(journal);
	return 0;
}
