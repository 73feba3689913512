// SPDX-License-Identifier: GPL-2.0
/*
 * The programs and libraries of a root on disk, which is an overlay on squashfs
 * images. The tool that makes an image marks each of them with an attribute.
 */
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/user_namespace.h>
#include <linux/xattr.h>

#include "entry.h"

/* The marks in an overlay's inode::i_flags. Linux does not use these bits. */
#define S_UKL_CODE		BIT(30)
#define S_UKL_APPLICATION	BIT(31)

/*
 * Gives an overlay's new @inode the mark of the file @lower that it stands for,
 * if that has one. A marked file is immutable.
 *
 * Context: Process context, from ovl_get_inode(), before the inode is in use. May
 * sleep.
 */
void __ukl_mark_code(struct inode *inode, struct dentry *lower)
{
	unsigned int flags = S_IMMUTABLE | S_UKL_CODE;
	char mark;

	/* Only a privileged mount can vouch for a file. */
	if (!S_ISREG(inode->i_mode) || inode->i_sb->s_user_ns != &init_user_ns ||
	    lower->d_sb->s_magic != SQUASHFS_MAGIC)
		return;
	if (__vfs_getxattr(lower, d_inode(lower), UKL_MARK_NAME, &mark, 1) != 1)
		return;

	if (mark == UKL_MARK_APPLICATION)
		flags |= S_UKL_APPLICATION;
	inode_set_flags(inode, flags, flags);
}

/*
 * Whether @inode is one of the root's programs or libraries. The overlay must never
 * copy one up, as it would an immutable file for a chown() that changes nothing.
 *
 * Context: Any context.
 */
bool __ukl_is_marked(const struct inode *inode)
{
	return inode->i_flags & S_UKL_CODE;
}

/*
 * Whether @file is the program of the root that the build took for the application.
 *
 * Context: Any context.
 */
bool __ukl_is_root_application(const struct file *file)
{
	return file_inode(file)->i_flags & S_UKL_APPLICATION;
}
