// SPDX-License-Identifier: GPL-2.0
/*
 * reboot(2) stops the machine with its disks unsynced and its pipes unread. An
 * init that catches the signals below is asked to do the stopping instead.
 */
#include <linux/pid_namespace.h>
#include <linux/reboot.h>
#include <linux/sched/signal.h>

#include "entry.h"

/*
 * The signal that stands for @reboot_command, or 0 if that does not stop the machine.
 *
 * Context: Any context.
 */
static int signal_for(unsigned int reboot_command)
{
	switch (reboot_command) {
	case LINUX_REBOOT_CMD_HALT:
	case LINUX_REBOOT_CMD_POWER_OFF:
		return UKL_SIGNAL_POWER_OFF;
	case LINUX_REBOOT_CMD_RESTART:
	case LINUX_REBOOT_CMD_RESTART2:
		return UKL_SIGNAL_RESTART;
	default:
		return 0;
	}
}

/*
 * Sends @signal to init if that has a handler for it. Returns whether it was sent.
 *
 * Context: Process context. Takes tasklist_lock, which keeps init and its
 * handlers' table from being replaced.
 */
static bool signal_init(int signal)
{
	struct task_struct *init;
	__sighandler_t handler;

	guard(read_lock)(&tasklist_lock);
	init = init_pid_ns.child_reaper;
	handler = READ_ONCE(init->sighand->action[signal - 1].sa.sa_handler);
	return handler != SIG_DFL && handler != SIG_IGN && !send_sig(signal, init, 1);
}

/*
 * Leaves @reboot_command to init, and waits to be killed. Returns 0 at once if
 * Linux is to carry the command out, and otherwise an errno that nobody will see.
 *
 * Context: Process context, from reboot(2), once the caller's right has been
 * checked. May sleep.
 */
int __ukl_ask_init(unsigned int reboot_command)
{
	int signal = signal_for(reboot_command);

	if (!signal || is_global_init(current) || !signal_init(signal))
		return 0;

	while (!fatal_signal_pending(current))
		schedule_timeout_killable(MAX_SCHEDULE_TIMEOUT);
	return -EINTR;
}
