// SPDX-License-Identifier: GPL-2.0
/*
 * TCP's frames, straight into virtio-net's ring.
 *
 * This stands in for the queueing discipline and the driver's start_xmit(), and
 * only when they would pass the frame on at once.
 *
 * Linux has the device interrupt when a frame has left. Usually nothing waits
 * for that, so this path asks for no interrupt, and the next send or receive
 * frees the frame. The ring is *watched* again, with its interrupt on:
 *
 * - before TCP looks at how much of a socket's data is still in this host;
 * - before the device's statistics are read, and before it closes;
 * - when any other frame is sent, or the ring fills;
 * - after WATCH_DELAY, at the latest.
 *
 * This file is included at the end of drivers/net/virtio_net.c.
 */
#include <net/sch_generic.h>

#include "virtio.h"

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
 * Frees the frames that have left @sq. Its interrupt is then off, unless it was
 * on for frames that are still there.
 *
 * Context: @txq is locked and running, with softirqs off.
 */
static __always_inline void reap_ring(struct send_queue *sq, struct netdev_queue *txq)
{
	bool was_watched;

	if (__ukl_ring_is_quiet(sq->vq))
		return;
	was_watched = __ukl_ring_mute(sq->vq);
	if (__ukl_ring_has_used(sq->vq))
		free_old_xmit(sq, txq, true);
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

/*
 * Whether the queueing discipline of @txq would pass a frame straight on.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static __always_inline bool is_idle_queue(struct netdev_queue *txq)
{
	const unsigned int plain = TCQ_F_NOLOCK | TCQ_F_CAN_BYPASS;
	struct Qdisc *qdisc = rcu_dereference_bh(txq->qdisc);

	/* In this order, because a CPU that is running it may put a frame back. */
	return (qdisc->flags & plain) == plain && !qdisc_is_running(qdisc) &&
	       nolock_qdisc_is_empty(qdisc);
}

/*
 * Whether the data of @skb is in plain pages, and nobody waits to hear when it has left.
 *
 * Context: Any context. The caller owns @skb.
 */
static __always_inline bool is_plain_data(const struct sk_buff *skb)
{
	const struct skb_shared_info *shinfo = skb_shinfo(skb);

	return !shinfo->tx_flags && !(shinfo->flags & SKBFL_ZEROCOPY_ENABLE) && !shinfo->frag_list &&
	       skb_frags_readable(skb);
}

/*
 * Makes @skb a frame that its device takes as it is, if that needs no more than
 * a checksum. Returns whether it is one.
 *
 * Context: Softirqs are off. The caller owns @skb, and its headers.
 */
static __always_inline bool finish_frame(struct sk_buff *skb)
{
	if (!is_plain_data(skb))
		return false;
	if (skb_is_gso(skb))
		return !netif_needs_gso(skb, netif_skb_features(skb));
	return skb->ip_summed != CHECKSUM_PARTIAL || skb->dev->features & NETIF_F_HW_CSUM ||
	       !skb_checksum_help(skb);
}

/*
 * The size of a table for a frame that has a head and @frags other pieces.
 *
 * Context: Any context.
 */
static __always_inline unsigned int table_size(unsigned int frags)
{
	return (frags + 1) * sizeof(struct vring_desc);
}

/*
 * Puts @skb, which is in pieces, in the ring of @sq. The first piece is the @len bytes
 * at @start, in its head. Their table goes at the start of that head.
 *
 * Context: The queue is locked, and its ring has room for a table. The caller owns
 * the headroom of @skb, which has room for it too.
 */
static __always_inline void add_pieces(struct send_queue *sq, struct sk_buff *skb, const u8 *start,
				       unsigned int len)
{
	const unsigned int frags = skb_shinfo(skb)->nr_frags;
	const skb_frag_t *frag = skb_shinfo(skb)->frags;
	struct vring_desc *piece = (void *)skb->head;
	const phys_addr_t table = __pa(piece);

	piece->addr = (__force __virtio64)(table + (start - (u8 *)piece));
	piece->len = (__force __virtio32)len;
	for (unsigned int next = 1; next <= frags; next++, frag++) {
		piece->flags = (__force __virtio16)VRING_DESC_F_NEXT;
		piece->next = (__force __virtio16)next;
		piece++;
		piece->addr = (__force __virtio64)(page_to_phys(skb_frag_page(frag)) +
						   skb_frag_off(frag));
		piece->len = (__force __virtio32)skb_frag_size(frag);
	}
	piece->flags = 0;
	piece->next = 0;
	__ukl_ring_add(sq->vq, table, table_size(frags), VRING_DESC_F_INDIRECT, skb_to_ptr(skb, false),
		       NULL);
}

/*
 * Whether the device of @vi takes its usual header in one piece with a frame's own.
 *
 * Context: Any context.
 */
static __always_inline bool takes_joined_header(const struct virtnet_info *vi)
{
	return vi->any_header_sg && vi->hdr_len == sizeof(struct virtio_net_hdr_mrg_rxbuf);
}

/*
 * Puts @skb in the ring of @sq, with virtio's header in its headroom. Returns false,
 * having done nothing that matters, if it does not fit.
 *
 * Context: The queue is locked. The caller owns @skb, and its headroom.
 */
static __always_inline bool add_frame(struct virtnet_info *vi, struct send_queue *sq,
				      struct sk_buff *skb)
{
	const unsigned int frags = skb_shinfo(skb)->nr_frags;
	struct virtio_net_hdr_mrg_rxbuf *header = (void *)skb->data - sizeof(*header);
	const unsigned int len = sizeof(*header) + skb_headlen(skb);

	if (!takes_joined_header(vi) || !__ukl_ring_has_room(sq->vq, frags ? VRING_DESC_F_INDIRECT : 0) ||
	    skb_headroom(skb) < (frags ? table_size(frags) : 0) + sizeof(*header) ||
	    virtio_net_hdr_from_skb(skb, &header->hdr, true, false, 0))
		return false;
	header->num_buffers = 0;

	if (frags)
		add_pieces(sq, skb, (u8 *)header, len);
	else
		__ukl_ring_add(sq->vq, __pa(header), len, 0, skb_to_ptr(skb, false), NULL);
	return true;
}

/*
 * Tells the device of the frames in @sq, unless they are part of a batch.
 *
 * Context: @txq is locked, with softirqs off.
 */
static __always_inline void announce_frames(struct send_queue *sq, struct netdev_queue *txq)
{
	if (__ukl_defers_kick(txq, sq->vq) || !virtqueue_kick_prepare(sq->vq) ||
	    !virtqueue_notify(sq->vq))
		return;
	u64_stats_update_begin(&sq->stats.syncp);
	u64_stats_inc(&sq->stats.kicks);
	u64_stats_update_end(&sq->stats.syncp);
}

/*
 * Does the rest of the driver's work for the frame of @len bytes that has just been
 * put in the ring of @sq.
 *
 * Context: @txq is locked, with softirqs off.
 */
static __always_inline void finish_sending(struct send_queue *sq, struct netdev_queue *txq,
					   unsigned int len)
{
	netdev_tx_sent_queue(txq, len);
	txq_trans_update(txq);
	if (unlikely(sq->vq->num_free < 2 + MAX_SKB_FRAGS))
		check_sq_full_and_disable(netdev_priv(txq->dev), txq->dev, sq);
	else if (unlikely(netif_xmit_stopped(txq)))
		virtqueue_napi_schedule(&sq->napi, sq->vq);
	announce_frames(sq, txq);
}

/*
 * Lets go of @txq, whose ring may now have frames that nothing watches.
 *
 * Context: @txq is locked, with softirqs off. Releases that lock.
 */
static __always_inline void close_queue(struct netdev_queue *txq)
{
	__netif_tx_unlock(txq);
	if (unlikely(!timer_pending(&watch_timer)))
		timer_reduce(&watch_timer, jiffies + WATCH_DELAY);
}

/*
 * Picks the queue of the virtio-net device @dev for @skb. If that can take a frame at
 * once, it is returned locked, with its ring reaped and stored in @sq. Otherwise the
 * result is NULL.
 *
 * Context: The caller holds the RCU read lock, with softirqs off. close_queue()
 * releases the lock.
 */
static __always_inline struct netdev_queue *open_queue(struct net_device *dev, struct sk_buff *skb,
						       struct send_queue **sq)
{
	struct netdev_queue *txq = netdev_get_tx_queue(dev, 0);
	struct virtnet_info *vi = netdev_priv(dev);

	*sq = vi->sq;
	if (dev->real_num_tx_queues > 1) {
		txq = netdev_core_pick_tx(dev, skb, NULL);
		*sq += skb_get_queue_mapping(skb);
	}
	if (unlikely(!is_idle_queue(txq)))
		return NULL;

	__netif_tx_lock(txq, smp_processor_id());
	if (!is_open_ring(*sq, txq)) {
		close_queue(txq);
		return NULL;
	}
	reap_ring(*sq, txq);
	return txq;
}

/*
 * Sends @skb, a whole Ethernet frame of TCP's, if its device is virtio-net and
 * can take it at once. Returns whether it has. If not, @skb is still good.
 *
 * Context: The caller holds the RCU read lock, with softirqs off, and owns the
 * headers of @skb. Takes and releases the lock of the device's queue.
 */
bool __ukl_virtio_transmit(struct sk_buff *skb)
{
	struct net_device *dev = skb->dev;
	struct netdev_queue *txq;
	struct send_queue *sq;
	bool is_added;

	if (dev->netdev_ops != &virtnet_netdev || !finish_frame(skb))
		return false;
	txq = open_queue(dev, skb, &sq);
	if (!txq)
		return false;
	is_added = add_frame(netdev_priv(dev), sq, skb);
	if (likely(is_added))
		finish_sending(sq, txq, skb->len);
	close_queue(txq);
	return is_added;
}
