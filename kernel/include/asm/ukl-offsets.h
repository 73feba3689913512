/* SPDX-License-Identifier: GPL-2.0 */
/* Constants for the assembly code. Only asm-offsets.c includes this. */
#ifdef CONFIG_UKL

#include <linux/cred.h>
#include <linux/entry-common.h>
#include <asm/ukl-entry.h>
#include <uapi/linux/ukl.h>

/*
 * Lists the offsets and constants that Kbuild writes to asm-offsets.h.
 *
 * Context: Never runs. The build reads the compiler's output for it.
 */
static void __used ukl_offsets(void)
{
	OFFSET(UKL_TSS_ist, tss_struct, x86_tss.ist[UKL_IST_INDEX]);
	OFFSET(UKL_TASK_flags, task_struct, thread_info.flags);
	OFFSET(UKL_TASK_syscall_work, task_struct, thread_info.syscall_work);
	OFFSET(UKL_COUNTER_bypass, ukl_counters, bypass);
	OFFSET(UKL_COUNTER_leaf, ukl_counters, leaf);
	OFFSET(UKL_COUNTER_ret, ukl_counters, ret);
	OFFSET(UKL_IMAGE_options, ukl_image, options);
	OFFSET(UKL_TASK_pid, task_struct, pid);
	OFFSET(UKL_TASK_tgid, task_struct, tgid);
	OFFSET(UKL_TASK_parent, task_struct, real_parent);
	OFFSET(UKL_TASK_cred, task_struct, cred);
	OFFSET(UKL_CRED_uid, cred, uid);
	OFFSET(UKL_CRED_euid, cred, euid);
	OFFSET(UKL_CRED_gid, cred, gid);
	OFFSET(UKL_CRED_egid, cred, egid);
	DEFINE(UKL_CALL_NUMBER, UKL_NR_CALL);
	DEFINE(UKL_RET_BIT, UKL_OPTION_RET);
	DEFINE(UKL_EXIT_WORK,
	       EXIT_TO_USER_MODE_WORK | _TIF_NEED_FPU_LOAD | _TIF_USER_RETURN_NOTIFY);
}

#endif
