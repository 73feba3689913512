/*
 * An echo server that reads all its requests and then sends all their replies, as Redis does.
 *
 * A request of `!` is the last: it answers only half of that turn's, and then computes or sleeps
 * for ever, as its argument says. A second thread serves the first connection all along.
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define CONNECTIONS 32

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static void *echo(void *argument)
{
	int connection = (long)argument;
	char byte;

	while (read(connection, &byte, 1) == 1)
		CHECK(write(connection, &byte, 1) == 1);
	return NULL;
}

/* A busy spell begins once a packet comes in the middle of a turn. Only our own can be so timed. */
static void receive_own_packet(void)
{
	static struct sockaddr_in self = { .sin_family = AF_INET };
	static int fd;
	char byte;

	if (!fd) {
		self.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
		self.sin_port = htons(7001);
		fd = socket(AF_INET, SOCK_DGRAM, 0);
		CHECK(bind(fd, (void *)&self, sizeof(self)) == 0);
	}
	CHECK(sendto(fd, "", 1, 0, (void *)&self, sizeof(self)) == 1);
	CHECK(read(fd, &byte, 1) == 1);
}

/*
 * The sockets are always writable, so epoll never sleeps. Each is read whether or not it has
 * input, so the loop is in a busy spell whenever the requests come.
 */
static void read_requests(int epoll, int sockets[], char requests[])
{
	struct epoll_event events[CONNECTIONS];

	for (int unread = CONNECTIONS; unread;) {
		int count = epoll_wait(epoll, events, CONNECTIONS, -1);

		receive_own_packet();
		for (int i = 0; i < count; i++) {
			int index = events[i].data.u32;

			if (recv(sockets[index], &requests[index], 1, MSG_DONTWAIT) == 1)
				unread--;
			else
				CHECK(errno == EAGAIN);
		}
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7000) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	int epoll = epoll_create1(0);
	int sockets[CONNECTIONS];
	char requests[CONNECTIONS];
	pthread_t thread;

	CHECK(argc == 2);
	CHECK(bind(listener, (void *)&address, sizeof(address)) == 0 && listen(listener, 64) == 0);
	puts("listening");
	fflush(stdout);
	CHECK(pthread_create(&thread, NULL, echo, (void *)(long)accept(listener, NULL, NULL)) == 0);
	for (int i = 0; i < CONNECTIONS; i++) {
		struct epoll_event event = { .events = EPOLLIN | EPOLLOUT, .data.u32 = i };

		sockets[i] = accept(listener, NULL, NULL);
		CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[i], &event) == 0);
		CHECK(write(sockets[i], "+", 1) == 1);
	}

	for (bool is_last = false; !is_last;) {
		read_requests(epoll, sockets, requests);
		is_last = requests[0] == '!';
		for (int i = 0; i < (is_last ? CONNECTIONS / 2 : CONNECTIONS); i++)
			CHECK(write(sockets[i], &requests[i], 1) == 1);
	}
	for (bool sleeps = strcmp(argv[1], "sleep") == 0;;)
		if (sleeps)
			pause();
}
