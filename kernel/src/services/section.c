// SPDX-License-Identifier: GPL-2.0
/*
 * Run-to-completion sections: stretches of the application's code that neither
 * another thread nor a signal handler may interrupt. Hardware interrupts are
 * still served.
 *
 * In a section, the scheduler leaves a runnable thread on its CPU, and the
 * thread's real signal mask holds its signals. Each section has a budget of
 * time, and a timer ends the section when that is spent.
 */
#include <linux/hashtable.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <asm/ukl.h>

#include "counters.h"

/* A blocked signal from a fault kills, so these are never held. */
#define NEVER_HELD	(sigmask(SIGKILL) | sigmask(SIGSTOP) | sigmask(SIGSEGV) | \
			 sigmask(SIGBUS) | sigmask(SIGILL) | sigmask(SIGTRAP) | \
			 sigmask(SIGFPE) | sigmask(SIGSYS))

/*
 * One for each thread that has ever begun a section. Only that thread, its
 * timer and the scheduler on its CPU use it.
 */
struct section {
	struct hlist_node node;
	struct task_struct *task;
	struct hrtimer timer;
	struct callback_head overrun;	/* closes the section, in the thread */
	struct rcu_head rcu;
	sigset_t held;			/* the signals that the section blocked */
	unsigned long token;		/* names the latest section */
	bool open;			/* from begin until close_section() */
	bool in_budget;			/* from begin until that, or the timer */
	bool deferred;			/* a switch is owed */
};

DEFINE_STATIC_KEY_FALSE(__ukl_sections_used);

/* By task. Readers use RCU, and writers take the lock. */
static DEFINE_HASHTABLE(sections, 8);
static DEFINE_SPINLOCK(sections_lock);

/*
 * Returns @task's record, or NULL if it has never begun a section. Only @task
 * frees the record, so it stays valid for a caller that runs as @task.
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

	if (!section || !READ_ONCE(section->in_budget))
		return false;
	section->deferred = true;
	__ukl_count(deferred);
	return true;
}

/*
 * Ends @section if it is open: stops its timer, lets its signals through, and
 * asks for any switch that it has put off.
 *
 * Context: Process context, in the section's own thread, with IRQs on. Waits
 * for budget_spent() if that is running. Takes and releases the thread's
 * pi_lock and siglock.
 */
static void close_section(struct section *section)
{
	sigset_t mask;

	if (!section->open)
		return;
	hrtimer_cancel(&section->timer);
	if (!section->in_budget)
		task_work_cancel(current, &section->overrun);
	WRITE_ONCE(section->in_budget, false);
	section->open = false;

	/* A call such as ppoll() may be about to put an older mask back. */
	sigandnsets(&current->saved_sigmask, &current->saved_sigmask, &section->held);
	sigandnsets(&mask, &current->blocked, &section->held);
	set_current_blocked(&mask);

	guard(irqsave)();
	if (section->deferred) {
		set_tsk_need_resched(current);
		set_preempt_need_resched();
	}
}

/*
 * Closes a section that has outlasted its budget.
 *
 * Context: Process context, in the section's own thread, from task_work_run().
 * That is usually as the thread leaves the kernel or exits, but ptrace stops
 * and io_uring run it too. Takes the locks that close_section() does.
 */
static void close_overrun(struct callback_head *work)
{
	close_section(container_of(work, struct section, overrun));
}

/*
 * The timer of a section. It lets the scheduler take the CPU again, and leaves
 * the rest to close_overrun(), because only a thread may change its own signal
 * mask.
 *
 * Context: Hard IRQ.
 */
static enum hrtimer_restart budget_spent(struct hrtimer *timer)
{
	struct section *section = container_of(timer, struct section, timer);

	WRITE_ONCE(section->in_budget, false);
	__ukl_count(overruns);
	/* This fails only if the thread is exiting. */
	task_work_add(section->task, &section->overrun, TWA_SIGNAL);
	return HRTIMER_NORESTART;
}

/*
 * Makes the current thread's record, or returns NULL for lack of memory. The
 * first one also patches our hook into the scheduler.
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
	init_task_work(&section->overrun, close_overrun);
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
	sigset_t mask;

	if (!budget_ns || budget_ns > UKL_SECTION_MAX_NS)
		return -EINVAL;
	section = section_of(current) ?: new_section();
	if (!section)
		return -ENOMEM;
	if (READ_ONCE(section->in_budget))
		return 0;
	close_section(section);

	siginitsetinv(&mask, NEVER_HELD);
	sigandnsets(&section->held, &mask, &current->blocked);
	sigorsets(&mask, &mask, &current->blocked);
	set_current_blocked(&mask);

	section->open = true;
	section->deferred = false;
	WRITE_ONCE(section->in_budget, true);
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
 * Takes the parent's section and batching away from a new @child. It has a copy
 * of the signal mask and of the batching flag, but nothing that would end them.
 *
 * Context: Process context, in the parent, from copy_thread(). @child cannot
 * run yet, so it needs no lock.
 */
void __ukl_copy_thread(struct task_struct *child)
{
	struct section *section = section_of(current);

	task_thread_info(child)->status &= ~UKL_TS_BATCHING;
	if (section && section->open)
		sigandnsets(&child->blocked, &child->blocked, &section->held);
}

/*
 * Closes @task's section and frees its record, on exec and exit. @task is
 * current, except after a fork that failed, and then it has no record.
 *
 * Context: Process context. Does not sleep. Takes and releases sections_lock,
 * and the locks that close_section() does.
 */
void __ukl_forget_section(struct task_struct *task)
{
	struct section *section = section_of(task);

	if (!section)
		return;
	close_section(section);
	scoped_guard(spinlock, &sections_lock)
		hash_del_rcu(&section->node);
	kfree_rcu(section, rcu);
}
