// SPDX-License-Identifier: GPL-2.0
/*
 * TCP's frames, straight into virtio-net's ring.
 *
 * This stands in for the queueing discipline and the driver's start_xmit(), and
 * only when they would pass the frame on at once.
 *
 * This file is included at the end of drivers/net/virtio_net.c, after sent.c.
 */
#include <net/sch_generic.h>

#include "virtio.h"

/* __pa() for a place in an skb's head, which is never a part of the kernel's image. */
#define head_address(place)	((unsigned long)(place) - PAGE_OFFSET)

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
 * Makes @skb a frame that its device takes as it is, if that needs no more than
 * a checksum. Returns whether it is one.
 *
 * Context: Softirqs are off. The caller owns @skb, and its headers.
 */
static __always_inline bool finish_frame(struct sk_buff *skb)
{
	struct skb_shared_info *shinfo = skb_shinfo(skb);

	/* Someone waits to hear when it has left, or its data is not in plain pages. */
	if (shinfo->tx_flags || shinfo->flags & SKBFL_ZEROCOPY_ENABLE || shinfo->frag_list ||
	    !skb_frags_readable(skb))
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
 * Describes the pieces of @skb in a table at the start of its head. The first piece is
 * the @len bytes at @start, in that head too.
 *
 * Context: The caller owns the headroom of @skb, which has room for the table.
 */
static __always_inline void describe_pieces(struct sk_buff *skb, const void *start, unsigned int len)
{
	const unsigned int frags = skb_shinfo(skb)->nr_frags;
	const skb_frag_t *frag = skb_shinfo(skb)->frags;
	struct vring_desc *piece = (void *)skb->head;

	piece->addr = (__force __virtio64)head_address(start);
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
}

/*
 * Puts @skb in the ring of @sq, by the table that describe_pieces() has made.
 *
 * Context: The queue is locked, and its ring has room for a table.
 */
static __always_inline void add_table(struct send_queue *sq, struct sk_buff *skb)
{
	__ukl_ring_add(sq->vq, head_address(skb->head), table_size(skb_shinfo(skb)->nr_frags),
		       VRING_DESC_F_INDIRECT, skb_to_ptr(skb, false));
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
 * Context: The queue is locked, and its ring has room. The caller owns @skb, and its
 * headroom.
 */
static __always_inline bool add_frame(struct virtnet_info *vi, struct send_queue *sq,
				      struct sk_buff *skb)
{
	const unsigned int frags = skb_shinfo(skb)->nr_frags;
	struct virtio_net_hdr_mrg_rxbuf *header = (void *)skb->data - sizeof(*header);
	const unsigned int len = sizeof(*header) + skb_headlen(skb);

	if (!takes_joined_header(vi) ||
	    skb_headroom(skb) < (frags ? table_size(frags) : 0) + sizeof(*header) ||
	    virtio_net_hdr_from_skb(skb, &header->hdr, true, false, 0))
		return false;
	header->num_buffers = 0;

	if (frags) {
		describe_pieces(skb, header, len);
		add_table(sq, skb);
	} else {
		__ukl_ring_add(sq->vq, head_address(header), len, 0, skb_to_ptr(skb, false));
	}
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
	watch_later();
}

/*
 * Picks the queue of the virtio-net device @dev for @skb, which needs a descriptor with
 * these @flags. If that queue can take it at once, it is returned locked, with its ring
 * stored in @sq. Otherwise the result is NULL.
 *
 * Context: The caller holds the RCU read lock, with softirqs off. close_queue()
 * releases the lock.
 */
static __always_inline struct netdev_queue *open_queue(struct net_device *dev, struct sk_buff *skb,
						       u16 flags, struct send_queue **sq)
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
	if (is_open_ring(*sq, txq)) {
		if (__ukl_ring_is_ready((*sq)->vq))
			return txq;
		reap_ring(*sq, txq);
		if (likely(__ukl_ring_has_room((*sq)->vq, flags)))
			return txq;
	}
	close_queue(txq);
	return NULL;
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
	txq = open_queue(dev, skb, skb_shinfo(skb)->nr_frags ? VRING_DESC_F_INDIRECT : 0, &sq);
	if (!txq)
		return false;
	is_added = add_frame(netdev_priv(dev), sq, skb);
	if (likely(is_added))
		finish_sending(sq, txq, skb->len);
	close_queue(txq);
	return is_added;
}
