// SPDX-License-Identifier: GPL-2.0
/*
 * The application's own IRET, with which .NET resumes after a fault.
 *
 * The application sees ring 3's selectors in a signal's context, and ring 0's
 * in the CPU. On Linux those are the same, so it may take CS from one and SS
 * from the other. The CPU refuses such a frame, and we return through it here.
 */
#include <linux/uaccess.h>
#include <asm/sighandling.h>

#include "entry.h"

/* The two bytes of IRETQ. */
#define IRETQ		0xcf48

/* AC means one thing in a signal's context and another in the CPU, so it stays as it is. */
#define RESTORED_FLAGS	(FIX_EFLAGS & ~X86_EFLAGS_AC)

struct iret_frame {
	u64 ip, cs, flags, sp, ss;
};

/*
 * Whether @frame has one of the ordinary selectors from each ring. In ring 0,
 * SS may also be null: an interrupt leaves it so, even for the next task.
 *
 * Context: Any context.
 */
static bool mixes_rings(const struct iret_frame *frame)
{
	u16 cs = frame->cs;
	u16 ss = frame->ss;

	if (cs == __USER_CS)
		return ss == __KERNEL_DS || !ss;
	return cs == __KERNEL_CS && ss == __USER_DS;
}

/*
 * If the general protection fault in @regs is such an IRET, does its work and
 * returns true.
 *
 * Context: Process context, from exc_general_protection(). May sleep on a page
 * fault.
 */
bool __ukl_finish_iret(struct pt_regs *regs)
{
	bool is_single_step = regs->flags & X86_EFLAGS_TF;
	struct iret_frame frame;
	u16 instruction;

	if (!__ukl_task(current))
		return false;
	if (get_user(instruction, (u16 __user *)regs->ip) || instruction != IRETQ)
		return false;
	if (copy_from_user(&frame, (void __user *)regs->sp, sizeof(frame)) || !mixes_rings(&frame))
		return false;

	regs->ip = frame.ip;
	regs->sp = frame.sp;
	regs->flags = (regs->flags & ~RESTORED_FLAGS) | (frame.flags & RESTORED_FLAGS);
	if (is_single_step)
		send_sigtrap(regs, 0, TRAP_TRACE);
	return true;
}
