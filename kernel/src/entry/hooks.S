/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The hooks that Linux's entry_64.S includes. Without CONFIG_UKL they assemble
 * to nothing. The low two bits of a saved CS are the ring that was interrupted.
 */
#include <asm/ukl-entry.h>

/*
 * Invert AC in the flags that SYSCALL has left in %r11, if this is a ring-0
 * task. smap.c says why.
 *
 * Context: In entry_SYSCALL_64, with IRQs off and the kernel's GS base.
 */
.macro UKL_INVERT_AC
#ifdef CONFIG_UKL
	xorl	PER_CPU_VAR(__ukl_inverted_flags), %r11d
#endif
.endm

/*
 * If the pt_regs at %rsp are from ring 0, have __ukl_place_frame() move them to
 * their proper stack, and follow them there.
 *
 * Context: After error_entry, with IRQs off and every register saved.
 */
.macro UKL_PLACE_FRAME
#ifdef CONFIG_UKL
	testb	$3, CS(%rsp)
	jnz	.Lukl_placed_\@
	movq	%rsp, %rdi
	call	__ukl_place_frame
	movq	%rax, %rsp
	ENCODE_FRAME_POINTER
	UNWIND_HINT_REGS
.Lukl_placed_\@:
#endif
.endm

/*
 * For NMI, #MC and #DB, with the IRET frame at \ip(%rsp): make an event in the
 * application look like one in ring 3. These events also land in the SYSCALL
 * gap of any process, where RSP is in the user half, so RIP decides. A call
 * that has not yet left the application's stack, as after a single step into
 * the gate, is turned back to its SYSCALL. Changes no register.
 *
 * EFI's runtime code may be in the user half too, but runs on a kernel stack.
 * An application with a wild RSP looks the same, and comes to no harm from
 * being taken for the kernel, unless the event is its own debug exception.
 *
 * From \ip up, the frame holds RIP, CS, RFLAGS, RSP and SS.
 *
 * Context: The event's own IST stack, with IRQs off, before the registers are
 * saved. The GS base is unknown, so per-CPU data is out of reach.
 */
.macro UKL_DEMOTE_FRAME vector:req ip:req
#ifdef CONFIG_UKL
	testb	$3, \ip+8(%rsp)
	jnz	.Lukl_done_\@
	.if \vector != X86_TRAP_DB
	cmpq	$0, \ip+24(%rsp)
	js	.Lukl_done_\@
	.endif
	cmpq	$__ukl_leaf_gate, \ip(%rsp)
	jb	.Lukl_test_\@
	cmpq	$__ukl_gate_on_stack, \ip(%rsp)
	jae	.Lukl_test_\@
	movq	%rcx, \ip(%rsp)
	subq	$UKL_SYSCALL_SIZE, \ip(%rsp)
.Lukl_test_\@:
	/* A kernel address is negative, and its frame stays as it is. */
	cmpq	$0, \ip(%rsp)
	js	.Lukl_done_\@
	movq	$__USER_CS, \ip+8(%rsp)
	xorq	$X86_EFLAGS_AC, \ip+16(%rsp)
	orq	$X86_EFLAGS_IF, \ip+16(%rsp)
	movq	$__USER_DS, \ip+32(%rsp)
.Lukl_done_\@:
#endif
.endm

/*
 * Move our IST slot down the entry stack, so that a fault in the handler of an
 * NMI, #MC, #DB or #DF cannot overwrite a frame that is still there.
 *
 * Context: In paranoid_entry, with IRQs off and the kernel's GS base.
 */
.macro UKL_IST_DOWN
#ifdef CONFIG_UKL
	subq	$UKL_IST_SHIFT, PER_CPU_VAR(cpu_tss_rw + UKL_TSS_ist)
#endif
.endm

/*
 * Undo UKL_IST_DOWN, when the handler has returned.
 *
 * Context: IRQs off, and still the kernel's GS base.
 */
.macro UKL_IST_UP
#ifdef CONFIG_UKL
	addq	$UKL_IST_SHIFT, PER_CPU_VAR(cpu_tss_rw + UKL_TSS_ist)
#endif
.endm

/*
 * Take a ring-0 task off Linux's way out to ring 3, by a jump to \exit. Any
 * other task falls through.
 *
 * Context: pt_regs at %rsp, with IRQs off and the kernel's GS base.
 */
.macro UKL_EXIT exit:req
#ifdef CONFIG_UKL
	cmpq	$0, PER_CPU_VAR(__ukl_regs)
	jne	\exit
#endif
.endm

/*
 * The label at which a ring-0 task rejoins Linux's way out, if its frame is for
 * ring 3 or exec has made it an ordinary process.
 *
 * Context: As for UKL_EXIT.
 */
.macro UKL_RING3_EXIT
#ifdef CONFIG_UKL
SYM_INNER_LABEL(__ukl_exit_to_ring3, SYM_L_GLOBAL)
#endif
.endm
