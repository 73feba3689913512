// SPDX-License-Identifier: GPL-2.0
/*
 * Pinned memory: ordinary pages of the application, which are all mapped at once
 * and then never moved or reclaimed.
 *
 * Futexes, direct I/O and the like look at what kind of page they are given, so
 * the pages are of the two usual kinds: shared memory, and private anonymous
 * memory. Either way a file that only the mapping refers to keeps them in place,
 * until the last munmap or exit.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/slab.h>
#include <linux/ukl.h>

/* The pages of a private mapping, which its file holds. */
struct pinned_pages {
	unsigned long count;	/* of those that are pinned so far */
	struct page *pages[];
};

/*
 * Returns 0 if @size bytes can be pinned, or a negative errno. It fails where
 * the allocator would start killing processes.
 *
 * Context: Any context.
 */
static int check_size(unsigned long size)
{
	if (!size)
		return -EINVAL;
	return size >> PAGE_SHIFT >= si_mem_available() ? -ENOMEM : 0;
}

/*
 * Maps all of the shared memory @file. Returns the address, or a negative errno.
 *
 * VM_MIXEDMAP has fork copy the page tables, where a child would otherwise fault
 * them in. It also keeps NUMA balancing away.
 *
 * Context: Process context. May sleep. Takes and releases mmap_lock.
 */
static long map_shared_file(struct file *file, unsigned long size)
{
	unsigned long unused_populate;
	long address;

	if (mmap_write_lock_killable(current->mm))
		return -EINTR;
	address = do_mmap(file, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, VM_MIXEDMAP, 0,
			  &unused_populate, NULL);
	mmap_write_unlock(current->mm);
	return address;
}

/*
 * Maps @size bytes of zeroed, pinned memory, which a child shares after fork.
 * Returns their address, or a negative errno.
 *
 * Context: Process context. May sleep. Takes and releases mmap_lock.
 */
long __ukl_map_pinned(unsigned long size)
{
	int err = check_size(size);
	struct file *file;
	long address;

	if (err)
		return err;
	size = PAGE_ALIGN(size);
	file = shmem_kernel_file_setup("ukl-pinned", size, 0);
	if (IS_ERR(file))
		return PTR_ERR(file);
	/* Despite its name, this is the mark that stops both reclaim and compaction. */
	mapping_set_inaccessible(file->f_mapping);

	address = map_shared_file(file, size);
	fput(file);
	if (IS_ERR_VALUE(address))
		return address;

	if (__mm_populate(address, size, false)) {
		vm_munmap(address, size);
		return -ENOMEM;
	}
	return address;
}

/*
 * Makes a mapping of the file plain anonymous memory, as one of /dev/zero is.
 *
 * Context: Process context, with mmap_lock held for writing.
 */
static int private_mmap(struct file *file, struct vm_area_struct *vma)
{
	vma_set_anonymous(vma);
	return 0;
}

/*
 * Lets the pages go, when the last reference to their file has gone.
 *
 * Context: Process context. May sleep.
 */
static int private_release(struct inode *inode, struct file *file)
{
	struct pinned_pages *pinned = file->private_data;

	unpin_user_pages(pinned->pages, pinned->count);
	kvfree(pinned);
	return 0;
}

static const struct file_operations private_ops = {
	.mmap		= private_mmap,
	.release	= private_release,
};

/*
 * Faults in the @count pages at @address for writing, and pins them. Returns 0
 * or a negative errno. @pinned lists those that it has pinned, even on failure.
 *
 * Context: Process context. May sleep. Takes and releases mmap_lock.
 */
static int pin_pages(struct pinned_pages *pinned, unsigned long address, unsigned long count)
{
	while (pinned->count < count) {
		int wanted = min_t(unsigned long, count - pinned->count, INT_MAX);
		int done = pin_user_pages_fast(address + pinned->count * PAGE_SIZE, wanted,
					       FOLL_WRITE | FOLL_LONGTERM,
					       pinned->pages + pinned->count);

		if (done <= 0)
			return -ENOMEM;
		pinned->count += done;
	}
	return 0;
}

/*
 * Maps @size bytes of zeroed, pinned memory, of which a child gets a copy.
 * Returns their address, or a negative errno.
 *
 * fork copies a pinned page at once, and not on a later write. So neither the
 * parent nor the child faults afterwards.
 *
 * Context: Process context. May sleep. Takes and releases mmap_lock.
 */
long __ukl_map_pinned_private(unsigned long size)
{
	unsigned long count = DIV_ROUND_UP(size, PAGE_SIZE);
	int err = check_size(size);
	struct pinned_pages *pinned;
	struct file *file;
	long address;

	if (err)
		return err;
	pinned = kvzalloc(struct_size(pinned, pages, count), GFP_KERNEL_ACCOUNT);
	if (!pinned)
		return -ENOMEM;
	file = anon_inode_getfile("[ukl-pinned]", &private_ops, pinned, O_RDWR);
	if (IS_ERR(file)) {
		kvfree(pinned);
		return PTR_ERR(file);
	}

	address = vm_mmap(file, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, 0);
	if (!IS_ERR_VALUE(address) && pin_pages(pinned, address, count)) {
		vm_munmap(address, size);
		address = -ENOMEM;
	}
	fput(file);
	return address;
}
