// SPDX-License-Identifier: GPL-2.0
/*
 * The image: the application's executables and libraries, which are linked in
 * after the end of the kernel. Boot copies them to the root file system. A task
 * enters ring 0 by running one of those copies.
 */
#define pr_fmt(fmt) "ukl: " fmt

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/fs_struct.h>
#include <linux/init_syscalls.h>
#include <linux/initrd.h>
#include <linux/magic.h>
#include <linux/memblock.h>
#include <linux/mm.h>
#include <linux/mount.h>
#include <linux/shmem_fs.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "../mode.h"
#include "entry.h"

/* The most of a file that is in memory twice. */
#define PIECE_SIZE	SZ_64K

/* The copy of each file of the image. */
static struct inode **inodes __ro_after_init;

/* The image is its list of files, then each of them in order. From here on it is not yet freed. */
static void *first_unfreed __initdata;

/*
 * Whether @file is one of the image's files, by whatever path it was opened.
 *
 * Context: Any context. Needs no lock, because the list does not change after
 * boot.
 */
bool __ukl_is_embedded(const struct file *file)
{
	for (unsigned long i = 0; inodes && i < __ukl_image.files; i++) {
		if (inodes[i] == file_inode(file))
			return true;
	}
	return false;
}

/*
 * Keeps the memory allocators away from the image until it is installed.
 *
 * Context: Early boot, from setup_arch(), before the first allocation.
 */
void __init __ukl_reserve_image(void)
{
	/* A boot loader may have moved the kernel, and the image with it. */
	__ukl_image.address += phys_base;
	if (__ukl_image.size)
		memblock_reserve(__ukl_image.address, PAGE_ALIGN(__ukl_image.size));
}

/*
 * Makes the folders above @path, and removes what the initramfs has put there.
 *
 * Context: Process context, before init starts. May sleep.
 */
static void __init make_room(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		init_mkdir(path, 0755);
		*slash = '/';
	}
	init_unlink(path);
}

/*
 * Frees the pages of the image's files that lie wholly before @end.
 *
 * Context: Process context, before init starts.
 */
static void __init free_up_to(void *end)
{
	end = PTR_ALIGN_DOWN(end, PAGE_SIZE);
	if (end > first_unfreed) {
		free_reserved_area(first_unfreed, end, -1, NULL);
		first_unfreed = end;
	}
}

/*
 * Moves the @size bytes at @content from the image to @file. Returns whether there was room.
 *
 * Context: Process context, before init starts. May sleep.
 */
static bool __init move_to_file(struct file *file, void *content, loff_t size)
{
	for (loff_t pos = 0; pos < size;) {
		ssize_t piece = min_t(loff_t, size - pos, PIECE_SIZE);

		if (kernel_write(file, content + pos, piece, &pos) != piece)
			return false;
		free_up_to(content + pos);
	}
	return true;
}

/*
 * A tmpfs root may take half of the memory that was free when it was mounted.
 * The image was no part of that, and brings its own.
 *
 * Context: Process context, before init starts, when nothing else writes to the root.
 */
static void __init enlarge_root(void)
{
	struct super_block *root = current->fs->root.mnt->mnt_sb;
	struct shmem_sb_info *limits = root->s_fs_info;

	if (root->s_magic == TMPFS_MAGIC && limits->max_blocks)
		limits->max_blocks += PFN_UP(__ukl_image.size);
}

/*
 * Moves the file @entry of @image to the root file system, or panics. Returns
 * the new file's inode, which nothing can write, rename or free.
 *
 * Context: Process context, before init starts. May sleep.
 */
static struct inode * __init install_file(const struct ukl_image_file *entry, void *image)
{
	char path[sizeof("/ukl/") + UKL_IMAGE_NAME_SIZE];
	struct inode *inode;
	struct file *file;

	snprintf(path, sizeof(path), "%s%s", entry->name[0] == '/' ? "" : "/ukl/", entry->name);
	make_room(path);
	file = filp_open(path, O_WRONLY | O_CREAT | O_EXCL | O_LARGEFILE, 0555);
	if (IS_ERR(file))
		panic("ukl: cannot create %s: %pe", path, file);

	if (!move_to_file(file, image + entry->offset, entry->size))
		panic("ukl: Out of memory for %s", path);

	inode = igrab(file_inode(file));
	__fput_sync(file);

	/* As for a running executable, but for ever. No process exists to race with this. */
	atomic_dec(&inode->i_writecount);
	inode_set_flags(inode, S_IMMUTABLE, S_IMMUTABLE);
	return inode;
}

/*
 * Installs every file of the image, and frees the image's pages.
 *
 * Context: Process context, before init starts. Sleeps until the initramfs is
 * unpacked.
 */
void __init __ukl_install_image(void)
{
	void *image = __va(__ukl_image.address);
	const struct ukl_image_file *entries = image;
	void *list_end = PTR_ALIGN(image + __ukl_image.files * sizeof(*entries), PAGE_SIZE);

	wait_for_initramfs();
	enlarge_root();
	init_mkdir("/ukl", 0555);

	inodes = kcalloc(__ukl_image.files, sizeof(*inodes), GFP_KERNEL | __GFP_NOFAIL);
	first_unfreed = list_end;
	for (unsigned long i = 0; i < __ukl_image.files; i++)
		inodes[i] = install_file(&entries[i], image);

	free_up_to(image + PAGE_ALIGN(__ukl_image.size));
	free_reserved_area(image, list_end, -1, NULL);
}
