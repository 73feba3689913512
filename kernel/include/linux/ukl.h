/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks that generic code calls. Without CONFIG_UKL they vanish. */
#ifndef _LINUX_UKL_H
#define _LINUX_UKL_H

#include <linux/jump_label.h>
#include <linux/preempt.h>
#include <linux/signal_types.h>
#include <linux/thread_info.h>
#include <uapi/linux/ukl.h>

struct file;
struct inode;
struct kern_ipc_perm;
struct linux_binprm;
struct napi_struct;
struct netdev_queue;
struct poll_table_struct;
struct sk_buff;
struct task_struct;
struct virtqueue;

/* The file must not be code in ring 0. Linux does not use this bit of file::f_mode. */
#define UKL_FMODE_FOREIGN	((__force fmode_t)BIT(30))

#ifdef CONFIG_UKL

void __ukl_exec(struct linux_binprm *bprm);
bool __ukl_denies_tracer(struct task_struct *task, struct task_struct *tracer);
unsigned long __ukl_hwcap2(unsigned long hwcap2);
bool __ukl_foreign_link(const struct inode *folder, const struct inode *link);
void __ukl_judge_segment(struct file *file, const struct kern_ipc_perm *segment);
bool __ukl_refuses_mmap(const struct file *file, unsigned long flags, unsigned long *vm_flags);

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

/* The thread batches its sends. Linux does not use this bit of thread_info::status. */
#define UKL_TS_BATCHING	0x100

#else /* Each hook does nothing, or what stock Linux does. */

static inline void __ukl_exec(struct linux_binprm *bprm) { }
static inline unsigned long __ukl_hwcap2(unsigned long hwcap2) { return hwcap2; }
static inline void __ukl_judge_segment(struct file *file, const struct kern_ipc_perm *segment) { }
static inline bool __ukl_keeps_cpu(struct task_struct *task) { return false; }
static inline sigset_t *__ukl_held_signals(void) { return NULL; }
static inline void __ukl_wait_with_mask(void) { }
static inline void __ukl_await_signals(const sigset_t *signals) { }
static inline void __ukl_forget_section(void) { }
static inline bool __ukl_spares_call(u32 action) { return false; }
static inline int __ukl_refuse_call(void) { return 0; }

#define __ukl_blocked(task)	(&(task)->blocked)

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

/* Drivers and GRO can be built without TCP, and the code behind these hooks cannot. */
#if defined(CONFIG_UKL) && defined(CONFIG_INET)

__poll_t __ukl_poll(struct file *file, struct poll_table_struct *table);
bool __ukl_hold_packet(struct netdev_queue *txq, struct virtqueue *queue);
bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb);

/*
 * Whether the packet in hand is from a thread that batches its sends, and will
 * notify the device itself.
 *
 * Context: From virtio-net's start_xmit(), with softirqs off and @txq locked.
 */
static __always_inline bool __ukl_defers_kick(struct netdev_queue *txq, struct virtqueue *queue)
{
	return (current_thread_info()->status & UKL_TS_BATCHING) && in_task() &&
	       __ukl_hold_packet(txq, queue);
}

#else /* Each hook does nothing, or what stock Linux does. */

#define __ukl_poll(file, table)	vfs_poll(file, table)

static inline bool __ukl_defers_kick(struct netdev_queue *txq, struct virtqueue *queue)
{
	return false;
}

static inline bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb)
{
	return false;
}

#endif /* CONFIG_UKL && CONFIG_INET */

#endif /* _LINUX_UKL_H */
