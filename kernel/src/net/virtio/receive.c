// SPDX-License-Identifier: GPL-2.0
/*
 * virtio-net's receive ring: short ways to take a buffer and to replace it, and
 * polling in place of its interrupt.
 *
 * Each skb, and each buffer, is just what the driver would have made. TCP works
 * its window out from their sizes. XDP cannot be in use, because it needs BPF.
 *
 * This file is included at the end of drivers/net/virtio_net.c, after transmit.c.
 */
#include <net/gro.h>

#include "../spares.h"
#include "virtio.h"

/* The ring that this CPU last took a frame from. It may be gone by now. */
static DEFINE_PER_CPU(int, last_ifindex);
static DEFINE_PER_CPU(unsigned int, last_ring);

/*
 * Returns an skb for the @len bytes of @frame, which is small enough to copy, or
 * NULL for lack of memory.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static __always_inline struct sk_buff *copy_frame(struct receive_queue *rq, void *frame,
						  unsigned int len)
{
	struct sk_buff *skb = take_spare(UKL_SPARE_PACKET, NET_SKB_PAD + NET_IP_ALIGN);

	if (unlikely(!skb)) {
		skb = napi_alloc_skb(&rq->napi, GOOD_COPY_LEN);
		if (!skb)
			return NULL;
		note_spare_size(UKL_SPARE_PACKET, skb);
	}
	__skb_put_data(skb, frame, len);
	return skb;
}

/*
 * Returns an skb for the frame of @len bytes that follows @header, and takes over
 * its buffer of @size bytes. Returns NULL, having done nothing, if the frame
 * would not be wholly in the skb's head, or for lack of memory.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static __always_inline struct sk_buff *wrap_frame(struct receive_queue *rq,
						  struct virtio_net_hdr_mrg_rxbuf *header,
						  unsigned int len, unsigned int size)
{
	struct sk_buff *skb;

	if (len <= GOOD_COPY_LEN) {
		skb = copy_frame(rq, header + 1, len);
		if (skb)
			put_page(virt_to_head_page(header));
		return skb;
	}
	if (sizeof(*header) + len > SKB_WITH_OVERHEAD(size))
		return NULL;
	skb = napi_build_skb(header, size);
	if (skb) {
		skb_reserve(skb, sizeof(*header));
		__skb_put(skb, len);
	}
	return skb;
}

/*
 * Stands in for receive_buf() if @buffer, with @len bytes in it, is one whole
 * frame. Returns whether it has.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static bool __ukl_receive_buffer(struct receive_queue *rq, void *buffer, unsigned int len,
				 void *context, struct virtnet_rq_stats *stats)
{
	struct virtnet_info *vi = rq->vq->vdev->priv;
	struct virtio_net_hdr_mrg_rxbuf *header = buffer;
	const unsigned int size = mergeable_ctx_to_truesize(context);
	struct virtio_net_hdr offloads;
	unsigned int sum_start;
	struct sk_buff *skb;

	if (!UKL_RINGS || !__ukl_direct || !vi->mergeable_rx_bufs || vi->hdr_len != sizeof(*header) ||
	    len < sizeof(*header) + ETH_HLEN || len > size)
		return false;
	len -= sizeof(*header);
	offloads = header->hdr;
	if ((__force u16)header->num_buffers != 1 || offloads.gso_type != VIRTIO_NET_HDR_GSO_NONE)
		return false;

	/* A checksum that is still to be done must be where TCP's would be. */
	sum_start = (__force u16)offloads.csum_start;
	if (offloads.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM &&
	    (sum_start < ETH_HLEN + sizeof(struct iphdr) || sum_start + sizeof(struct tcphdr) > len ||
	     (__force u16)offloads.csum_offset != offsetof(struct tcphdr, check)))
		return false;

	skb = wrap_frame(rq, header, len, size);
	if (!skb)
		return false;
	u64_stats_add(&stats->bytes, len);
	ewma_pkt_len_add(&rq->mrg_avg_pkt_len, len);

	if (offloads.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) {
		skb->ip_summed = CHECKSUM_PARTIAL;
		skb->csum_start = skb_headroom(skb) + sum_start;
		skb->csum_offset = offsetof(struct tcphdr, check);
		skb->transport_header = skb->csum_start;
	} else if (offloads.flags & VIRTIO_NET_HDR_F_DATA_VALID) {
		skb->ip_summed = CHECKSUM_UNNECESSARY;
	}
	skb_record_rx_queue(skb, vq2rxq(rq->vq));
	skb->protocol = eth_type_trans(skb, vi->dev);
	__this_cpu_write(last_ifindex, vi->dev->ifindex);
	__this_cpu_write(last_ring, vq2rxq(rq->vq));
	napi_gro_receive(&rq->napi, skb);
	return true;
}

/*
 * Stands in for add_recvbuf_mergeable() if the page in hand has room for this
 * buffer and another. Returns whether it has.
 *
 * Context: The caller owns the ring of @rq.
 */
static bool __ukl_add_buffer(struct virtnet_info *vi, struct receive_queue *rq)
{
	struct page_frag *frag = &rq->alloc_frag;
	unsigned int size;

	/* With only our own reference left, the driver would begin the page again. */
	if (!UKL_RINGS || !__ukl_direct || rq->do_dma || !frag->page || page_ref_count(frag->page) == 1)
		return false;
	size = get_mergeable_buf_len(rq, &rq->mrg_avg_pkt_len, 0);
	if (frag->offset + 2 * size > frag->size ||
	    !__ukl_ring_add(rq->vq, page_to_phys(frag->page) + frag->offset, size, VRING_DESC_F_WRITE,
			    page_address(frag->page) + frag->offset, mergeable_len_to_ctx(size, 0)))
		return false;
	get_page(frag->page);
	frag->offset += size;
	return true;
}

/*
 * Turns off the interrupt of the ring that this CPU last received from, and
 * takes over its NAPI, as a poll would. Returns that, or NULL if it is in use or
 * gone. The caller must soon call __ukl_virtio_resume(), because closing the
 * device waits for it.
 *
 * Context: Softirqs must be off.
 */
struct napi_struct *__ukl_virtio_suspend(void)
{
	const unsigned int index = __this_cpu_read(last_ring);
	struct receive_queue *rq;
	struct net_device *dev;

	guard(rcu)();
	dev = dev_get_by_index_rcu(&init_net, __this_cpu_read(last_ifindex));
	if (!dev || dev->netdev_ops != &virtnet_netdev || !netif_running(dev) ||
	    index >= dev->real_num_rx_queues)
		return NULL;

	rq = &((struct virtnet_info *)netdev_priv(dev))->rq[index];
	if (!napi_schedule_prep(&rq->napi))
		return NULL;
	virtqueue_disable_cb(rq->vq);
	return &rq->napi;
}

/*
 * Receives what is waiting in the suspended ring of @napi, up to its usual
 * budget, and returns whether that was all. Frames that have left are freed
 * first, as the driver's poll does.
 *
 * Context: Softirqs must be off.
 */
bool __ukl_virtio_poll(struct napi_struct *napi)
{
	struct receive_queue *rq = container_of(napi, struct receive_queue, napi);
	const unsigned int index = vq2rxq(rq->vq);
	struct send_queue *sq = &((struct virtnet_info *)netdev_priv(napi->dev))->sq[index];
	struct netdev_queue *txq = netdev_get_tx_queue(napi->dev, index);
	unsigned int unused_xdp = 0;
	int frames;

	if (!__ukl_ring_has_used(rq->vq))
		return true;

	guard(rcu)();
	__netif_tx_lock(txq, smp_processor_id());
	if (is_open_ring(sq, txq))
		reap_ring(sq, txq);
	__netif_tx_unlock(txq);

	frames = virtnet_receive(rq, napi->weight, &unused_xdp);
	__this_cpu_add(__ukl_cpu_counters.polled, frames);
	if (napi->gro_bitmask)
		napi_gro_flush(napi, false);
	gro_normal_list(napi);
	return frames < napi->weight;
}

/*
 * Gives the suspended ring of @napi back to its interrupt. If frames are waiting,
 * the usual poll runs as soon as softirqs are on.
 *
 * Context: Softirqs must be off.
 */
void __ukl_virtio_resume(struct napi_struct *napi)
{
	virtqueue_napi_complete(napi, container_of(napi, struct receive_queue, napi)->vq, 0);
}
