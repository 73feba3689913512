// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers of one descriptor, in a plain ring: a split one, whose device takes
 * physical addresses. x86 and every such device are little-endian.
 *
 * This file is included at the end of drivers/virtio/virtio_ring.c. It keeps
 * that file's records, so either file's functions may take what the other's
 * have added.
 */
#include "virtio.h"

/*
 * Whether the ring @vq is plain, and works.
 *
 * Context: Any context.
 */
static __always_inline bool is_plain_ring(const struct vring_virtqueue *vq)
{
	return !(vq->packed_ring | vq->use_dma_api | vq->broken | vq->premapped);
}

/*
 * Whether the device has been told not to interrupt for the plain ring @vq.
 *
 * Context: The caller owns the ring.
 */
static __always_inline bool is_muted_ring(const struct vring_virtqueue *vq)
{
	return vq->split.avail_flags_shadow & VRING_AVAIL_F_NO_INTERRUPT;
}

/*
 * Whether the device has finished with a buffer of the split ring @vq that has not been taken.
 *
 * Context: The caller owns the ring.
 */
static __always_inline bool has_used_buffer(const struct vring_virtqueue *vq)
{
	return vq->last_used_idx != (__force u16)READ_ONCE(vq->split.vring.used->idx);
}

/*
 * Whether __ukl_ring_add() can give @queue a descriptor with these @flags.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_has_room(const struct virtqueue *queue, u16 flags)
{
	const struct vring_virtqueue *vq = to_vvq(queue);

	return is_plain_ring(vq) && queue->num_free && (vq->indirect || !(flags & VRING_DESC_F_INDIRECT));
}

/*
 * Offers the device one descriptor. With VRING_DESC_F_INDIRECT in @flags it
 * describes a table of others, which stays the caller's.
 *
 * Context: The caller owns the ring, which has room.
 */
void __ukl_ring_add(struct virtqueue *queue, phys_addr_t address, u32 len, u16 flags, void *token,
		    void *context)
{
	struct vring_virtqueue *vq = to_vvq(queue);
	struct vring_virtqueue_split *split = &vq->split;
	const unsigned int head = vq->free_head;
	struct vring_desc_state_split *state = &split->desc_state[head];
	struct vring_desc_extra *extra = &split->desc_extra[head];
	struct vring_desc *descriptor = &split->vring.desc[head];
	struct vring_avail *offers = split->vring.avail;
	u16 index = split->avail_idx_shadow;

	descriptor->addr = (__force __virtio64)address;
	descriptor->len = (__force __virtio32)len;
	descriptor->flags = (__force __virtio16)flags;
	extra->flags = flags;
	state->data = token;
	state->indir_desc = context;
	vq->free_head = extra->next;
	queue->num_free--;

	offers->ring[index & (split->vring.num - 1)] = (__force __virtio16)head;
	/* The device must see the descriptor before the index that offers it. */
	virtio_wmb(vq->weak_barriers);
	split->avail_idx_shadow = ++index;
	WRITE_ONCE(offers->idx, (__force __virtio16)index);
	vq->num_added++;
}

/*
 * virtqueue_get_buf_ctx(), with a short way for a buffer of one descriptor while
 * the ring's interrupt is off.
 *
 * Context: The caller owns the ring.
 */
void *__ukl_get_buf(struct virtqueue *queue, unsigned int *len, void **context)
{
	struct vring_virtqueue *vq = to_vvq(queue);
	struct vring_virtqueue_split *split = &vq->split;
	struct vring_desc_state_split *state;
	struct vring_used_elem *used;
	unsigned int head;
	void *token;

	if (!UKL_RINGS || !__ukl_direct || !is_plain_ring(vq) || !is_muted_ring(vq))
		return virtqueue_get_buf_ctx(queue, len, context);
	if (!has_used_buffer(vq))
		return NULL;

	/* The entry is read only after the index that announced it. */
	virtio_rmb(vq->weak_barriers);
	used = &split->vring.used->ring[vq->last_used_idx & (split->vring.num - 1)];
	head = (__force u32)READ_ONCE(used->id);
	if (head >= split->vring.num)
		return virtqueue_get_buf_ctx(queue, len, context);
	state = &split->desc_state[head];
	token = state->data;
	/* Linux deals with a chain, with a table that it must free, and with a device that errs. */
	if (!token || (__force u16)split->vring.desc[head].flags & VRING_DESC_F_NEXT ||
	    (vq->indirect && state->indir_desc))
		return virtqueue_get_buf_ctx(queue, len, context);

	*len = (__force u32)READ_ONCE(used->len);
	if (context && !vq->indirect)
		*context = state->indir_desc;
	state->data = NULL;
	split->desc_extra[head].next = vq->free_head;
	vq->free_head = head;
	queue->num_free++;
	vq->last_used_idx++;
	return token;
}

/*
 * Whether the interrupt of @queue is known to be off.
 *
 * Context: Any context. Unless the caller owns the ring, the answer may be old.
 */
bool __ukl_ring_is_muted(const struct virtqueue *queue)
{
	const struct vring_virtqueue *vq = to_vvq(queue);

	/* Whoever changes it also looks at the ring afterwards. */
	return !vq->packed_ring && data_race(is_muted_ring(vq));
}

/*
 * Turns the interrupt of @queue off, and returns whether it may have been on.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_mute(struct virtqueue *queue)
{
	if (__ukl_ring_is_muted(queue))
		return false;
	virtqueue_disable_cb(queue);
	return true;
}

/*
 * Whether the device may have finished with a buffer that has not been taken.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_has_used(const struct virtqueue *queue)
{
	return more_used(to_vvq(queue));
}

/*
 * Whether the interrupt of @queue is known to be off, and no buffer is waiting to be taken.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_is_quiet(const struct virtqueue *queue)
{
	const struct vring_virtqueue *vq = to_vvq(queue);

	return !vq->packed_ring && is_muted_ring(vq) && !has_used_buffer(vq);
}

/*
 * Whether every buffer that was added to @queue has been taken.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_is_empty(const struct virtqueue *queue)
{
	return queue->num_free == virtqueue_get_vring_size(queue);
}

/*
 * Whether @queue may have buffers in it for which no interrupt will come.
 *
 * Context: Any context. Unless the caller owns the ring, the answer may be old.
 */
bool __ukl_ring_is_unwatched(const struct virtqueue *queue)
{
	return (to_vvq(queue)->packed_ring || __ukl_ring_is_muted(queue)) &&
	       READ_ONCE(queue->num_free) != virtqueue_get_vring_size(queue);
}
