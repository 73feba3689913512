/* The application's socket calls. None blocks. The first argument of most is a descriptor. */
#include <errno.h>
#include <linux/tcp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

#include "puppet.h"

/* Where a file is left when sendfile has an offset of its own. */
#define UNUSED_POSITION 7

static unsigned char buffer[1 << 18];
static int listener;

static void set_option(int fd, int level, int name, int value)
{
	MUST(setsockopt(fd, level, name, &value, sizeof(value)));
}

void start_listening(int port)
{
	union socket_address address = any_address(port);

	signal(SIGPIPE, SIG_IGN);
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_SOCKETS, MAX_SOCKETS }));
	/* A page fault would turn a fast path away. */
	memset(buffer, 1, sizeof(buffer));
	listener = MUST(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
	MUST(bind(listener, &address.any, sizeof(address)));
	MUST(listen(listener, SOMAXCONN));
}

COMMAND(accept)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

	if (fd >= 0)
		watch(fd);
	answer(fd);
}

/* HOST PORT SEQUENCE: begins to connect from the same port, with that first sequence number. */
COMMAND(connect)
{
	union socket_address local = any_address(arguments[1]);
	union socket_address remote = host_address(arguments[0], arguments[1]);
	int fd = MUST(socket(local.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0));

	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE);
	set_option(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, arguments[2]);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	MUST(bind(fd, &local.any, sizeof(local)));
	if (connect(fd, &remote.any, sizeof(remote)) && errno != EINPROGRESS)
		MUST(-1);
	watch(fd);
	answer(fd);
}

/* Answers with the count, and then with the bytes in hexadecimal. */
static void answer_received(long count)
{
	answer(count);
	putchar(' ');
	print_bytes(buffer, count);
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

	printf(" cmsg=%d/%d/", header->cmsg_level, header->cmsg_type);
	if (header->cmsg_level != SOL_SOCKET) {
		print_bytes(CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
		return;
	}
	printf("%zu", header->cmsg_len);
	clock_gettime(CLOCK_REALTIME, &now);
	memcpy(stamp, CMSG_DATA(header), sizeof(stamp));
	if (header->cmsg_type != SO_TIMESTAMP)
		stamp[1] /= 1000;
	printf(" age_us=%ld", (now.tv_sec - stamp[0]) * 1000000 + now.tv_nsec / 1000 - stamp[1]);
}

void print_control_messages(struct msghdr *message)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header))
		print_control_message(header);
}

/* FD OFFSET LENGTH */
COMMAND(write)
{
	fill_from_stream(buffer, arguments[1], arguments[2]);
	answer(write(arguments[0], buffer, arguments[2]));
}

/* FD OFFSET LENGTH FLAGS */
COMMAND(send)
{
	fill_from_stream(buffer, arguments[1], arguments[2]);
	answer(send(arguments[0], buffer, arguments[2], arguments[3]));
}

/*
 * FD OFFSET SIZE START LENGTH HAS_POINTER: sends from a file of SIZE bytes, whose byte at START is
 * the stream's at OFFSET. START goes in sendfile's pointer, or else in the file's position.
 */
COMMAND(sendfile)
{
	off_t start = arguments[3];
	off_t *pointer = arguments[5] ? &start : NULL;
	int file = open_stream_file(arguments[1] - start, arguments[2]);

	MUST(lseek(file, pointer ? UNUSED_POSITION : start, SEEK_SET));
	answer(sendfile(arguments[0], file, pointer, arguments[4]));
	printf(" offset=%ld position=%ld", start, MUST(lseek(file, 0, SEEK_CUR)));
	close(file);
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

/* FD NAME: sets that IPv6 option to an extension header which holds only padding. */
COMMAND(add_extension)
{
	const unsigned char header[8] = { 0 };

	answer(setsockopt(arguments[0], IPPROTO_IPV6, arguments[1], header, sizeof(header)));
}

/* FD: the control messages that tell of the IPv6 headers of its last segments. */
COMMAND(packet_options)
{
	struct cmsghdr control[32];
	struct msghdr message = { .msg_control = control };
	socklen_t size = sizeof(control);

	answer(MUST(getsockopt(arguments[0], IPPROTO_IPV6, IPV6_2292PKTOPTIONS, control, &size)));
	message.msg_controllen = size;
	print_control_messages(&message);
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
