/* The bytes of every connection. Each follows from its offset, as in the host's stream.rs. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "puppet.h"

void fill_from_stream(unsigned char *bytes, uint32_t offset, long length)
{
	for (uint32_t i = 0; i < length; i++)
		bytes[i] = (offset + i) * 2654435761u >> 24;
}

/* Each is new, since TCP may still need the pages of the last. */
int open_stream_file(uint32_t offset, long size)
{
	int file = MUST(open("/", O_TMPFILE | O_RDWR, 0600));
	unsigned char page[4096];

	for (long done = 0; done < size; done += sizeof(page)) {
		fill_from_stream(page, offset + done, sizeof(page));
		MUST(write(file, page, sizeof(page)));
	}
	MUST(ftruncate(file, size));
	return file;
}

void print_bytes(const unsigned char *bytes, long count)
{
	static const char digits[] = "0123456789abcdef";

	for (long i = 0; i < count; i++) {
		putchar_unlocked(digits[bytes[i] >> 4]);
		putchar_unlocked(digits[bytes[i] & 15]);
	}
}
