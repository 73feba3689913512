/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The gate: how the application makes a system call without SYSCALL.
 *
 * The application runs in ring 0 on its own stack, with interrupts on and the
 * kernel's GS base. It has the flag AC set, without which SMAP would stop ring
 * 0 from touching user memory. A call site puts its return address in %rcx, as
 * SYSCALL would, and jumps here.
 *
 * A task's saved user registers, its pt_regs, are at the top of its kernel
 * stack. RIP(%rsp) and the like name their fields. While the application runs,
 * they hold the user's CS and SS, so the gate need not write those.
 *
 * UNWIND_HINT and ANNOTATE lines emit no code. They describe the code to
 * objtool, which checks it and makes the tables for stack traces.
 */
#include <linux/errno.h>
#include <asm/frame.h>
#include <asm/smap.h>
#include <asm/unistd.h>
#include <asm/ukl-entry.h>

#include "macros.S"

/* The flags that a call through the gate is taken to have been made with. */
#define USER_FLAGS	(X86_EFLAGS_IF | X86_EFLAGS_FIXED)

.section .entry.text, "ax"

/*
 * instrumentation_begin() or _end(), for the next instruction. It tells objtool
 * that a call from here to ordinary, traceable code is meant. Emits no code.
 */
.macro INSTRUMENTATION edge:req
.Linstrumentation_\@:
	.pushsection .discard.instr_\edge
	.long	.Linstrumentation_\@ - .
	.popsection
.endm

/*
 * Fill in the parts of the pt_regs at %rsp that the gate left out, as SYSCALL
 * would have left them. Changes no register.
 */
.macro COMPLETE_REGS
	movq	%rbx, RBX(%rsp)
	movq	%r12, R12(%rsp)
	movq	%r13, R13(%rsp)
	movq	%r14, R14(%rsp)
	movq	%r15, R15(%rsp)
	movq	$USER_FLAGS, R11(%rsp)
	movq	$USER_FLAGS, EFLAGS(%rsp)
	pushq	RIP(%rsp)
	popq	RCX(%rsp)
.endm

/*
 * A leaf (see __ukl_leaf_gate). If the call in %rax is \nr, answer it with the
 * int at \offset of the task in %r11, or of what the task's field \pointer
 * points to. Otherwise fall through.
 */
.macro LEAF nr:req offset:req pointer
	cmpq	$\nr, %rax
	jne	.Lnext_leaf_\@
	.ifnb \pointer
	movq	\pointer(%r11), %r11
	.endif
	incq	PER_CPU_VAR(__ukl_cpu_counters + UKL_COUNTER_leaf)
	movl	\offset(%r11), %r11d
	jmp	__ukl_leaf_return
.Lnext_leaf_\@:
.endm

/*
 * The end of a leaf: a call that is answered on the application's own stack.
 *
 * In:	%r11d	the answer
 *	%rcx	the return address
 *
 * trap.c and hooks.S test ranges of addresses, so this routine, __ukl_leaf_gate
 * and __ukl_gate must stay together and in this order.
 *
 * Context: The application's stack, with IRQs on. An ordinary interrupt here
 * does not come back: trap.c completes the call. An NMI or #MC does come back.
 */
SYM_CODE_START(__ukl_leaf_return)
	UNWIND_HINT_END_OF_STACK
	movl	%r11d, %eax
	ANNOTATE_RETPOLINE_SAFE
	jmp	*%rcx
SYM_CODE_END(__ukl_leaf_return)
_ASM_NOKPROBE(__ukl_leaf_return)

/*
 * The gate with leaves in front of it, for the nss (no stack switch) option. It
 * answers getpid() and the like at once. Other calls go on to __ukl_gate, as do
 * all calls of a thread that has any bit set in syscall_work. The registers are
 * as for __ukl_gate.
 *
 * A leaf runs on the application's stack, so it must pass this audit: it uses
 * no stack, cannot fault, and changes only %r11 and its counter.
 *
 * Context: The application's stack, with IRQs on. Any interrupt abandons a leaf
 * for the call site's SYSCALL. It therefore never resumes after a migration or
 * an RCU grace period, and needs no lock.
 */
SYM_CODE_START(__ukl_leaf_gate)
	UNWIND_HINT_END_OF_STACK
	/* Every leaf's number is in the range from getpid to gettid. */
	leal	-__NR_getpid(%rax), %r11d
	cmpl	$__NR_gettid - __NR_getpid, %r11d
	ja	__ukl_gate
	movq	PER_CPU_VAR(pcpu_hot + X86_current_task), %r11
	cmpq	$0, UKL_TASK_syscall_work(%r11)
	jne	__ukl_gate
#ifndef CONFIG_PID_NS
	LEAF	__NR_getppid, UKL_TASK_tgid, UKL_TASK_parent
	LEAF	__NR_getpid, UKL_TASK_tgid
	LEAF	__NR_gettid, UKL_TASK_pid
#endif
#if defined(CONFIG_MULTIUSER) && !defined(CONFIG_USER_NS)
	LEAF	__NR_getuid, UKL_CRED_uid, UKL_TASK_cred
	LEAF	__NR_geteuid, UKL_CRED_euid, UKL_TASK_cred
	LEAF	__NR_getgid, UKL_CRED_gid, UKL_TASK_cred
	LEAF	__NR_getegid, UKL_CRED_egid, UKL_TASK_cred
#endif
	jmp	__ukl_gate
SYM_CODE_END(__ukl_leaf_gate)
_ASM_NOKPROBE(__ukl_leaf_gate)

/*
 * The gate: SYSCALL, as a jump.
 *
 * In:	%rax	the number, and perhaps a function or UKL_KEEP_BIT (see UKL_NR_CALL)
 *	%rdi, %rsi, %rdx, %r10, %r8, %r9	the arguments
 *	%rcx	the return address, which a real SYSCALL precedes
 *	DF and NT are clear, as for any call
 * Out:	%rax	the result; as with a function, only callee-saved registers are kept
 *
 * It saves what a handler, a profiler or /proc can read. The callee-saved
 * registers stay where they are until a path needs all of pt_regs.
 *
 * Interrupts stay on. __ukl_place_frame() deals with those that arrive before
 * __ukl_gate_on_stack, or from __ukl_gate_exit to __ukl_gate_last.
 *
 * Context: Process context, in a ring-0 task, with IRQs on and no locks held.
 * It starts and ends on the application's stack. The handler runs on the task's
 * kernel stack, and may sleep.
 */
SYM_CODE_START(__ukl_gate)
	UNWIND_HINT_END_OF_STACK
	/* Move to the kernel stack, with %rsp at the task's pt_regs. */
	movq	%rsp, %r11
	movq	PER_CPU_VAR(__ukl_regs), %rsp
SYM_INNER_LABEL(__ukl_gate_on_stack, SYM_L_GLOBAL)
	/* Save the call. */
	movq	%r11, RSP(%rsp)
	movq	%rcx, RIP(%rsp)
	movq	%rax, ORIG_RAX(%rsp)
	movq	%rdi, RDI(%rsp)
	movq	%rsi, RSI(%rsp)
	movq	%rdx, RDX(%rsp)
	movq	%r10, R10(%rsp)
	movq	%r8, R8(%rsp)
	movq	%r9, R9(%rsp)
	movq	%rbp, RBP(%rsp)
	UNWIND_HINT_REGS
	ENCODE_FRAME_POINTER

	/* A tracer, seccomp and our own bypass setting all show in this word. */
	movq	PER_CPU_VAR(pcpu_hot + X86_current_task), %r11
	cmpq	$0, UKL_TASK_syscall_work(%r11)
	jne	.Lwork

	/*
	 * Bypass: clear AC, so that SMAP guards the kernel, and call the handler
	 * with pt_regs as its argument.
	 */
.Lbypass:
	ASM_CLAC
	cmpq	$NR_syscalls, %rax
	jae	.Lfunction
.Lhandler:
	movq	%rsp, %rdi
	INSTRUMENTATION begin
	call	*__ukl_bypass_table(, %rax, 8)
.Lreturned:
	INSTRUMENTATION end
	incq	PER_CPU_VAR(__ukl_cpu_counters + UKL_COUNTER_bypass)

	/*
	 * Leave, unless a signal, a reschedule or other work is pending. An
	 * interrupt may bring such work after the test, so trap.c sends an
	 * interrupted exit back here. These instructions must bear repeating.
	 */
SYM_INNER_LABEL(__ukl_gate_exit, SYM_L_GLOBAL)
	movq	PER_CPU_VAR(pcpu_hot + X86_current_task), %r11
	testl	$UKL_EXIT_WORK, UKL_TASK_flags(%r11)
	jnz	.Lexit_work
#ifdef CONFIG_FRAME_POINTER
	movq	RBP(%rsp), %rbp
#endif
	movq	RIP(%rsp), %rcx
	ASM_STAC
	movq	RSP(%rsp), %rsp
SYM_INNER_LABEL(__ukl_gate_last, SYM_L_GLOBAL)
	UNWIND_HINT_END_OF_STACK
	ANNOTATE_RETPOLINE_SAFE
	jmp	*%rcx

	/* Work is pending. It may need every register, as a signal frame does. */
.Lexit_work:
	UNWIND_HINT_REGS
	COMPLETE_REGS
	movq	%rax, RAX(%rsp)
	movq	%rsp, %rdi
	call	__ukl_bypass_exit_work
	jmp	__ukl_syscall_return

	/*
	 * syscall_work is not 0. A bit in its low half asks for the full path,
	 * and that half's sign is UKL_WORK_AC_CLEARED. Otherwise its high half
	 * counts the calls that may still bypass: spend one, and turn bypass off
	 * after the last. UKL_NR_CALL is not counted.
	 */
.Lwork:
	cmpl	$0, UKL_TASK_syscall_work(%r11)
	jg	.Lno_bypass
	jl	.Lac_cleared
	cmpl	$UKL_CALL_NUMBER, %eax
	je	.Lbypass
	lock decl UKL_TASK_syscall_work + UKL_WORK_COUNT_SHIFT / 8(%r11)
	jnz	.Lbypass
	lock orl $UKL_WORK_NO_BYPASS, UKL_TASK_syscall_work(%r11)
	jmp	.Lbypass

	/*
	 * The number is out of range, or comes with a function or UKL_KEEP_BIT.
	 * The high half of %rax, sign-extended, is negative only for a function,
	 * and is then its address. C takes its fourth argument in %rcx.
	 */
.Lfunction:
	movq	%rax, %r11
	sarq	$32, %r11
	jns	.Lkeep
	cmpb	$0, __ukl_direct(%rip)
	je	.Lnumber_only
	movq	%r10, %rcx
	INSTRUMENTATION begin
	call	*%r11
	jmp	.Lreturned

	/* Outside shortcut mode, drop the function and make the ordinary call. */
.Lnumber_only:
	movl	%eax, %eax
	cmpq	$NR_syscalls, %rax
	jb	.Lhandler
	jmp	.Lfull

	/* The call site was a SYSCALL, and may rely on getting its arguments back. */
.Lkeep:
	movl	%eax, %eax
	cmpq	$NR_syscalls, %rax
	jae	.Lfull
	movq	%rsp, %rdi
	INSTRUMENTATION begin
	call	*__ukl_bypass_table(, %rax, 8)
	movq	RDI(%rsp), %rdi
	movq	RSI(%rsp), %rsi
	movq	RDX(%rsp), %rdx
	movq	R10(%rsp), %r10
	movq	R8(%rsp), %r8
	movq	R9(%rsp), %r9
	jmp	.Lreturned

	/*
	 * The application has cleared AC at some time. If the flag is still clear,
	 * the frame must say so, and holds it inverted. See smap.c.
	 */
.Lac_cleared:
	COMPLETE_REGS
	pushfq
	popq	%r11
	ASM_CLAC
	testl	$X86_EFLAGS_AC, %r11d
	jz	.Lac_still_clear
	call	__ukl_ac_is_back
	jmp	.Lframe_complete
.Lac_still_clear:
	orl	$X86_EFLAGS_AC, EFLAGS(%rsp)
	orl	$X86_EFLAGS_AC, R11(%rsp)
	jmp	.Lframe_complete

.Lno_bypass:
	ASM_CLAC

	/* The full path: build the frame that SYSCALL would, and do all that it does. */
.Lfull:
	COMPLETE_REGS
.Lframe_complete:
	movq	$-ENOSYS, RAX(%rsp)
	movq	%rsp, %rdi
	call	__ukl_full_call
	/* exec may have made this an ordinary process. */
	cmpq	$0, PER_CPU_VAR(__ukl_regs)
	je	__ukl_exit_to_ring3

/*
 * The end of a system call that took the full exit, from the gate or SYSCALL.
 *
 * In:	pt_regs at %rsp, IRQs off, %al set if SYSRET could restore them
 *
 * SYSRET would go to ring 3, so a jump takes its place. Like SYSRET, it needs
 * the return address in %rcx. Any other frame is left to __ukl_iret.
 *
 * Context: The task's kernel stack, with IRQs off and all exit work done.
 */
SYM_INNER_LABEL(__ukl_syscall_return, SYM_L_GLOBAL)
	testb	%al, %al
	jz	__ukl_iret
	movq	RSP(%rsp), %rax
	shrq	$USER_HALF_BITS, %rax
	jnz	__ukl_iret
	RESUME_BUT_RIP
SYM_INNER_LABEL(__ukl_syscall_last, SYM_L_GLOBAL)
	ANNOTATE_RETPOLINE_SAFE
	jmp	*%rcx
SYM_CODE_END(__ukl_gate)
_ASM_NOKPROBE(__ukl_gate)

/*
 * The bypass table's entry for calls that read or replace all the registers.
 * The gate calls it as a handler. It drops the return address of that call, and
 * takes the full path as if the gate had chosen to.
 *
 * Context: From __ukl_gate only, on the task's kernel stack, with IRQs on.
 */
SYM_CODE_START(__ukl_gate_needs_regs)
	UNWIND_HINT_FUNC
	addq	$8, %rsp
	UNWIND_HINT_REGS
	jmp	.Lfull
SYM_CODE_END(__ukl_gate_needs_regs)
_ASM_NOKPROBE(__ukl_gate_needs_regs)
