// SPDX-License-Identifier: GPL-2.0
/*
 * sendfile() of a small file to a plain TCP socket, straight from the page cache.
 * Linux passes the page through a pipe. Every other call takes Linux's path.
 */
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/swap.h>
#include <linux/syscalls.h>
#include <asm/syscall.h>

#include "file.h"
#include "handlers.h"
#include "tcp.h"

/*
 * Whether sendfile() may read @in, and would take its data straight from the page
 * cache. That leaves out ext4, which has a step of its own. @in may be NULL.
 *
 * Context: Process context. The caller keeps the file alive.
 */
static bool is_cached_file(struct file *in)
{
	const fmode_t needed = FMODE_READ | FMODE_PREAD | FMODE_LSEEK;

	if (!in || (in->f_mode & needed) != needed || in->f_flags & O_DIRECT ||
	    !S_ISREG(file_inode(in)->i_mode) || IS_DAX(file_inode(in)))
		return false;
	/* A file of a stacked file system has the mapping of the one beneath. */
	if (in->f_mapping->host != file_inode(in))
		return false;
	return in->f_op->splice_read == filemap_splice_read ||
	       (IS_ENABLED(CONFIG_TMPFS) && shmem_file(in) && in->f_op->splice_read);
}

/*
 * Returns the folio that holds the @count bytes at @position of @in, with a
 * reference, if they are all in one page and ready. Otherwise returns NULL.
 *
 * Context: Process context. The caller keeps the file alive.
 */
static struct folio *find_data(struct file *in, loff_t position, size_t count)
{
	struct folio *folio;

	if (position < 0 || !is_length_within(count, PAGE_SIZE - offset_in_page(position)))
		return NULL;
	folio = filemap_get_folio(in->f_mapping, position >> PAGE_SHIFT);
	if (IS_ERR(folio))
		return NULL;

	/* The size is right for a folio only once that is up to date. */
	if (folio_test_uptodate(folio) && !folio_test_readahead(folio) && !folio_test_large(folio) &&
	    !folio_test_hwpoison(folio) && position + count <= i_size_read(file_inode(in)))
		return folio;
	folio_put(folio);
	return NULL;
}

/*
 * Sends the @count bytes at @position of @in, which @folio holds, on @sock.
 * Returns the bytes sent, or a negative errno.
 *
 * Context: Process context. May sleep. The caller keeps both files alive.
 */
static long send_data(struct socket *sock, struct file *in, struct folio *folio, loff_t position,
		      size_t count)
{
	struct msghdr msg = { .msg_flags = MSG_SPLICE_PAGES | __ukl_nonblock(sock) };
	struct bio_vec data;
	long sent;

	sent = check_permission(READ, in, &position, count) ?:
	       check_permission(WRITE, sock->file, NULL, count);
	if (sent)
		return sent;

	folio_mark_accessed(folio);
	in->f_ra.prev_pos = position + count;
	bvec_set_folio(&data, folio, count, offset_in_page(position));
	iov_iter_bvec(&msg.msg_iter, ITER_SOURCE, &data, 1, count);
	sock_rps_record_flow(sock->sk);
	__ukl_count(tcp_send);
	__ukl_count(fast_files);
	sent = security_socket_sendmsg(sock, &msg, count) ?: send_on_tcp(sock->sk, &msg, count);

	file_accessed(in);
	account_io(READ, in, sent);
	account_io(WRITE, sock->file, sent);
	return sent;
}

/*
 * The bypass table's handler for sendfile().
 *
 * Context: Process context, from the gate. May sleep.
 */
long __ukl_sys_sendfile(const struct pt_regs *regs)
{
	CLASS(fd, out)(regs->di);
	CLASS(fd, in)(regs->si);
	loff_t __user *offset = (void __user *)regs->dx;
	struct socket *sock = plain_tcp(fd_file(out));
	struct folio *folio = NULL;
	loff_t position = 0;
	long sent;

	/* Linux's own path gives up at once for a signal. */
	if (sock && !(sock->file->f_flags & O_APPEND) && is_cached_file(fd_file(in)) &&
	    !signal_pending(current)) {
		position = fd_file(in)->f_pos;
		if (!offset || !get_user(position, offset))
			folio = find_data(fd_file(in), position, regs->r10);
	}
	if (!folio)
		return sys_call_table[__NR_sendfile](regs);

	sent = send_data(sock, fd_file(in), folio, position, regs->r10);
	folio_put(folio);
	if (sent > 0)
		position += sent;
	if (offset)
		return put_user(position, offset) ?: sent;
	if (sent > 0)
		fd_file(in)->f_pos = position;
	return sent;
}
