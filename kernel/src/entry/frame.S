/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Going back to the application from a saved frame, and copying a frame.
 *
 * A frame is a struct pt_regs. The application's frames say that they are from
 * ring 3, so that Linux treats it as a user process. Linux's own exit would
 * believe that, so hooks.S sends a ring-0 task here.
 */
#include "macros.S"

.section .entry.text, "ax"

/*
 * sigreturn and ptrace can put anything in a frame. Go to \other unless
 * pt_regs are a plain 64-bit user frame. Changes %rax.
 */
.macro REQUIRE_PLAIN_FRAME other:req
	cmpw	$__USER_CS, CS(%rsp)
	jne	\other
	cmpw	$__USER_DS, SS(%rsp)
	jne	\other
	movq	RIP(%rsp), %rax
	orq	RSP(%rsp), %rax
	shrq	$USER_HALF_BITS, %rax
	jnz	\other
.endm

/*
 * Return from an interrupt or a fault, without IRET if the ret option is on.
 *
 * In:	pt_regs at %rsp, IRQs off
 *
 * Only IRET can set TF (single step) and RF (pass a breakpoint) in step with
 * the jump, so a task that is being debugged still returns by IRET. The
 * application's stack is never written.
 *
 * Context: The task's kernel stack, with IRQs off and all exit work done.
 */
SYM_CODE_START(__ukl_interrupt_return)
	UNWIND_HINT_REGS
	testb	$UKL_RET_BIT, __ukl_image + UKL_IMAGE_options(%rip)
	jz	__ukl_iret
	testl	$X86_EFLAGS_TF, EFLAGS(%rsp)
	jnz	__ukl_iret
	cmpb	$0, PER_CPU_VAR(cpu_dr7)	/* the bits that enable breakpoints */
	jne	__ukl_iret
	REQUIRE_PLAIN_FRAME __ukl_iret

	/* No register will be free for the jump, so it goes through memory. */
	incq	PER_CPU_VAR(__ukl_cpu_counters + UKL_COUNTER_ret)
	movq	RIP(%rsp), %rax
	movq	%rax, PER_CPU_VAR(__ukl_return_ip)
	RESUME_BUT_RIP
SYM_INNER_LABEL(__ukl_interrupt_last, SYM_L_GLOBAL)
	ANNOTATE_RETPOLINE_SAFE
	jmp	*PER_CPU_VAR(__ukl_return_ip)
SYM_CODE_END(__ukl_interrupt_return)
_ASM_NOKPROBE(__ukl_interrupt_return)

/*
 * Return to a ring-0 task with every register restored.
 *
 * In:	pt_regs at %rsp, IRQs off
 *
 * Only a plain frame goes to ring 0. Any other goes to ring 3, where it fails
 * or runs as it would on Linux.
 *
 * Context: The task's kernel stack, with IRQs off. Exit work is done, except at
 * the end of an NMI, which does none and needs this IRET to unmask the next.
 */
SYM_CODE_START(__ukl_iret)
	UNWIND_HINT_REGS
	REQUIRE_PLAIN_FRAME .Lring3
	POP_REGS
	UNWIND_HINT_IRET_REGS offset=8
	/*
	 * Build a second IRET frame below the saved one, with the kernel's SS and
	 * CS. Each push moves %rsp, so one offset reaches each saved word in turn.
	 */
	pushq	$__KERNEL_DS
	pushq	5*8(%rsp)		/* RSP */
	pushq	5*8(%rsp)		/* RFLAGS */
	xorl	$X86_EFLAGS_AC, (%rsp)	/* the frame holds it inverted */
	pushq	$__KERNEL_CS
	pushq	5*8(%rsp)		/* RIP */
	iretq

.Lring3:
	UNWIND_HINT_REGS
	/* In ring 3, AC would turn on alignment checks. */
	andl	$~X86_EFLAGS_AC, EFLAGS(%rsp)
	jmp	__ukl_exit_to_ring3
SYM_CODE_END(__ukl_iret)
_ASM_NOKPROBE(__ukl_iret)

/*
 * Copy a frame to a stack that may have overflowed.
 *
 * In:	%rdi	where the copy goes
 *	%rsi	the frame, on the entry stack
 *	%rdx	the frame's RIP
 * Out:	%rax	the copy
 *
 * A fault here reuses the IST slot and so destroys the source.
 * report_overflow() then finds the interrupted RIP in %rdx, which is why this
 * is not written in C.
 *
 * Context: From __ukl_place_frame(), on the entry stack, with IRQs off.
 */
SYM_FUNC_START(__ukl_copy_frame)
	.set	word, 0
	.rept	PTREGS_SIZE / 8
	movq	word(%rsi), %rax
	movq	%rax, word(%rdi)
	.set	word, word + 8
	.endr
	movq	%rdi, %rax
SYM_INNER_LABEL(__ukl_copy_frame_end, SYM_L_GLOBAL)
	RET
SYM_FUNC_END(__ukl_copy_frame)
_ASM_NOKPROBE(__ukl_copy_frame)
