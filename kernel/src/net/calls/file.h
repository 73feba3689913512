/* SPDX-License-Identifier: GPL-2.0 */
/* What a direct read or write must still do for the file layer that it skips. */
#ifndef _X86_UKL_FILE_H
#define _X86_UKL_FILE_H

#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/fsnotify.h>
#include <linux/nospec.h>
#include <linux/sched/xacct.h>
#include <linux/security.h>

/*
 * fdget(), with its usual cases inline: a table of descriptors that no other task
 * shares, or one in which no other is changing @fd. Unlike fdget() it may return an
 * O_PATH file, which can be neither read nor written.
 *
 * Context: Process context. The caller must fdput() the result.
 */
static __always_inline struct fd look_up_fd(unsigned int fd)
{
	struct files_struct *files = current->files;
	struct file __rcu **slot;
	struct fdtable *table;
	struct file *file;

	if (atomic_read_acquire(&files->count) == 1)
		return BORROWED_FD(files_lookup_fd_raw(files, fd));

	guard(rcu)();
	table = rcu_dereference(files->fdt);
	if (unlikely(fd >= table->max_fds))
		return EMPTY_FD;
	slot = &table->fd[array_index_nospec(fd, table->max_fds)];
	file = rcu_dereference(*slot);
	if (likely(file && atomic_long_inc_not_zero(&file->f_count))) {
		/* Until we had a reference, its memory could have become another file's. */
		if (likely(file == rcu_access_pointer(*slot) && table == rcu_access_pointer(files->fdt)))
			return CLONED_FD(file);
		fput(file);
	}
	return fdget(fd);
}

DEFINE_CLASS(looked_up_fd, struct fd, fdput(_T), look_up_fd(fd), int fd)

/*
 * Asks the security modules for permission, and for a read fanotify too, as
 * rw_verify_area() does. Returns 0 or a negative errno.
 *
 * Context: Process context. May sleep. The caller keeps the file alive.
 */
static __always_inline int check_permission(int direction, struct file *file, loff_t *pos,
					    size_t len)
{
	if (direction == WRITE)
		return security_file_permission(file, MAY_WRITE);
	return security_file_permission(file, MAY_READ) ?:
	       fsnotify_file_area_perm(file, MAY_READ, pos, len);
}

/*
 * Tells the watchers of @file about a call that returned @result, and adds it
 * to the task's I/O statistics.
 *
 * Context: Process context. May sleep. The caller keeps the file alive.
 */
static __always_inline void account_io(int direction, struct file *file, ssize_t result)
{
	if (direction == READ) {
		if (result > 0) {
			fsnotify_access(file);
			add_rchar(current, result);
		}
		inc_syscr(current);
	} else {
		if (result > 0) {
			fsnotify_modify(file);
			add_wchar(current, result);
		}
		inc_syscw(current);
	}
}

#endif /* _X86_UKL_FILE_H */
