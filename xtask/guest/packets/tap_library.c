/*
 * A library for QEMU on the host, which makes the cable pass for a tap device.
 *
 * QEMU gives virtio-net offloads only on a tap device. A real one would not do for this test: it
 * cannot be made to hold the guest's frames, or to deliver a burst all at once. So the cable stays
 * a stream socket, on which each frame follows its length, and this answers QEMU's calls on it.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* More than any packet with its headers. */
#define MAX_FRAME (1 << 17)

static int cable = -1;

static bool is_socket(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISSOCK(status.st_mode);
}

/* The cable is the socket that QEMU asks a tap device's first question. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list list;
	void *argument;

	va_start(list, request);
	argument = va_arg(list, void *);
	va_end(list);

	if (request == TUNGETIFF && is_socket(fd))
		cable = fd;
	if (fd != cable || _IOC_TYPE(request) != _IOC_TYPE(TUNGETIFF))
		return syscall(SYS_ioctl, fd, request, argument);

	if (request == TUNGETIFF)
		*(struct ifreq *)argument = (struct ifreq){ .ifr_flags = IFF_TAP | IFF_VNET_HDR };
	if (request == TUNGETVNETHDRSZ)
		*(int *)argument = sizeof(struct virtio_net_hdr);
	return 0;
}

/* The peer writes each burst in one piece, so a frame is there as soon as its length is. */
ssize_t read(int fd, void *buffer, size_t size)
{
	uint32_t length;
	ssize_t count;

	if (fd != cable)
		return syscall(SYS_read, fd, buffer, size);
	count = recv(fd, &length, sizeof(length), 0);
	if (count <= 0)
		return count;
	return recv(fd, buffer, ntohl(length) < size ? ntohl(length) : size, 0);
}

/* After EAGAIN, QEMU offers the same frame again. So one that has left in part can go on then. */
ssize_t writev(int fd, const struct iovec *buffers, int count)
{
	static struct {
		uint32_t length;
		char bytes[MAX_FRAME];
	} frame;
	static size_t sent;
	size_t length = 0;

	if (fd != cable)
		return syscall(SYS_writev, fd, buffers, count);
	for (int i = 0; i < count; i++) {
		if (buffers[i].iov_len > MAX_FRAME - length) {
			errno = EMSGSIZE;
			return -1;
		}
		memcpy(frame.bytes + length, buffers[i].iov_base, buffers[i].iov_len);
		length += buffers[i].iov_len;
	}
	frame.length = htonl(length);

	while (sent < sizeof(frame.length) + length) {
		ssize_t more = send(fd, (char *)&frame + sent, sizeof(frame.length) + length - sent, 0);

		if (more < 0)
			return -1;
		sent += more;
	}
	sent = 0;
	return length;
}
