/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks that generic code calls. Without CONFIG_UKL they vanish. */
#ifndef _LINUX_UKL_H
#define _LINUX_UKL_H

#include <linux/jump_label.h>
#include <linux/signal_types.h>
#include <uapi/linux/ukl.h>

struct dentry;
struct file;
struct inode;
struct kern_ipc_perm;
struct linux_binprm;
struct pt_regs;
struct task_struct;
struct vm_area_struct;

/* The file must not be code in ring 0. Linux does not use this bit of file::f_mode. */
#define UKL_FMODE_FOREIGN	((__force fmode_t)BIT(30))

#ifdef CONFIG_UKL

void __ukl_exec(struct linux_binprm *bprm);
bool __ukl_denies_tracer(struct task_struct *task, struct task_struct *tracer);
unsigned long __ukl_hwcap2(unsigned long hwcap2);
bool __ukl_foreign_link(const struct inode *folder, const struct inode *link);
void __ukl_judge_segment(struct file *file, const struct kern_ipc_perm *segment);
bool __ukl_refuses_mmap(const struct file *file, unsigned long flags, unsigned long *vm_flags);
void __ukl_mark_code(struct inode *inode, struct dentry *lower);
bool __ukl_is_marked(const struct inode *inode);
int __ukl_ask_init(unsigned int reboot_command);

bool __ukl_first_write(struct vm_area_struct *vma, unsigned long address, unsigned long error_code,
		       struct pt_regs *regs);

/* Whether the fast path has dealt with this page fault, of the current task's. */
#define __ukl_handles_fault(vma, address, error_code, regs) \
	(test_thread_flag(TIF_UKL) && __ukl_first_write(vma, address, error_code, regs))

bool __ukl_spares_call(u32 action);
int __ukl_refuse_call(void);

DECLARE_STATIC_KEY_FALSE(__ukl_sections_used);
bool __ukl_defer_switch(struct task_struct *task);
sigset_t *__ukl_add_held(struct task_struct *task, sigset_t *mask);
sigset_t *__ukl_held_signals(void);
void __ukl_wait_with_mask(void);
void __ukl_await_signals(const sigset_t *signals);
void __ukl_forget_section(void);

/*
 * Whether the scheduler must leave @task, which is runnable, on its CPU,
 * because it is in a run-to-completion section.
 *
 * Context: From __schedule(), with the run queue locked and IRQs off.
 */
static __always_inline bool __ukl_keeps_cpu(struct task_struct *task)
{
	return static_branch_unlikely(&__ukl_sections_used) && __ukl_defer_switch(task);
}

/*
 * Points to the signals that @task cannot take now: those that it has blocked,
 * and those that its section holds. The set lasts until the end of the block.
 *
 * Context: Any context. The answer is stable while @task's siglock is held.
 */
#define __ukl_blocked(task) \
	(static_branch_unlikely(&__ukl_sections_used) ? __ukl_add_held(task, &(sigset_t){}) : \
							&(task)->blocked)

#else /* Each hook does nothing, or what stock Linux does. */

static inline void __ukl_exec(struct linux_binprm *bprm) { }
static inline unsigned long __ukl_hwcap2(unsigned long hwcap2) { return hwcap2; }
static inline void __ukl_judge_segment(struct file *file, const struct kern_ipc_perm *segment) { }
static inline void __ukl_mark_code(struct inode *inode, struct dentry *lower) { }
static inline bool __ukl_is_marked(const struct inode *inode) { return false; }
static inline int __ukl_ask_init(unsigned int reboot_command) { return 0; }
static inline bool __ukl_keeps_cpu(struct task_struct *task) { return false; }
static inline sigset_t *__ukl_held_signals(void) { return NULL; }
static inline void __ukl_wait_with_mask(void) { }
static inline void __ukl_await_signals(const sigset_t *signals) { }
static inline void __ukl_forget_section(void) { }
static inline bool __ukl_spares_call(u32 action) { return false; }
static inline int __ukl_refuse_call(void) { return 0; }

#define __ukl_blocked(task)	(&(task)->blocked)

static inline bool __ukl_handles_fault(struct vm_area_struct *vma, unsigned long address,
				       unsigned long error_code, struct pt_regs *regs)
{
	return false;
}

static inline bool __ukl_denies_tracer(struct task_struct *task, struct task_struct *tracer)
{
	return false;
}

static inline bool __ukl_foreign_link(const struct inode *folder, const struct inode *link)
{
	return false;
}

static inline bool __ukl_refuses_mmap(const struct file *file, unsigned long flags,
				      unsigned long *vm_flags)
{
	return false;
}

#endif /* CONFIG_UKL */

#endif /* _LINUX_UKL_H */
