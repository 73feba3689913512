// SPDX-License-Identifier: GPL-2.0
/*
 * Batches of sends, for which the device is notified only once.
 *
 * A batching thread's packets go into virtio-net's ring as usual, so nothing is
 * reordered, and only the notification waits. Any other sender's notification
 * covers them. Otherwise ours goes when the batch ends or fills, when the
 * thread loses its CPU, or at the next tick.
 *
 * A thread batches because it has asked to, or because busy.c has seen it send a
 * burst of replies.
 */
#include <linux/irq_work.h>
#include <linux/netdevice.h>
#include <linux/virtio.h>
#include <asm/ukl.h>

#include "virtio.h"

/* A batch is full at this many. */
#define MAX_PACKETS	64

/* The ring that this CPU owes a notification. A reference to its device keeps it alive. */
DEFINE_PER_CPU(struct virtqueue *, __ukl_held_queue);
static DEFINE_PER_CPU(struct netdev_queue *, held_txq);
static DEFINE_PER_CPU(unsigned int, held_packets);

DEFINE_PER_CPU(bool, __ukl_may_hold);

/*
 * Whether the device may be waiting to hear of the packets in @queue. One that
 * is still working through its ring is not, and a notification costs a VM exit.
 * The ring can be asked only under the lock of @txq, and only while that runs.
 *
 * Context: Any context, with IRQs off. Never waits for the lock.
 */
static bool wants_notification(struct netdev_queue *txq, struct virtqueue *queue)
{
	bool wanted;

	/* The device must see the packets first. */
	mb();
	if (!__netif_tx_trylock(txq))
		return true;
	wanted = netif_tx_queue_stopped(txq) || virtqueue_kick_prepare(queue);
	__netif_tx_unlock(txq);
	return wanted;
}

/*
 * Sends the notification that this CPU owes, if it owes one.
 *
 * Context: Process context, perhaps with a transmit queue locked, or an
 * irq_work in hard IRQ. Does not sleep. Turns IRQs off, which is all that
 * guards the per-CPU state.
 */
static void notify_held_queue(struct irq_work *unused)
{
	struct netdev_queue *txq;
	struct virtqueue *queue;

	guard(irqsave)();
	queue = __this_cpu_xchg(__ukl_held_queue, NULL);
	/* Without the driver no queue is ever held, and virtio's functions may not exist. */
	if (!IS_BUILTIN(CONFIG_VIRTIO_NET) || !queue)
		return;
	txq = __this_cpu_read(held_txq);
	if (wants_notification(txq, queue)) {
		__ukl_count(notified);
		virtqueue_notify(queue);
	}
	dev_put(txq->dev);
}

/*
 * Sends the notification that this CPU owes, if it owes one.
 *
 * Context: Any context but an NMI. Does not sleep.
 */
void __ukl_end_batch(void)
{
	if (raw_cpu_read(__ukl_held_queue))
		notify_held_queue(NULL);
}

static DEFINE_PER_CPU(struct irq_work, at_tick) = IRQ_WORK_INIT_LAZY(notify_held_queue);
static DEFINE_PER_CPU(struct irq_work, at_once) = IRQ_WORK_INIT(notify_held_queue);

/*
 * Makes @queue the ring that this CPU owes a notification, after any other has had its own.
 *
 * Context: Softirqs are off, and @txq is locked. Turns IRQs off while it works.
 */
static noinline void begin_batch(struct netdev_queue *txq, struct virtqueue *queue)
{
	guard(irqsave)();
	notify_held_queue(NULL);
	dev_hold(txq->dev);
	__this_cpu_write(held_txq, txq);
	__this_cpu_write(__ukl_held_queue, queue);
	__this_cpu_write(held_packets, 0);
	irq_work_queue(this_cpu_ptr(&at_tick));
}

/*
 * Adds the packet that has just been put in @queue to this CPU's batch. Returns
 * whether the driver may leave it unannounced, which it may not when the batch
 * or the ring is full.
 *
 * Context: From virtio-net, in a batching thread, with softirqs off and @txq
 * locked. An interrupt may end the batch at any point. The packet is in the ring
 * already, so that notification covers it.
 */
bool __ukl_hold_packet(struct netdev_queue *txq, struct virtqueue *queue)
{
	if (unlikely(this_cpu_read(__ukl_held_queue) != queue))
		begin_batch(txq, queue);
	__ukl_count(batched);
	return __this_cpu_inc_return(held_packets) % MAX_PACKETS && !netif_xmit_stopped(txq);
}

/*
 * Arranges for the notification that this CPU owes to be sent soon, because the
 * CPU is changing tasks. The scheduler's locks are held, so the work is left to
 * an interrupt.
 *
 * Context: From __ukl_switch_to(), with IRQs off.
 */
void __ukl_release_on_switch(void)
{
	irq_work_queue(this_cpu_ptr(&at_once));
}

/*
 * Turns this thread's batching on or off, and returns the old setting. Turning
 * it off sends the owed notification. Only shortcut mode batches.
 *
 * Context: Process context. Takes no lock, and does not sleep.
 */
long __ukl_set_batching(long on)
{
	u32 *status = &current_thread_info()->status;
	bool old = *status & UKL_TS_BATCHING;

	if (on && UKL_REVIEWED_BATCHING && __ukl_direct) {
		*status |= UKL_TS_BATCHING;
	} else if (old) {
		*status &= ~UKL_TS_BATCHING;
		__ukl_end_batch();
	}
	return old;
}
