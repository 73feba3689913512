/* What epoll says of the connections, and one turn of a server's event loop. */
#include <err.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "puppet.h"

#define MAX_EVENTS 128
#define MAX_MESSAGE 2048

/* As long as a server's next timer might be. The guest's time stands still, so it never ends. */
#define TIMEOUT_MILLISECONDS 100

/* The turns for which a busy loop keeps its CPU. */
#define BUSY_TURNS 2000

/* The order of a turn's calls. The host's words/event_loop.rs has the same list. */
enum order { READS_FIRST, EACH_IN_TURN };

/* What a turn does with one socket. */
struct work {
	long read;
	long written;
	unsigned char request[MAX_MESSAGE];
	unsigned char reply[MAX_MESSAGE];
};

/* The reply that each descriptor gets to its next request. */
static struct {
	uint32_t offset;
	long length;
} replies[MAX_SOCKETS];

static struct epoll_event events[MAX_EVENTS];
/* For each of the events. */
static struct work works[MAX_EVENTS];
static int epoll;

void open_epoll(void)
{
	epoll = MUST(epoll_create1(0));
	/* A page fault would turn a fast path away. */
	for (int i = 0; i < MAX_EVENTS; i++) {
		fill_from_stream(works[i].request, 0, MAX_MESSAGE);
		fill_from_stream(works[i].reply, 0, MAX_MESSAGE);
	}
}

void watch(int fd)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLPRI | EPOLLRDHUP, .data.fd = fd };

	MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

/* FD EVENTS */
COMMAND(watch_for)
{
	struct epoll_event event = { .events = arguments[1], .data.fd = arguments[0] };

	MUST(epoll_ctl(epoll, EPOLL_CTL_MOD, arguments[0], &event));
}

/* FD: what epoll and poll say of it. */
COMMAND(poll)
{
	struct pollfd polled = { arguments[0], POLLIN | POLLPRI | POLLOUT | POLLRDHUP, 0 };
	int count = MUST(epoll_wait(epoll, events, MAX_EVENTS, 0));
	unsigned int ready = 0;

	for (int i = 0; i < count; i++)
		if (events[i].data.fd == polled.fd)
			ready = events[i].events;
	MUST(poll(&polled, 1, 0));
	printf("epoll=%u poll=%u", ready, polled.revents);
}

/* FD OFFSET LENGTH: sets its replies. With a LENGTH of 0, it gets none. */
COMMAND(prepare)
{
	replies[arguments[0]].offset = arguments[1];
	replies[arguments[0]].length = arguments[2];
}

/*
 * A busy spell begins once a packet comes in the middle of a turn, and only our own can be so timed.
 * It is of no protocol, so no counter that the modes must agree on sees it.
 */
static void receive_own_packet(void)
{
	static struct sockaddr_ll self = { .sll_family = AF_PACKET, .sll_halen = ETH_ALEN };
	static int fd;

	if (!fd) {
		self.sll_protocol = htons(ETH_P_802_EX1);
		self.sll_ifindex = if_nametoindex("lo");
		fd = MUST(socket(AF_PACKET, SOCK_DGRAM, 0));
	}
	MUST(sendto(fd, "", 1, 0, (void *)&self, sizeof(self)));
}

static void read_request(const struct epoll_event *event, struct work *work)
{
	work->read = 0;
	if (event->events & EPOLLIN)
		work->read = MUST(read(event->data.fd, work->request, sizeof(work->request)));
}

static void write_reply(const struct epoll_event *event, struct work *work)
{
	int fd = event->data.fd;

	work->written = 0;
	if (!work->read || !replies[fd].length)
		return;
	fill_from_stream(work->reply, replies[fd].offset, replies[fd].length);
	work->written = MUST(write(fd, work->reply, replies[fd].length));
	replies[fd].offset += work->written;
}

/*
 * ORDER: waits for events, serves them, and asks for events again. Answers with a word
 * FD:EVENTS:WRITTEN:REQUEST for each of the first, and then FD:EVENTS for each of the second.
 */
COMMAND(serve)
{
	static int turns;
	struct epoll_event later[MAX_EVENTS];
	enum order order = arguments[0];
	int count = MUST(epoll_wait(epoll, events, MAX_EVENTS, TIMEOUT_MILLISECONDS));
	int later_count;

	/* In every third turn, only a burst of replies can begin a spell. */
	if (turns++ % 3)
		receive_own_packet();
	for (int i = 0; i < count; i++) {
		read_request(&events[i], &works[i]);
		if (order == EACH_IN_TURN)
			write_reply(&events[i], &works[i]);
	}
	if (order == READS_FIRST)
		for (int i = 0; i < count; i++)
			write_reply(&events[i], &works[i]);
	later_count = MUST(epoll_wait(epoll, later, MAX_EVENTS, 0));

	for (int i = 0; i < count; i++) {
		printf("%d:%u:%ld:", events[i].data.fd, events[i].events, works[i].written);
		print_bytes(works[i].request, works[i].read);
		putchar(' ');
	}
	for (int i = 0; i < later_count; i++)
		printf("%d:%u ", later[i].data.fd, later[i].events);
}

static int count_readable(void)
{
	int count = MUST(epoll_wait(epoll, events, MAX_EVENTS, TIMEOUT_MILLISECONDS));
	int readable = 0;

	for (int i = 0; i < count; i++)
		if (events[i].events & EPOLLIN)
			readable++;
	return readable;
}

/* COUNT: calls epoll_wait until that many sockets are readable. They must be level-triggered. */
COMMAND(await_readable)
{
	while (count_readable() < arguments[0])
		give_way();
}

/*
 * COUNT FD: as await_readable, for a loop with a backlog. It reads FD, which has no input, and
 * gives way only now and then, so the frames come while it polls the device itself.
 */
COMMAND(await_readable_busily)
{
	char byte;

	for (int turn = 0; count_readable() < arguments[0]; turn++) {
		if (turn % BUSY_TURNS == 0) {
			give_way();
			receive_own_packet();
		}
		if (read(arguments[1], &byte, 1) >= 0)
			errx(1, "a socket that should be quiet has input");
	}
}
