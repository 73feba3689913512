// SPDX-License-Identifier: GPL-2.0
/* Shortcuts to TCP, past the system call, file and socket layers. */
#include "file.h"
#include "tcp.h"

/*
 * Stands in for sendto() without an address, and falls back to it unless @fd is
 * a plain TCP socket.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_send(int fd, const void *buf, unsigned long len, unsigned int flags)
{
	CLASS(looked_up_fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_sendto(fd, (void __user *)buf, len, flags, NULL, 0);
	}
	return send_buffer(sock, (void __user *)buf, len, flags);
}

/*
 * Stands in for recvfrom() without an address, and falls back to it unless @fd
 * is a plain TCP socket.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_recv(int fd, void *buf, unsigned long len, unsigned int flags)
{
	CLASS(looked_up_fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));

	if (unlikely(!sock)) {
		__ukl_count(fallback);
		return __sys_recvfrom(fd, (void __user *)buf, len, flags, NULL, NULL);
	}
	return recv_buffer(sock, (void __user *)buf, len, flags);
}
