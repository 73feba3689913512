/* SPDX-License-Identifier: GPL-2.0 */
/* What gate.S and frame.S share. Each includes this file. */
#include <linux/linkage.h>
#include <asm/asm-offsets.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/processor-flags.h>
#include <asm/segment.h>
#include <asm/unwind_hints.h>

/* Linux's own, in arch/x86/entry, for POP_REGS */
#include "../../entry/calling.h"

/* An address in the user half has no bit set from this one up. */
#define USER_HALF_BITS	47

/*
 * Restore every register but RIP from the pt_regs at %rsp, which hold AC
 * inverted. IRQs must be off. STI turns them on only after one more
 * instruction, which must be the jump to the application.
 */
.macro RESUME_BUT_RIP
	POP_REGS
	UNWIND_HINT_IRET_REGS offset=8
	/* %rsp is now at ORIG_RAX. IRQs stay off until the stack has changed. */
	pushq	EFLAGS-ORIG_RAX(%rsp)
	andl	$~(X86_EFLAGS_IF | X86_EFLAGS_RF), (%rsp)
	xorl	$X86_EFLAGS_AC, (%rsp)
	popfq
	movq	RSP-ORIG_RAX(%rsp), %rsp
	UNWIND_HINT_END_OF_STACK
	sti
.endm
