// SPDX-License-Identifier: GPL-2.0
/*
 * The main process: the one that init starts. It may be a script that changes
 * user and execs a server, so it is known by its pid, and not by its program.
 */
#define pr_fmt(fmt) "ukl: " fmt

#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/pid.h>
#include <linux/proc_fs.h>
#include <linux/sched/signal.h>

#include "entry.h"

/* It is set once. Its reference is never dropped, so no later process can match it. */
static struct pid *main_pid;

/*
 * Whether the current task is a thread of the main process.
 *
 * Context: Process context. Does not sleep.
 */
bool __ukl_is_main_process(void)
{
	return task_tgid(current) == READ_ONCE(main_pid);
}

/*
 * If this is the main process, logs that it now runs @file, and in which ring.
 * The host side reads that line.
 *
 * Context: Process context, in exec, once the ring is decided.
 */
void __ukl_log_main_program(const struct file *file)
{
	if (__ukl_is_main_process())
		pr_info("the main process runs in ring %d: %pD\n", __ukl_task(current) ? 0 : 3, file);
}

/*
 * Makes the writer the main process, whatever it writes, unless there has been one.
 *
 * Context: Process context. Does not sleep.
 */
static ssize_t become_main(struct file *file, const char __user *text, size_t size, loff_t *pos)
{
	struct pid *pid;

	/* The opener may have passed the descriptor on, so both need the right. */
	if (!capable(CAP_SYS_MODULE) || !file_ns_capable(file, &init_user_ns, CAP_SYS_MODULE))
		return -EPERM;

	pid = get_pid(task_tgid(current));
	if (cmpxchg(&main_pid, NULL, pid)) {
		put_pid(pid);
		return -EBUSY;
	}
	return size;
}

static const struct proc_ops main_ops = {
	.proc_write = become_main,
	.proc_lseek = noop_llseek,
};

/*
 * Makes /proc/ukl_main.
 *
 * Context: Boot, before init starts. May sleep.
 */
static int __init create_main_file(void)
{
	return proc_create("ukl_main", 0200, NULL, &main_ops) ? 0 : -ENOMEM;
}
device_initcall(create_main_file);
