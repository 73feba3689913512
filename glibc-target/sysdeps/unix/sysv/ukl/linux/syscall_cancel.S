/* The one site of every cancellable call, from glibc 2.41 on.
   SPDX-License-Identifier: LGPL-2.1-or-later  */

#include <sysdep.h>
#include <descr-const.h>

/* The arguments are the thread's cancellation word, the call's number, and
   the call's own six.

   The handler of SIGCANCEL cancels the thread only if it finds it between
   the two labels, where the call has had no effect.  A signal in the gate
   shows the thread at the SYSCALL if the call has not begun or will be
   restarted, and otherwise at the end, so the same holds there.  */
ENTRY (__syscall_cancel_arch)
	.globl __syscall_cancel_arch_start
__syscall_cancel_arch_start:
	testb $TCB_CANCELED_BITMASK, (%rdi)
	jnz __syscall_do_cancel

	movq %rsi, %rax
	movq %rdx, %rdi
	movq %rcx, %rsi
	movq %r8, %rdx
	movq %r9, %r10
	movq 8(%rsp), %r8
	movq 16(%rsp), %r9

	/* The fallback is outside the labels, so only the gate is jumped to.
	   That is in the kernel's half, where addresses are negative.  */
	cmpq $0, __libc_ukl_entry(%rip)
	jns 1f
	leaq 2f(%rip), %rcx
	jmp *__libc_ukl_entry(%rip)
1:	syscall
2:
	.globl __syscall_cancel_arch_end
__syscall_cancel_arch_end:
	ret
END (__syscall_cancel_arch)
