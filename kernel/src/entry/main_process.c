// SPDX-License-Identifier: GPL-2.0
/*
 * The main process: the one that init starts. It may be a script that changes
 * user and execs a server, so it is known by its pid, and not by its program.
 */
#define pr_fmt(fmt) "ukl: " fmt

#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/pid.h>
#include <linux/proc_fs.h>
#include <linux/sched/signal.h>

#include "entry.h"

/* It is set once. Its reference is never dropped, so no later process can match it. */
static struct pid *main_pid;

/*
 * Whether the main process is in ring 0, but has not become the application.
 * Only its own exec writes this.
 */
static bool is_launcher;

/* Whether the log has yet to say that the launcher has started the application. */
static int awaits_launch;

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
 * Whether a launcher lends its right to the current task, which is another
 * process of the user that the launcher is now. A launcher may fork, and go
 * through scripts in ring 3, on its way to the application.
 *
 * Context: Process context. Does not sleep.
 */
bool __ukl_is_of_launcher(void)
{
	struct task_struct *launcher;
	const struct cred *its;

	guard(rcu)();
	launcher = pid_task(READ_ONCE(main_pid), PIDTYPE_TGID);
	if (!launcher || !READ_ONCE(is_launcher) || same_thread_group(launcher, current))
		return false;
	if (READ_ONCE(launcher->flags) & PF_EXITING)
		return false;
	if (task_no_new_privs(current) && !task_no_new_privs(launcher))
		return false;

	its = __task_cred(launcher);
	/* Pairs with commit_creds(). These may already be the application's. */
	smp_rmb();
	if (!READ_ONCE(is_launcher))
		return false;

	return uid_eq(its->euid, its->uid) && uid_eq(current_uid(), its->uid) &&
	       uid_eq(current_euid(), its->uid);
}

/*
 * Notes that the current task now runs @file. The host side reads in the log
 * each program of the main process, and the first start of the application by a
 * launcher's user.
 *
 * Context: Process context, in exec, once the ring is decided, and while the task
 * still has the old program's credentials.
 */
void __ukl_note_exec(const struct file *file)
{
	bool is_application = __ukl_is_embedded(file) || __ukl_is_root_application(file);
	bool in_ring0 = __ukl_task(current);

	if (__ukl_is_main_process()) {
		pr_info("now running in ring %d: %pD\n", in_ring0 ? 0 : 3, file);
		WRITE_ONCE(is_launcher, in_ring0 && !is_application);
		WRITE_ONCE(awaits_launch, is_launcher);
	} else if (is_application && in_ring0 && __ukl_is_of_launcher() &&
		   xchg(&awaits_launch, 0)) {
		pr_info("now running in ring 0: %pD\n", file);
	}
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
