/*
 * The calls that take several buffers. None blocks.
 *
 * Each command has the arguments FD OFFSET FLAGS COUNT, and then a LENGTH and a PLACE for each of
 * COUNT buffers. The buffers begin with the stream's bytes from OFFSET on.
 */
#include <error.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "puppet.h"

#define MAX_BUFFERS ((MAX_ARGUMENTS - 4) / 2)

/* sendmmsg and recvmmsg get this many buffers in each message, or what is left. */
#define BUFFERS_PER_MESSAGE 2

/* This many bytes of GAP_BYTE follow each resident buffer. It is odd, to misalign the next. */
#define GAP 67
#define GAP_BYTE 0xa5

/* Where the kernel's own text begins. */
#define KERNEL_ADDRESS 0xffffffff81000000

/* Where a buffer is. The host's words/vectors.rs has the same list. */
enum place { RESIDENT, UNTOUCHED, FORBIDDEN, IN_KERNEL };

struct vector {
	int count;
	struct iovec buffers[MAX_BUFFERS];
	enum place places[MAX_BUFFERS];
	int message_count;
	struct mmsghdr messages[MAX_BUFFERS];
};

static unsigned char memory[1 << 17];

/* Its pages are not mapped until they are used, so that the call has a page fault. */
static void *map_stream(uint32_t offset, long length, int protection)
{
	int file = open_stream_file(offset, length);
	void *mapping = mmap(NULL, length, protection, MAP_SHARED, file, 0);

	MUST(mapping == MAP_FAILED ? -1 : 0);
	close(file);
	return mapping;
}

static void group_in_messages(struct vector *vector)
{
	for (int first = 0; first < vector->count; first += BUFFERS_PER_MESSAGE) {
		struct msghdr *message = &vector->messages[vector->message_count++].msg_hdr;

		message->msg_iov = &vector->buffers[first];
		message->msg_iovlen = MIN(BUFFERS_PER_MESSAGE, vector->count - first);
	}
}

static void make_vector(struct vector *vector, const long *arguments)
{
	unsigned char *next = memory;
	uint32_t offset = arguments[1];

	*vector = (struct vector){ .count = arguments[3] };
	for (int i = 0; i < vector->count; i++) {
		long length = arguments[4 + 2 * i];
		enum place place = arguments[5 + 2 * i];
		void *base = next;

		switch (place) {
		case RESIDENT:
			fill_from_stream(next, offset, length);
			memset(next + length, GAP_BYTE, GAP);
			next += length + GAP;
			break;
		case UNTOUCHED:
			base = map_stream(offset, length, PROT_READ | PROT_WRITE);
			break;
		case FORBIDDEN:
			base = map_stream(offset, length, PROT_NONE);
			break;
		case IN_KERNEL:
			base = (void *)KERNEL_ADDRESS;
			break;
		}
		vector->buffers[i] = (struct iovec){ base, length };
		vector->places[i] = place;
		offset += length;
	}
	group_in_messages(vector);
}

static void check_gap(const struct iovec *buffer)
{
	const unsigned char *gap = (unsigned char *)buffer->iov_base + buffer->iov_len;

	for (int i = 0; i < GAP; i++)
		if (gap[i] != GAP_BYTE)
			error(EXIT_FAILURE, 0, "a call has written past the end of a buffer");
}

static void drop_vector(const struct vector *vector)
{
	for (int i = 0; i < vector->count; i++) {
		const struct iovec *buffer = &vector->buffers[i];

		if (vector->places[i] == RESIDENT)
			check_gap(buffer);
		else if (vector->places[i] != IN_KERNEL)
			MUST(munmap(buffer->iov_base, buffer->iov_len));
	}
}

/* Prints the first COUNT bytes of the buffers. */
static void print_buffers(const struct iovec *buffer, long count)
{
	for (; count > 0; buffer++) {
		print_bytes(buffer->iov_base, MIN(count, (long)buffer->iov_len));
		count -= buffer->iov_len;
	}
}

/* Answers with the bytes in all of the COUNT messages, or with the error. */
static void answer_total(const struct vector *vector, int count)
{
	long total = count < 0 ? -1 : 0;

	for (int i = 0; i < count; i++)
		total += vector->messages[i].msg_len;
	answer(total);
}

static void print_message_lengths(const struct vector *vector, int count)
{
	for (int i = 0; i < count; i++)
		printf("%s%u", i ? "," : " messages=", vector->messages[i].msg_len);
}

COMMAND(writev)
{
	struct vector vector;

	make_vector(&vector, arguments);
	answer(writev(arguments[0], vector.buffers, vector.count));
	drop_vector(&vector);
}

COMMAND(sendmsg)
{
	struct vector vector;
	struct msghdr message = { .msg_iov = vector.buffers, .msg_iovlen = arguments[3] };

	make_vector(&vector, arguments);
	answer(sendmsg(arguments[0], &message, arguments[2]));
	drop_vector(&vector);
}

COMMAND(sendmmsg)
{
	struct vector vector;
	int count;

	make_vector(&vector, arguments);
	count = sendmmsg(arguments[0], vector.messages, vector.message_count, arguments[2]);
	answer_total(&vector, count);
	print_message_lengths(&vector, count);
	drop_vector(&vector);
}

/* As the others that read, it answers with the count, and then with the bytes in hexadecimal. */
COMMAND(readv)
{
	struct vector vector;
	long count;

	make_vector(&vector, arguments);
	count = readv(arguments[0], vector.buffers, vector.count);
	answer(count);
	putchar(' ');
	print_buffers(vector.buffers, count);
	drop_vector(&vector);
}

/* The message's flags, the length of its address and its control data follow the bytes. */
COMMAND(recvmsg)
{
	struct sockaddr_storage sender;
	struct cmsghdr control[32];
	struct vector vector;
	struct msghdr message = {
		.msg_name = &sender,
		.msg_namelen = sizeof(sender),
		.msg_iov = vector.buffers,
		.msg_iovlen = arguments[3],
		.msg_control = control,
		.msg_controllen = sizeof(control),
		.msg_flags = -1,
	};
	long count;

	make_vector(&vector, arguments);
	count = recvmsg(arguments[0], &message, arguments[2]);
	answer(count);
	putchar(' ');
	print_buffers(vector.buffers, count);
	if (count >= 0) {
		printf(" flags=%#x namelen=%u", message.msg_flags, message.msg_namelen);
		print_control_messages(&message);
	}
	drop_vector(&vector);
}

COMMAND(recvmmsg)
{
	struct vector vector;
	int count;

	make_vector(&vector, arguments);
	count = recvmmsg(arguments[0], vector.messages, vector.message_count, arguments[2], NULL);
	answer_total(&vector, count);
	putchar(' ');
	for (int i = 0; i < count; i++)
		print_buffers(vector.messages[i].msg_hdr.msg_iov, vector.messages[i].msg_len);
	print_message_lengths(&vector, count);
	drop_vector(&vector);
}
