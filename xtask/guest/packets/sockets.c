/* The application's socket calls. None blocks. The first argument of most is a descriptor. */
#include <errno.h>
#include <linux/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

#include "puppet.h"

#define MAX_EVENTS 64
#define MAX_SOCKETS 4096

static unsigned char buffer[1 << 18];
static int listener;
static int epoll;

static void set_option(int fd, int level, int name, int value)
{
	MUST(setsockopt(fd, level, name, &value, sizeof(value)));
}

void start_listening(int port)
{
	struct sockaddr_in address = socket_address(INADDR_ANY, port);

	signal(SIGPIPE, SIG_IGN);
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_SOCKETS, MAX_SOCKETS }));
	/* A page fault would turn a fast path away. */
	memset(buffer, 1, sizeof(buffer));
	epoll = MUST(epoll_create1(0));
	listener = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
	MUST(bind(listener, (void *)&address, sizeof(address)));
	MUST(listen(listener, SOMAXCONN));
}

static void watch(int fd)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLPRI | EPOLLRDHUP, .data.fd = fd };

	MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

COMMAND(accept)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

	if (fd >= 0)
		watch(fd);
	answer(fd);
}

/* ADDRESS PORT SEQUENCE: begins to connect from the same port, with that first sequence number. */
COMMAND(connect)
{
	struct sockaddr_in local = socket_address(INADDR_ANY, arguments[1]);
	struct sockaddr_in remote = socket_address(arguments[0], arguments[1]);
	int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));

	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE);
	set_option(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, arguments[2]);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	MUST(bind(fd, (void *)&local, sizeof(local)));
	if (connect(fd, (void *)&remote, sizeof(remote)) && errno != EINPROGRESS)
		MUST(-1);
	watch(fd);
	answer(fd);
}

/* Answers with the count, and then with the bytes in hexadecimal. */
static void answer_received(long count)
{
	static const char digits[] = "0123456789abcdef";

	answer(count);
	putchar(' ');
	for (long i = 0; i < count; i++) {
		putchar_unlocked(digits[buffer[i] >> 4]);
		putchar_unlocked(digits[buffer[i] & 15]);
	}
}

/* FD LENGTH */
COMMAND(read)
{
	answer_received(read(arguments[0], buffer, arguments[1]));
}

/* FD LENGTH FLAGS */
COMMAND(recv)
{
	answer_received(recv(arguments[0], buffer, arguments[1], arguments[2]));
}

/* Prints a timestamp as its age, since each boot has another time of day. */
static void print_control_message(struct cmsghdr *header)
{
	struct timespec now;
	long stamp[2];

	printf(" cmsg=%d/%d/%zu", header->cmsg_level, header->cmsg_type, header->cmsg_len);
	if (header->cmsg_level != SOL_SOCKET)
		return;
	clock_gettime(CLOCK_REALTIME, &now);
	memcpy(stamp, CMSG_DATA(header), sizeof(stamp));
	if (header->cmsg_type != SO_TIMESTAMP)
		stamp[1] /= 1000;
	printf(" age_us=%ld", (now.tv_sec - stamp[0]) * 1000000 + now.tv_nsec / 1000 - stamp[1]);
}

/* FD LENGTH FLAGS: the message's flags and control data follow the bytes. */
COMMAND(recvmsg)
{
	struct cmsghdr control[32];
	struct iovec vector = { buffer, arguments[1] };
	struct msghdr message = {
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	long count = recvmsg(arguments[0], &message, arguments[2]);

	answer_received(count);
	if (count < 0)
		return;
	printf(" flags=%#x", message.msg_flags);
	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header))
		print_control_message(header);
}

/* Each byte of a stream follows from its offset. The host's stream.rs has the same rule. */
static void fill_buffer(uint32_t offset, long length)
{
	for (uint32_t i = 0; i < length; i++)
		buffer[i] = (offset + i) * 2654435761u >> 24;
}

/* FD OFFSET LENGTH */
COMMAND(write)
{
	fill_buffer(arguments[1], arguments[2]);
	answer(write(arguments[0], buffer, arguments[2]));
}

/* FD OFFSET LENGTH FLAGS */
COMMAND(send)
{
	fill_buffer(arguments[1], arguments[2]);
	answer(send(arguments[0], buffer, arguments[2], arguments[3]));
}

/* FD: what epoll and poll say of it. */
COMMAND(poll)
{
	struct pollfd polled = { arguments[0], POLLIN | POLLPRI | POLLOUT | POLLRDHUP, 0 };
	struct epoll_event events[MAX_EVENTS];
	int count = MUST(epoll_wait(epoll, events, MAX_EVENTS, 0));
	unsigned int ready = 0;

	for (int i = 0; i < count; i++)
		if (events[i].data.fd == polled.fd)
			ready = events[i].events;
	MUST(poll(&polled, 1, 0));
	printf("epoll=%u poll=%u", ready, polled.revents);
}

/* FD LEVEL NAME VALUE */
COMMAND(setsockopt)
{
	int value = arguments[3];

	answer(setsockopt(arguments[0], arguments[1], arguments[2], &value, sizeof(value)));
}

/* FD LEVEL NAME */
COMMAND(getsockopt)
{
	socklen_t size = sizeof(int);
	int value;

	answer(getsockopt(arguments[0], arguments[1], arguments[2], &value, &size) ?: value);
}

/* FD HOW */
COMMAND(shutdown)
{
	answer(shutdown(arguments[0], arguments[1]));
}

/* FD */
COMMAND(close)
{
	answer(close(arguments[0]));
}

/* FD: closes with a reset, so that nothing of the connection is left. */
COMMAND(abort)
{
	const struct linger at_once = { .l_onoff = 1 };

	MUST(setsockopt(arguments[0], SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	answer(close(arguments[0]));
}

/* ON */
COMMAND(batch)
{
	ukl_set_batching(arguments[0]);
}
