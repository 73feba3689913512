/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What every socket shortcut must still do for the layers that it skips.
 *
 * A shortcut looks its descriptor up on each call and holds the file only until
 * it returns, so close, dup2 and fork mean what they always do.
 */
#ifndef _X86_UKL_SOCKET_H
#define _X86_UKL_SOCKET_H

#include <linux/file.h>
#include <linux/security.h>
#include <net/rps.h>
#include <net/sock.h>

#include "../stack.h"

/*
 * Returns MSG_DONTWAIT if @sock's file is non-blocking, and otherwise 0.
 *
 * Context: Any context. The caller keeps the file alive.
 */
static __always_inline unsigned int __ukl_nonblock(struct socket *sock)
{
	return sock->file->f_flags & O_NONBLOCK ? MSG_DONTWAIT : 0;
}

/*
 * Does the socket layer's part of a send: sets the flags of @msg, and asks the
 * security modules. Returns 0 or a negative errno.
 *
 * Context: Process context. The caller keeps the file alive, and does not hold
 * the socket's lock.
 */
static __always_inline int __ukl_prepare_send(struct socket *sock, struct msghdr *msg,
					      unsigned int flags)
{
	msg->msg_flags = (flags & ~MSG_INTERNAL_SENDMSG_FLAGS) | __ukl_nonblock(sock);
	return security_socket_sendmsg(sock, msg, msg_data_left(msg));
}

/*
 * Does the socket layer's part of a receive: completes @flags, records this CPU
 * for receive flow steering, and asks the security modules. Returns 0 or a
 * negative errno.
 *
 * Context: Process context. The caller keeps the file alive, and does not hold
 * the socket's lock.
 */
static __always_inline int __ukl_prepare_recv(struct socket *sock, struct msghdr *msg,
					      unsigned int *flags)
{
	*flags |= __ukl_nonblock(sock);
	if (likely(!(*flags & MSG_ERRQUEUE)))
		sock_rps_record_flow(sock->sk);
	return security_socket_recvmsg(sock, msg, msg_data_left(msg), *flags);
}

#endif /* _X86_UKL_SOCKET_H */
