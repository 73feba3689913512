// SPDX-License-Identifier: GPL-2.0
/*
 * virtio-net's receive ring: short ways to take a buffer, and to replace it.
 *
 * Each skb, and each buffer, is just what the driver would have made. TCP works
 * its window out from their sizes. XDP cannot be in use, because it needs BPF.
 *
 * This file is included at the end of drivers/net/virtio_net.c.
 */
#include "../ip/ip.h"
#include "../spares.h"
#include "virtio.h"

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
			folio_put(virt_to_folio(header));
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
 * Stands in for receive_buf() if the @len bytes from @header, in a buffer of @size
 * bytes, are one whole frame. Returns whether it has.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static __always_inline bool receive_frame(struct receive_queue *rq,
					  struct virtio_net_hdr_mrg_rxbuf *header, unsigned int len,
					  unsigned int size)
{
	struct virtio_net_hdr offloads;
	unsigned int sum_start;
	struct sk_buff *skb;

	if (len < sizeof(*header) + ETH_HLEN || len > size)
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
	__ukl_receive_frame(&rq->napi, skb);
	return true;
}

/*
 * Gives the ring of @rq the next @count buffers of the page in hand, of @size bytes each.
 *
 * Context: The caller owns that ring, which has room and takes physical addresses.
 */
static __always_inline void cut_buffers(struct receive_queue *rq, unsigned int size, unsigned int count)
{
	struct page_frag *frag = &rq->alloc_frag;

	page_ref_add(frag->page, count);
	__ukl_ring_add_row(rq->vq, page_address(frag->page) + frag->offset, size, count,
			   mergeable_len_to_ctx(size, 0));
	frag->offset += count * size;
}

/*
 * Stands in for add_recvbuf_mergeable(), for a run of buffers of @size bytes from one page.
 * It leaves one place in the ring. Returns false if the driver must make the next buffer.
 *
 * Context: As for cut_buffers(). The ring has room for two.
 */
static __always_inline bool add_buffers(struct receive_queue *rq, unsigned int size)
{
	struct page_frag *frag = &rq->alloc_frag;
	unsigned int room, fitting;

	if (!skb_page_frag_refill(size, frag, GFP_ATOMIC))
		return false;
	room = frag->size - frag->offset;
	fitting = room / size;
	if (fitting > 1)
		cut_buffers(rq, size, min(fitting, rq->vq->num_free) - 1);
	else if (frag->offset)
		/* The last buffer of a page has all that is left. */
		cut_buffers(rq, room, 1);
	else
		return false;
	return true;
}

/*
 * Fills the ring of @rq, which has room. The driver adds the last buffer, and so
 * notifies the device. If memory is short, its worker tries again later.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static noinline void refill_ring(struct virtnet_info *vi, struct receive_queue *rq)
{
	const unsigned int size = get_mergeable_buf_len(rq, &rq->mrg_avg_pkt_len, 0);
	const bool is_plain = !rq->do_dma && __ukl_ring_has_room(rq->vq, VRING_DESC_F_WRITE);

	while (is_plain && rq->vq->num_free > 1)
		if (!add_buffers(rq, size) && add_recvbuf_mergeable(vi, rq, GFP_ATOMIC))
			break;
	if (try_fill_recv(vi, rq, GFP_ATOMIC))
		return;

	guard(spinlock)(&vi->refill_lock);
	if (vi->refill_enabled)
		schedule_delayed_work(&vi->refill, 0);
}

/*
 * Stands in for virtnet_receive(), for a ring of mergeable buffers.
 *
 * Context: Softirqs are off, in the poll that owns @rq.
 */
static __always_inline int receive_frames(struct virtnet_info *vi, struct receive_queue *rq, int budget)
{
	struct virtnet_rq_stats stats = {};
	unsigned int len, unused_xdp = 0;
	void *buffer, *context;
	int frames = 0;

	for (; frames < budget && (buffer = virtnet_rq_get_buf(rq, &len, &context)); frames++) {
		if (receive_frame(rq, buffer, len, mergeable_ctx_to_truesize(context)))
			u64_stats_add(&stats.bytes, len - sizeof(struct virtio_net_hdr_mrg_rxbuf));
		else
			receive_buf(vi, rq, buffer, len, context, &unused_xdp, &stats);
	}
	if (rq->vq->num_free > umin(budget, virtqueue_get_vring_size(rq->vq)) / 2)
		refill_ring(vi, rq);

	u64_stats_update_begin(&rq->stats.syncp);
	u64_stats_add(&rq->stats.packets, frames);
	u64_stats_add(&rq->stats.bytes, u64_stats_read(&stats.bytes));
	u64_stats_add(&rq->stats.drops, u64_stats_read(&stats.drops));
	u64_stats_update_end(&rq->stats.syncp);
	return frames;
}
