// SPDX-License-Identifier: GPL-2.0
/* What is done once at boot, so that the application can start. */
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/string.h>
#include <asm/apic.h>

#include "../mode.h"
#include "../net/calls/handlers.h"
#include "../reviewed.h"
#include "entry.h"

/*
 * Calls that never bypass. They copy, replace or dump all the registers, or
 * they change what the thread must do on leaving.
 */
static const unsigned short needs_regs[] __initconst = {
	__NR_clone, __NR_clone3, __NR_fork, __NR_vfork, __NR_execve, __NR_execveat,
	__NR_exit, __NR_exit_group, __NR_rt_sigreturn, __NR_uretprobe,
	__NR_prctl, __NR_seccomp, __NR_ptrace, __NR_iopl, __NR_ioperm,
};

/*
 * Takes the APIC timer's rate from ukl.apic_khz=. The host side knows it, and
 * measuring it would take a fifth of a second.
 *
 * Context: Early boot, on one CPU with IRQs off.
 */
static int __init set_apic_rate(char *text)
{
	unsigned int khz;
	int err = text ? kstrtouint(text, 10, &khz) : -EINVAL;

	if (!err)
		lapic_timer_period = khz * 1000ULL / HZ;
	return err;
}
early_param("ukl.apic_khz", set_apic_rate);

/*
 * Makes the bypass table: Linux's system call table, with our own handlers for
 * the calls that must not bypass and for those that have a fast path.
 *
 * Context: Boot, before any ring-0 task can read the table.
 */
static void __init fill_bypass_table(void)
{
	memcpy(__ukl_bypass_table, sys_call_table, sizeof(__ukl_bypass_table));
	for (int i = 0; i < ARRAY_SIZE(needs_regs); i++)
		__ukl_bypass_table[needs_regs[i]] = __ukl_gate_needs_regs;

	if (IS_ENABLED(CONFIG_INET) && __ukl_direct) {
		if (UKL_REVIEWED_DIRECT_FILE_CALLS) {
			__ukl_bypass_table[__NR_read] = __ukl_sys_read;
			__ukl_bypass_table[__NR_write] = __ukl_sys_write;
			__ukl_bypass_table[__NR_readv] = __ukl_sys_readv;
			__ukl_bypass_table[__NR_writev] = __ukl_sys_writev;
		}
		if (UKL_REVIEWED_DIRECT_SENDFILE)
			__ukl_bypass_table[__NR_sendfile] = __ukl_sys_sendfile;
		__ukl_bypass_table[__NR_sendto] = __ukl_sys_sendto;
		__ukl_bypass_table[__NR_recvfrom] = __ukl_sys_recvfrom;
		__ukl_bypass_table[__NR_sendmsg] = __ukl_sys_sendmsg;
		__ukl_bypass_table[__NR_recvmsg] = __ukl_sys_recvmsg;
		__ukl_bypass_table[__NR_epoll_wait] = __ukl_sys_epoll_wait;
		__ukl_bypass_table[__NR_epoll_pwait] = __ukl_sys_epoll_pwait;
		__ukl_bypass_table[__NR_epoll_pwait2] = __ukl_sys_epoll_pwait2;
	}
}

/*
 * Readies the gate and the application's files, if an application was linked in.
 *
 * Context: Process context, before init starts. May sleep.
 */
static int __init prepare_application(void)
{
	if (!__ukl_image.size)
		return 0;

	__ukl_direct = __ukl_mode() == UKL_MODE_SHORTCUT;
	fill_bypass_table();
	__ukl_install_image();
	return 0;
}
late_initcall(prepare_application);
