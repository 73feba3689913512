// SPDX-License-Identifier: GPL-2.0
/*
 * Pinned memory: vmalloc pages, mapped into the application.
 *
 * They belong to a file that only the mapping refers to, so the last munmap or
 * exit frees them.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/ukl.h>
#include <linux/vmalloc.h>

/*
 * Maps all of the file's pages at once, so that using them needs no page fault.
 *
 * Context: Process context, with mmap_lock held for writing. May sleep.
 */
static int pinned_mmap(struct file *file, struct vm_area_struct *vma)
{
	return remap_vmalloc_range(vma, file->private_data, vma->vm_pgoff);
}

/*
 * Frees the memory, when the last reference to its file has gone.
 *
 * Context: Process context. May sleep.
 */
static int pinned_release(struct inode *inode, struct file *file)
{
	vfree(file->private_data);
	return 0;
}

static const struct file_operations pinned_ops = {
	.mmap		= pinned_mmap,
	.release	= pinned_release,
};

/*
 * Allocates @size bytes of zeroed kernel memory, and maps them into the
 * process. Returns their address there, or a negative errno.
 *
 * Context: Process context. May sleep. Takes and releases mmap_lock.
 */
long __ukl_map_pinned(unsigned long size)
{
	struct file *file;
	void *memory;
	long address;

	if (!size)
		return -EINVAL;
	/* Fail, where the allocator would start killing processes. */
	if (size >> PAGE_SHIFT >= si_mem_available())
		return -ENOMEM;
	memory = vmalloc_user(size);
	if (!memory)
		return -ENOMEM;

	file = anon_inode_getfile("[ukl-pinned]", &pinned_ops, memory, O_RDWR);
	if (IS_ERR(file)) {
		vfree(memory);
		return PTR_ERR(file);
	}
	address = vm_mmap(file, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, 0);
	fput(file);
	return address;
}
