// SPDX-License-Identifier: GPL-2.0
/*
 * Freeing the frames that have left virtio-net's transmit ring.
 *
 * Linux has the device interrupt when a frame has left. Usually nothing waits
 * for that, so the fast paths ask for no interrupt, and the next send or receive
 * frees the frame. The ring is *watched* again, with its interrupt on:
 *
 * - before TCP looks at how much of a socket's data is still in this host;
 * - before the device's statistics are read, and before it closes;
 * - when any other frame is sent, or the ring fills;
 * - after WATCH_DELAY, at the latest.
 *
 * This file is included at the end of drivers/net/virtio_net.c.
 */
#include <net/hotdata.h>
#include <net/tcp.h>

#include "virtio.h"

/* Frames are taken from the ring this many at a time. */
#define REAP_BATCH	16

/* It is as long as TCP delays an ACK, so that one tick of an idle guest serves both. */
#define WATCH_DELAY	(HZ / 25)

static void watch_every_ring(struct timer_list *unused);
static DEFINE_TIMER(watch_timer, watch_every_ring);

/*
 * Frees the frames that have left @sq, and turns its interrupt on.
 *
 * Context: @txq is locked and running, with softirqs off.
 */
static void watch_ring(struct send_queue *sq, struct netdev_queue *txq)
{
	do {
		virtqueue_disable_cb(sq->vq);
		free_old_xmit(sq, txq, true);
	} while (!virtqueue_enable_cb_delayed(sq->vq));
}

/*
 * tcp_wfree(), which is needed only if the socket of @frame is waiting for frames to leave.
 *
 * Context: Softirqs are off.
 */
static __always_inline void uncharge_frame(struct sk_buff *frame)
{
	struct sock *sk = frame->sk;

	/* The byte that is left keeps the socket alive. */
	atomic_sub(frame->truesize - 1, &sk->sk_wmem_alloc.refs);
	/* A sender sets its flag and then reads that count, so one of us sees the other. */
	smp_mb__after_atomic();
	if (unlikely(test_bit(TSQ_THROTTLED, &sk->sk_tsq_flags))) {
		frame->truesize = 1;
		tcp_wfree(frame);
	} else {
		sk_free(sk);
	}
}

/*
 * napi_consume_skb(), with a short way for the usual frame: a clone of a segment that
 * TCP still has, which needs only to give up its shares.
 *
 * Context: Softirqs are off.
 */
static __always_inline void free_frame(struct sk_buff *frame)
{
	struct sk_buff_fclones *pair = container_of(frame, struct sk_buff_fclones, skb2);
	atomic_t *data_users = &skb_shinfo(frame)->dataref;

	if (frame->fclone != SKB_FCLONE_CLONE || frame->nohdr || frame->destructor != tcp_wfree ||
	    frame->_skb_refdst || skb_shared(frame) || skb_has_extensions(frame)) {
		napi_consume_skb(frame, NAPI_POLL_WEIGHT);
		return;
	}
	if (unlikely(atomic_dec_and_test(data_users))) {
		/* Only this frame had the data, so Linux frees that too. */
		atomic_set(data_users, 1);
		napi_consume_skb(frame, NAPI_POLL_WEIGHT);
		return;
	}
	uncharge_frame(frame);
	if (unlikely(refcount_dec_and_test(&pair->fclone_ref)))
		kmem_cache_free(net_hotdata.skbuff_fclone_cache, pair);
}

/*
 * Stands in for free_old_xmit() while the interrupt of @sq is off. That function takes
 * over at a frame that was not sent as the fast paths send theirs.
 *
 * Context: @txq is locked and running, with softirqs off.
 */
static noinline void free_frames(struct send_queue *sq, struct netdev_queue *txq)
{
	void *tokens[REAP_BATCH] __uninitialized;
	unsigned int count, frames = 0, bytes = 0;

	do {
		count = __ukl_ring_take(sq->vq, tokens, REAP_BATCH,
					VIRTIO_XDP_FLAG | VIRTIO_ORPHAN_FLAG);
		for (unsigned int i = 0; i < count; i++) {
			struct sk_buff *frame = tokens[i];

			bytes += frame->len;
			free_frame(frame);
		}
		frames += count;
	} while (count == REAP_BATCH);

	netdev_tx_completed_queue(txq, frames, bytes);
	u64_stats_update_begin(&sq->stats.syncp);
	u64_stats_add(&sq->stats.packets, frames);
	u64_stats_add(&sq->stats.bytes, bytes);
	u64_stats_update_end(&sq->stats.syncp);
	if (unlikely(__ukl_ring_has_used(sq->vq)))
		free_old_xmit(sq, txq, true);
}

/*
 * Frees the frames that have left @sq. Its interrupt is then off, unless it was
 * on for frames that are still there.
 *
 * Context: @txq is locked and running, with softirqs off.
 */
static __always_inline void reap_ring(struct send_queue *sq, struct netdev_queue *txq)
{
	const bool was_watched = __ukl_ring_mute(sq->vq);

	if (__ukl_ring_has_used(sq->vq))
		free_frames(sq, txq);
	if (was_watched && !__ukl_ring_is_empty(sq->vq))
		watch_ring(sq, txq);
}

/*
 * Whether the fast path may work on the ring of @sq now.
 *
 * Context: @txq is locked, with softirqs off.
 */
static __always_inline bool is_open_ring(struct send_queue *sq, struct netdev_queue *txq)
{
	/* Without NAPI, the driver disowns each frame as it sends it. */
	return likely(!netif_xmit_frozen_or_stopped(txq) && sq->napi.weight && !sq->reset);
}

/*
 * Watches the ring of queue @index of the virtio-net device @dev, if any frame is
 * in it.
 *
 * Context: The caller holds the RCU read lock, with softirqs off. Takes and
 * releases the queue's lock.
 */
static void watch_queue(struct net_device *dev, unsigned int index)
{
	struct send_queue *sq = &((struct virtnet_info *)netdev_priv(dev))->sq[index];
	struct netdev_queue *txq = netdev_get_tx_queue(dev, index);

	__netif_tx_lock(txq, smp_processor_id());
	if (sq->napi.weight && !sq->reset && !__ukl_ring_is_empty(sq->vq)) {
		/*
		 * Only the driver's own poll may empty a stopped queue, which it then wakes.
		 * If that poll is due, TCP waits for it as on Linux, and it looks once more.
		 */
		if (is_open_ring(sq, txq) && !napi_is_scheduled(&sq->napi))
			watch_ring(sq, txq);
		else
			virtqueue_napi_schedule(&sq->napi, sq->vq);
	}
	__netif_tx_unlock(txq);
}

/*
 * Watches all the rings of the virtio-net device @dev, even those of queues that
 * are no longer in use.
 *
 * Context: Any context. It does nothing where it could not take the queues' locks.
 */
static void __ukl_watch_device(struct net_device *dev)
{
	const struct virtnet_info *vi = netdev_priv(dev);

	if (!UKL_RINGS || !__ukl_direct || irqs_disabled() || in_hardirq())
		return;
	rcu_read_lock_bh();
	for (unsigned int index = 0; index < vi->max_queue_pairs; index++)
		watch_queue(dev, index);
	rcu_read_unlock_bh();
}

/*
 * Watches the rings of all devices.
 *
 * Context: A timer.
 */
static void watch_every_ring(struct timer_list *unused)
{
	struct net_device *dev;
	struct net *net;

	guard(rcu)();
	for_each_net_rcu(net)
		for_each_netdev_rcu(net, dev)
			if (dev->netdev_ops == &virtnet_netdev)
				__ukl_watch_device(dev);
}

/*
 * Has the rings watched after WATCH_DELAY, if that is not yet arranged.
 *
 * Context: Softirqs are off.
 */
static __always_inline void watch_later(void)
{
	if (unlikely(!timer_pending(&watch_timer)))
		timer_reduce(&watch_timer, jiffies + WATCH_DELAY);
}

/*
 * Watches the rings that may hold frames of @sk. A flow can change queues, so
 * that is any of its device's.
 *
 * Context: Process or softirq context. Takes and releases the queues' locks.
 */
void __ukl_virtio_watch_socket(const struct sock *sk)
{
	const struct virtnet_info *vi;
	struct net_device *dev;
	struct dst_entry *route;

	rcu_read_lock_bh();
	route = rcu_dereference_bh(sk->sk_dst_cache);
	dev = route ? dst_dev(route) : NULL;
	if (dev && dev->netdev_ops == &virtnet_netdev && dev->reg_state == NETREG_REGISTERED) {
		vi = netdev_priv(dev);
		for (unsigned int index = 0; index < vi->max_queue_pairs; index++)
			if (__ukl_ring_is_unwatched(vi->sq[index].vq))
				watch_queue(dev, index);
	}
	rcu_read_unlock_bh();
}

/*
 * Whether the transmit ring @queue has asked for no interrupt. One that it shares
 * with the receive ring then has nothing to do for it.
 *
 * Context: The ring's interrupt.
 */
static bool __ukl_ignores_interrupt(struct virtqueue *queue)
{
	return UKL_RINGS && __ukl_direct && __ukl_ring_is_muted(queue);
}
