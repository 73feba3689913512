// SPDX-License-Identifier: GPL-2.0
/*
 * readv, writev, recvmsg and sendmsg on a plain TCP socket, past the file and
 * socket layers. Every other call takes Linux's path.
 */
#include <linux/syscalls.h>
#include <asm/syscall.h>

#include "file.h"
#include "handlers.h"
#include "tcp.h"

/*
 * Does all of readv() or writev() for @sock, as the constant @direction says.
 *
 * Context: Process context. May sleep. The caller keeps the file alive. Takes
 * and releases the socket's lock.
 */
static __always_inline long pass_vector(int direction, struct socket *sock,
					const struct iovec __user *vector, unsigned long count)
{
	struct iovec stack[UIO_FASTIOV], *iov = stack;
	struct msghdr msg = {};
	long result;

	result = import_iovec(direction == READ ? ITER_DEST : ITER_SOURCE, vector, count, UIO_FASTIOV,
			      &iov, &msg.msg_iter);
	if (result > 0)
		result = check_permission(direction, sock->file, NULL, result) ?:
			 (direction == READ ? recv_direct : send_direct)(sock, &msg, 0);
	kfree(iov);

	/* Unlike read(), readv() tells the file's watchers even of no bytes. */
	if (direction == READ && !result)
		fsnotify_access(sock->file);
	account_io(direction, sock->file, result);
	return result;
}

/*
 * All of readv() or writev(), with the arguments in @regs. @linux_handler makes
 * the call for any other file.
 *
 * Context: Process context. May sleep.
 */
static __always_inline long read_or_write_vector(int direction, const struct pt_regs *regs,
						 sys_call_ptr_t linux_handler)
{
	struct fd f = look_up_fd(regs->di);
	struct socket *sock = plain_tcp(fd_file(f));
	long result;

	if (!sock) {
		fdput(f);
		return linux_handler(regs);
	}
	result = pass_vector(direction, sock, (void __user *)regs->si, regs->dx);
	fdput(f);
	return result;
}

/*
 * The bypass table's handler for readv().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_readv(const struct pt_regs *regs)
{
	return read_or_write_vector(READ, regs, sys_call_table[__NR_readv]);
}

/*
 * The bypass table's handler for writev().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_writev(const struct pt_regs *regs)
{
	return read_or_write_vector(WRITE, regs, sys_call_table[__NR_writev]);
}

/*
 * Copies the application's struct msghdr at @from. Returns whether that worked,
 * and the message has no address, no control data and not too many buffers.
 *
 * Context: Process context. May sleep on a page fault.
 */
static bool get_plain_message(struct user_msghdr *to, const struct user_msghdr __user *from)
{
	return !copy_from_user(to, from, sizeof(*to)) &&
	       !to->msg_name && !to->msg_controllen && to->msg_iovlen <= UIO_MAXIOV;
}

/*
 * Does all of sendmsg() or recvmsg(), as the constant @direction says, if both
 * the socket and the message are plain. Returns whether it has, and stores the
 * result in @result.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
static __always_inline bool pass_message(int direction, int fd, struct user_msghdr __user *message,
					 unsigned int flags, long *result)
{
	CLASS(fd, f)(fd);
	struct socket *sock = plain_tcp(fd_file(f));
	struct msghdr msg = { .msg_flags = flags & MSG_CMSG_CLOEXEC };
	struct iovec stack[UIO_FASTIOV], *iov = stack;
	struct user_msghdr user;

	if (unlikely(!sock || !get_plain_message(&user, message)))
		return false;

	*result = import_iovec(direction == READ ? ITER_DEST : ITER_SOURCE, user.msg_iov,
			       user.msg_iovlen, UIO_FASTIOV, &iov, &msg.msg_iter);
	if (*result >= 0)
		*result = (direction == READ ? recv_direct : send_direct)(sock, &msg, flags);
	kfree(iov);
	if (direction == READ && *result >= 0 && put_user(msg.msg_flags, &message->msg_flags))
		*result = -EFAULT;
	return true;
}

/*
 * Stands in for sendmsg(), and falls back to it unless both the socket and the
 * message are plain.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_sendmsg(int fd, const void *message, unsigned int flags)
{
	long result;

	if (pass_message(WRITE, fd, (void __user *)message, flags, &result))
		return result;
	__ukl_count(fallback);
	return __sys_sendmsg(fd, (void __user *)message, flags, true);
}

/*
 * Stands in for recvmsg(), and falls back to it unless both the socket and the
 * message are plain.
 *
 * Context: Process context. May sleep. Takes and releases the socket's lock.
 */
long __ukl_tcp_recvmsg(int fd, void *message, unsigned int flags)
{
	long result;

	if (pass_message(READ, fd, (void __user *)message, flags, &result))
		return result;
	__ukl_count(fallback);
	return __sys_recvmsg(fd, (void __user *)message, flags, true);
}

/*
 * The bypass table's handler for sendmsg().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_sendmsg(const struct pt_regs *regs)
{
	long result;

	if (pass_message(WRITE, regs->di, (void __user *)regs->si, regs->dx, &result))
		return result;
	return sys_call_table[__NR_sendmsg](regs);
}

/*
 * The bypass table's handler for recvmsg().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_recvmsg(const struct pt_regs *regs)
{
	long result;

	if (pass_message(READ, regs->di, (void __user *)regs->si, regs->dx, &result))
		return result;
	return sys_call_table[__NR_recvmsg](regs);
}
