// SPDX-License-Identifier: GPL-2.0
/*
 * Run-to-completion sections: stretches of the application's code that neither
 * another thread nor a signal handler may interrupt. Hardware interrupts are
 * still served.
 *
 * In a section, the scheduler leaves a runnable thread on its CPU, and Linux's
 * signal code treats the held signals as blocked. The thread's own mask is never
 * changed, because the program reads it, sets it and passes it on. Each section
 * has a budget of time, and a timer ends the section when that is spent.
 */
#include <linux/hashtable.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/wait.h>
#include <linux/ukl-net.h>
#include <asm/ukl.h>

#include "counters.h"

/*
 * A thread cannot go on after a fault or abort(), so their signals cannot wait
 * either. A terminal repeats its call until the signal that it sent is taken.
 */
#define NEVER_HELD	(sigmask(SIGKILL) | sigmask(SIGSTOP) | sigmask(SIGSEGV) | \
			 sigmask(SIGBUS) | sigmask(SIGILL) | sigmask(SIGTRAP) | \
			 sigmask(SIGFPE) | sigmask(SIGSYS) | sigmask(SIGABRT) | \
			 sigmask(SIGTTIN) | sigmask(SIGTTOU))

/*
 * One for each thread that has ever begun a section. @held and @open change
 * only under the thread's siglock, so a sender of signals sees them steady.
 */
struct section {
	struct hlist_node node;
	struct task_struct *task;
	struct hrtimer timer;
	struct rcu_head rcu;
	sigset_t held;			/* the signals that wait while it is open */
	unsigned long token;		/* names the latest section */
	bool open;			/* from begin until end, or the timer */
	bool deferred;			/* a switch is owed */
};

DEFINE_STATIC_KEY_FALSE(__ukl_sections_used);

/* By task. Readers use RCU, and writers take the lock. */
static DEFINE_HASHTABLE(sections, 8);
static DEFINE_SPINLOCK(sections_lock);

/*
 * Returns @task's record, or NULL if it has never begun a section. Only @task
 * frees the record, so it stays valid for a caller that runs as @task. Any other
 * caller needs the RCU read lock.
 *
 * Context: Any context. Takes the RCU read lock for the search.
 */
static struct section *section_of(struct task_struct *task)
{
	struct section *section;

	guard(rcu)();
	hash_for_each_possible_rcu(sections, section, node, (unsigned long)task) {
		if (section->task == task)
			return section;
	}
	return NULL;
}

/*
 * Whether @task, which is running, is in a section and must keep its CPU. If
 * so, notes that it owes a switch when the section closes.
 *
 * Context: From __schedule(), with the run queue locked and IRQs off.
 */
bool __ukl_defer_switch(struct task_struct *task)
{
	struct section *section = section_of(task);

	if (!section || !READ_ONCE(section->open))
		return false;
	section->deferred = true;
	__ukl_count(deferred);
	return true;
}

/*
 * Returns the signals that @task's section holds, or NULL. A section holds none
 * during a call that has brought a mask of its own, as ppoll() does.
 *
 * Context: Any context. The caller is @task, or holds the RCU read lock.
 */
static sigset_t *held_by(struct task_struct *task)
{
	struct section *section = section_of(task);

	if (!section || !READ_ONCE(section->open) || test_tsk_restore_sigmask(task))
		return NULL;
	return &section->held;
}

/*
 * Returns the signals that the current thread's section holds, or NULL.
 *
 * Context: Process context, with the thread's siglock held.
 */
sigset_t *__ukl_held_signals(void)
{
	return static_branch_unlikely(&__ukl_sections_used) ? held_by(current) : NULL;
}

/*
 * Fills @mask with the signals that @task has blocked and those that its
 * section holds, and returns it.
 *
 * Context: Any context. Takes the RCU read lock.
 */
sigset_t *__ukl_add_held(struct task_struct *task, sigset_t *mask)
{
	sigset_t *held;

	guard(rcu)();
	held = held_by(task);
	*mask = task->blocked;
	if (held)
		sigorsets(mask, mask, held);
	return mask;
}

/*
 * Lets the held signals through for a call that waits with a mask of its own,
 * until Linux puts the saved mask back.
 *
 * Context: Process context, once the call has saved the old mask and set its
 * own. Takes and releases the thread's siglock.
 */
void __ukl_wait_with_mask(void)
{
	if (!static_branch_unlikely(&__ukl_sections_used) || !section_of(current))
		return;

	guard(spinlock_irq)(&current->sighand->siglock);
	/* sigsuspend() would do this only after its wait. */
	set_restore_sigmask();
	recalc_sigpending();
}

/*
 * Stops holding @signals, so that they can wake sigtimedwait(). With NULL, holds
 * them again.
 *
 * Context: Process context, with the thread's siglock held.
 */
void __ukl_await_signals(const sigset_t *signals)
{
	struct section *section;

	if (!static_branch_unlikely(&__ukl_sections_used))
		return;
	section = section_of(current);
	if (!section)
		return;

	siginitsetinv(&section->held, NEVER_HELD);
	if (signals)
		sigandnsets(&section->held, &section->held, signals);
}

/*
 * Marks @section as over. Interrupts its thread only if a signal is waiting that
 * the thread can now take, so that nothing but a signal shortens a call. A dying
 * process takes none, and may be writing its core.
 *
 * Context: Any context but NMI. Takes and releases the thread's siglock.
 */
static void release_signals(struct section *section)
{
	struct task_struct *task = section->task;
	unsigned long flags;
	sigset_t waiting;

	/* A thread ends its section before it gives up its handlers. */
	if (WARN_ON_ONCE(!lock_task_sighand(task, &flags)))
		return;
	WRITE_ONCE(section->open, false);
	sigorsets(&waiting, &task->pending.signal, &task->signal->shared_pending.signal);
	sigandnsets(&waiting, &waiting, &task->blocked);
	if (!sigisemptyset(&waiting) && !(task->signal->flags & SIGNAL_GROUP_EXIT))
		signal_wake_up(task, false);
	unlock_task_sighand(task, &flags);
}

/*
 * Asks for the switch that @task's section has put off. Returns whether there
 * was one.
 *
 * Context: IRQs off, and the scheduler kept away from @task: by running as
 * @task, or by task_call_func().
 */
static int ask_for_owed_switch(struct task_struct *task, void *record)
{
	struct section *section = record;

	if (!section->deferred)
		return false;
	section->deferred = false;
	set_tsk_need_resched(task);
	preempt_fold_need_resched();
	return true;
}

/*
 * Ends @section if it is still open.
 *
 * Context: Process context, in the section's own thread, with IRQs on. Waits
 * for budget_spent() if that is running. Takes and releases the thread's
 * siglock.
 */
static void close_section(struct section *section)
{
	hrtimer_cancel(&section->timer);
	if (!section->open)
		return;
	release_signals(section);

	guard(irqsave)();
	ask_for_owed_switch(current, section);
}

/*
 * The timer of a section, which ends it. The thread may be asleep, or may have
 * moved to another CPU.
 *
 * Context: Hard IRQ. Takes and releases the thread's siglock, its pi_lock and
 * its run queue's lock.
 */
static enum hrtimer_restart budget_spent(struct hrtimer *timer)
{
	struct section *section = container_of(timer, struct section, timer);

	__ukl_count(overruns);
	release_signals(section);
	if (task_call_func(section->task, ask_for_owed_switch, section))
		kick_process(section->task);
	return HRTIMER_NORESTART;
}

/*
 * Makes the current thread's record, or returns NULL for lack of memory. The
 * first one also patches our hooks into the scheduler and the signal code.
 *
 * Context: Process context. May sleep. Takes and releases the CPU hotplug lock
 * and sections_lock.
 */
static struct section *new_section(void)
{
	struct section *section = kzalloc(sizeof(*section), GFP_KERNEL_ACCOUNT);

	if (!section)
		return NULL;
	section->task = current;
	siginitsetinv(&section->held, NEVER_HELD);
	hrtimer_init(&section->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	section->timer.function = budget_spent;
	static_branch_enable(&__ukl_sections_used);

	guard(spinlock)(&sections_lock);
	hash_add_rcu(sections, &section->node, (unsigned long)current);
	return section;
}

/*
 * Begins a section of at most @budget_ns. Returns its token, 0 if the thread is
 * in a section already, or a negative errno.
 *
 * Context: Process context. May sleep on a thread's first call. Takes the locks
 * that new_section() and close_section() do.
 */
long __ukl_section_begin(unsigned long budget_ns)
{
	struct section *section;

	if (!budget_ns || budget_ns > UKL_SECTION_MAX_NS)
		return -EINVAL;
	section = section_of(current) ?: new_section();
	if (!section)
		return -ENOMEM;
	if (READ_ONCE(section->open))
		return 0;
	/* The last section's timer may still be finishing on another CPU. */
	hrtimer_cancel(&section->timer);

	scoped_guard(spinlock_irq, &current->sighand->siglock)
		WRITE_ONCE(section->open, true);
	hrtimer_start(&section->timer, budget_ns, HRTIMER_MODE_REL_PINNED_HARD);
	return ++section->token;
}

/*
 * Ends the section that @token names. Any other token is ignored, so the end of
 * an inner or an expired section cannot close the current one.
 *
 * Context: Process context. Does not sleep. Takes the locks that
 * close_section() does.
 */
long __ukl_section_end(unsigned long token)
{
	struct section *section = section_of(current);

	if (section && section->token == token)
		close_section(section);
	return 0;
}

/*
 * Starts a new @child outside its parent's batch. It is outside the parent's
 * section already, because it has no record.
 *
 * Context: Process context, in the parent, from copy_thread(). @child cannot
 * run yet, so it needs no lock.
 */
void __ukl_copy_thread(struct task_struct *child)
{
	task_thread_info(child)->status &= ~UKL_TS_BATCHING;
}

/*
 * Closes the current thread's section and frees its record, on exec and exit.
 *
 * Context: Process context. Does not sleep. Takes and releases sections_lock,
 * and the locks that close_section() does.
 */
void __ukl_forget_section(void)
{
	struct section *section = section_of(current);

	if (!section)
		return;
	close_section(section);
	scoped_guard(spinlock, &sections_lock)
		hash_del_rcu(&section->node);
	kfree_rcu(section, rcu);
}
