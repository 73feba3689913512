// SPDX-License-Identifier: GPL-2.0
/*
 * Which files a dynamic application may map as code. It finds its libraries by
 * path, so an ordinary process could otherwise get its own code into ring 0.
 *
 * A stranger is any user but root and the current task's real user. A file is
 * foreign if a stranger could have written it, or put it where it was found.
 * docs/security.md states the rule, and what it does not stop.
 */
#define pr_fmt(fmt) "ukl: " fmt

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/fs_struct.h>
#include <linux/ipc.h>
#include <linux/major.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/mount.h>
#include <linux/namei.h>

#include "../mode.h"
#include "entry.h"

#define DEV_ZERO	MKDEV(MEM_MAJOR, 5)

/* Bits of a mode. */
#define ALL_WRITE		0002
#define GROUP_OR_ALL_WRITE	0022
#define GROUP_OR_ALL_ENTER	0011

/*
 * Whether this kernel's application is one that the guard applies to.
 *
 * Context: Any context.
 */
static bool guarded(void)
{
	return __ukl_image.options & UKL_OPTION_SEALED;
}

/*
 * Whether @user is a stranger. The effective user does not count as the task's
 * own, because a server takes on a client's for a while without trusting it.
 *
 * Context: Process context. Does not sleep.
 */
static bool is_stranger(kuid_t user)
{
	return !uid_eq(user, GLOBAL_ROOT_UID) && !uid_eq(user, current_uid());
}

/*
 * Whether the mode of @inode may let a stranger write it. Any group but root's
 * may have a stranger in it. With an ACL, the group's bits are the most that any
 * entry grants, so then not even root's group is safe.
 *
 * Context: Any context.
 */
static bool others_can_write(const struct inode *inode)
{
	bool group_is_safe = gid_eq(inode->i_gid, GLOBAL_ROOT_GID) && !IS_POSIXACL(inode);

	return inode->i_mode & (group_is_safe ? ALL_WRITE : GROUP_OR_ALL_WRITE);
}

/*
 * Whether the mode of @folder may let a stranger replace the entries of others.
 *
 * Context: Any context.
 */
static bool others_can_replace(const struct inode *folder)
{
	return others_can_write(folder) && !(folder->i_mode & S_ISVTX);
}

/*
 * Moves @path to the folder that holds it. Returns false at @root, or at the
 * top of the tree.
 *
 * Context: Process context. May sleep. The caller holds a reference to @path.
 */
static bool move_to_parent(struct path *path, const struct path *root)
{
	struct dentry *child;

	while (!path_equal(path, root) && path->dentry == path->mnt->mnt_root) {
		if (!follow_up(path))
			return false;
	}
	if (path_equal(path, root) || IS_ROOT(path->dentry))
		return false;

	child = path->dentry;
	path->dentry = dget_parent(child);
	dput(child);
	return true;
}

/*
 * Whether a stranger owns a folder above @file, or can get to the file or to one
 * of those folders, and change it.
 *
 * Context: Process context. May sleep.
 */
static bool path_is_foreign(const struct file *file)
{
	bool exposed = others_can_write(file_inode(file));
	struct path path = file->f_path;
	struct path root;

	get_fs_root(current->fs, &root);
	path_get(&path);
	while (move_to_parent(&path, &root)) {
		const struct inode *folder = d_inode(path.dentry);

		if (is_stranger(folder->i_uid)) {
			exposed = true;
			break;
		}
		/* Below a folder that only its owner can enter, modes do not matter. */
		if (!(folder->i_mode & GROUP_OR_ALL_ENTER))
			exposed = false;
		else if (others_can_replace(folder))
			exposed = true;
	}
	path_put(&path);
	path_put(&root);
	return exposed;
}

/*
 * Whether a stranger could get at @file through a second hard link, or could
 * have made the link by which it was opened. A sticky folder allows that.
 *
 * Context: Process context. May sleep.
 */
static bool hard_link_is_foreign(const struct file *file)
{
	const struct inode *inode = file_inode(file);
	struct dentry *folder;
	bool foreign;

	if (inode->i_nlink <= 1)
		return false;

	folder = dget_parent(file->f_path.dentry);
	foreign = others_can_write(inode) || others_can_write(d_inode(folder));
	dput(folder);
	return foreign;
}

/*
 * Whether @file is foreign.
 *
 * Context: Process context. May sleep.
 */
static bool is_foreign(const struct file *file)
{
	const struct inode *inode = file_inode(file);

	/* Nothing can write these. */
	if (__ukl_is_embedded(file) || __ukl_is_marked(inode))
		return false;

	/* It gives only fresh memory. */
	if (S_ISCHR(inode->i_mode) && inode->i_rdev == DEV_ZERO)
		return false;

	if (is_stranger(inode->i_uid) || is_stranger(file->f_cred->uid))
		return true;
	if (file->f_mode & UKL_FMODE_FOREIGN)
		return true;

	/* A memfd, or the like, has the mode 0777 but is in no folder. */
	if (file->f_path.mnt->mnt_flags & MNT_INTERNAL)
		return false;

	return hard_link_is_foreign(file) || path_is_foreign(file);
}

/*
 * Whether a stranger could have put the symbolic link @link in @folder. An open
 * file does not remember the links that led to it, so each is judged as it is
 * followed. That goes for any task, since descriptors outlive an exec.
 *
 * Context: Process context, from a path walk, perhaps under RCU. Does not sleep.
 */
bool __ukl_foreign_link(const struct inode *folder, const struct inode *link)
{
	return guarded() && (is_stranger(link->i_uid) || is_stranger(folder->i_uid) ||
			     others_can_replace(folder));
}

/*
 * Marks @file if a stranger can write the System V segment that it stands for.
 * The segment's owner and mode are in @segment, and not in its inode.
 *
 * Context: Process context, from do_shmat(), before anyone else can see @file.
 */
void __ukl_judge_segment(struct file *file, const struct kern_ipc_perm *segment)
{
	if (is_stranger(segment->uid) || (segment->mode & GROUP_OR_ALL_WRITE))
		file->f_mode |= UKL_FMODE_FOREIGN;
}

/*
 * Whether a ring-0 task is about to map a foreign @file as code. If it maps one
 * as data, this changes @vm_flags so that mprotect() cannot make it code.
 * @flags are those of mmap().
 *
 * Context: Process context, from do_mmap(), with mmap_lock held for writing. May
 * sleep.
 */
bool __ukl_refuses_mmap(const struct file *file, unsigned long flags, unsigned long *vm_flags)
{
	if (!guarded() || !__ukl_task(current) || !is_foreign(file))
		return false;

	/*
	 * A library with no code can still take the process over, through its
	 * relocations. glibc's loader maps every part with MAP_DENYWRITE.
	 */
	if ((*vm_flags & VM_EXEC) || (flags & MAP_DENYWRITE)) {
		pr_notice_ratelimited("%pD4 cannot be code: another user could have supplied it\n",
				      file);
		return true;
	}
	*vm_flags &= ~VM_MAYEXEC;
	return false;
}
