// SPDX-License-Identifier: GPL-2.0
/*
 * read, write, sendto and recvfrom in shortcut mode, so that a program gains
 * without a change. A socket goes straight to TCP, and a pipe or a device to
 * its own operation. Files, and every call that would fail, take Linux's path.
 */
#include <linux/syscalls.h>

#include "file.h"
#include "handlers.h"
#include "tcp.h"

/*
 * Whether the fast path can take this call. The checks of vfs_read() or
 * vfs_write() must pass, the position must be 0 and need no lock, and no file
 * system freeze may apply. @file may be NULL.
 *
 * Context: Process context. The caller keeps the file alive.
 */
static __always_inline bool is_plain_io(int direction, struct file *file, void __user *buf,
					size_t len)
{
	const fmode_t needed = direction == READ ? FMODE_READ | FMODE_CAN_READ :
						   FMODE_WRITE | FMODE_CAN_WRITE;

	return file && (file->f_mode & (needed | FMODE_ATOMIC_POS)) == needed &&
	       !S_ISREG(file_inode(file)->i_mode) && is_length_within(len, MAX_RW_COUNT) &&
	       access_ok(buf, len) && !file->f_pos;
}

/*
 * Reads or writes a file that has only the iterator operations, as sockets and
 * pipes do. It is out of line, so that the other files do not pay for its frame.
 *
 * Context: Process context. May sleep. The caller keeps the file alive.
 */
static noinline ssize_t through_iterator(int direction, struct file *file, void __user *buf,
					 size_t len, loff_t *pos)
{
	struct iov_iter iter;
	struct kiocb call;
	ssize_t ret;

	init_sync_kiocb(&call, file);
	iov_iter_ubuf(&iter, direction == READ ? ITER_DEST : ITER_SOURCE, buf, len);
	ret = (direction == READ ? file->f_op->read_iter : file->f_op->write_iter)(&call, &iter);
	if (pos && (direction == READ || ret > 0))
		*pos = call.ki_pos;
	return ret;
}

/*
 * Calls the operation of @file that vfs_read() or vfs_write() would choose. A
 * plain TCP socket skips even that.
 *
 * Context: Process context. May sleep. The caller keeps the file alive.
 */
static __always_inline ssize_t call_file(int direction, struct file *file, void __user *buf,
					 size_t len, loff_t *pos)
{
	struct socket *sock;

	if (direction == READ && file->f_op->read)
		return file->f_op->read(file, buf, len, pos);
	if (direction == WRITE && file->f_op->write)
		return file->f_op->write(file, buf, len, pos);

	sock = plain_tcp(file);
	if (sock)
		return direction == READ ? read_tcp(sock, buf, len, 0) : write_tcp(sock, buf, len, 0);
	return through_iterator(direction, file, buf, len, pos);
}

/*
 * All of read() or write(), with the arguments in @regs. @direction is the
 * constant READ or WRITE, so each caller is compiled with only its own half.
 *
 * Context: Process context. May sleep.
 */
static __always_inline long read_or_write(int direction, const struct pt_regs *regs)
{
	void __user *buf = (void __user *)regs->si;
	struct fd f = look_up_fd(regs->di);
	struct file *file = fd_file(f);
	loff_t offset = 0, *pos;
	size_t len = regs->dx;
	ssize_t ret;

	if (unlikely(!is_plain_io(direction, file, buf, len))) {
		fdput(f);
		return direction == READ ? ksys_read(regs->di, buf, len) :
					   ksys_write(regs->di, buf, len);
	}
	pos = file->f_mode & FMODE_STREAM ? NULL : &offset;
	ret = check_permission(direction, file, pos, len) ?:
	      call_file(direction, file, buf, len, pos);
	if (unlikely(offset) && ret >= 0)
		file->f_pos = offset;
	account_io(direction, file, ret);
	fdput(f);
	return ret;
}

/*
 * The bypass table's handler for read().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_read(const struct pt_regs *regs)
{
	return read_or_write(READ, regs);
}

/*
 * The bypass table's handler for write().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_write(const struct pt_regs *regs)
{
	return read_or_write(WRITE, regs);
}

/*
 * The bypass table's handler for sendto(). A call on a plain TCP socket, with
 * no address, goes straight to TCP.
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_sendto(const struct pt_regs *regs)
{
	void __user *buf = (void __user *)regs->si, *to = (void __user *)regs->r8;

	if (!to) {
		CLASS(looked_up_fd, f)(regs->di);
		struct socket *sock = plain_tcp(fd_file(f));

		if (sock)
			return send_buffer(sock, buf, regs->dx, regs->r10);
	}
	return __sys_sendto(regs->di, buf, regs->dx, regs->r10, to, regs->r9);
}

/*
 * The bypass table's handler for recvfrom(). A call on a plain TCP socket that
 * asks for no address goes straight to TCP.
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_recvfrom(const struct pt_regs *regs)
{
	void __user *buf = (void __user *)regs->si, *from = (void __user *)regs->r8;

	if (!from) {
		CLASS(looked_up_fd, f)(regs->di);
		struct socket *sock = plain_tcp(fd_file(f));

		if (sock)
			return recv_buffer(sock, buf, regs->dx, regs->r10);
	}
	return __sys_recvfrom(regs->di, buf, regs->dx, regs->r10, from, (int __user *)regs->r9);
}
