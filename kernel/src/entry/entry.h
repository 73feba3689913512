/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of this folder share. Each file uses only those listed before it. */
#ifndef _X86_UKL_ENTRY_H
#define _X86_UKL_ENTRY_H

#include <linux/init.h>
#include <linux/percpu.h>
#include <linux/ukl.h>
#include <asm/syscall.h>
#include <asm/ukl.h>

/* smap.c */
void __ukl_ac_is_back(void);

/* image.c */
void __init __ukl_install_image(void);
bool __ukl_is_embedded(const struct file *file);

/* root.c */
bool __ukl_is_root_application(const struct file *file);

/* main_process.c */
bool __ukl_is_main_process(void);
bool __ukl_is_of_launcher(void);
void __ukl_note_exec(const struct file *file);

/* task.c */
DECLARE_PER_CPU(unsigned long, __ukl_return_ip);

/* dispatch.c */
extern sys_call_ptr_t __ukl_bypass_table[NR_syscalls];
bool __ukl_full_call(struct pt_regs *regs);
bool __ukl_bypass_exit_work(struct pt_regs *regs);

/* frame.S. The arrays are labels in its code. */
extern char __ukl_interrupt_last[], __ukl_copy_frame_end[];
struct pt_regs *__ukl_copy_frame(struct pt_regs *to, struct pt_regs *from, unsigned long ip);

/* gate.S. The arrays are labels in its code. */
extern char __ukl_leaf_return[], __ukl_gate_on_stack[], __ukl_gate_exit[], __ukl_gate_last[];
extern char __ukl_syscall_last[];
long __ukl_gate_needs_regs(const struct pt_regs *regs);

/* trap.c */
struct pt_regs *__ukl_place_frame(struct pt_regs *regs);

#endif /* _X86_UKL_ENTRY_H */
