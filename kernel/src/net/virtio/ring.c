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

/* A buffer of one descriptor. The driver gets its token and its context back. */
struct plain_buffer {
	phys_addr_t address;
	u32 len;
	u16 flags;
	void *token;
	void *context;
};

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
 * How many buffers of the plain ring @vq the device has finished with, that have not been taken.
 *
 * Context: The caller owns the ring.
 */
static __always_inline unsigned int count_used(const struct vring_virtqueue *vq)
{
	return (u16)((__force u16)READ_ONCE(vq->split.vring.used->idx) - vq->last_used_idx);
}

/*
 * Whether this file can give @queue a descriptor with these @flags.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_has_room(const struct virtqueue *queue, u16 flags)
{
	const struct vring_virtqueue *vq = to_vvq(queue);

	return is_plain_ring(vq) && queue->num_free && (vq->indirect || !(flags & VRING_DESC_F_INDIRECT));
}

/*
 * Whether @queue needs no attention before any descriptor is added: it has room, its
 * interrupt is off, and no buffer is waiting to be taken.
 *
 * Context: The caller owns the ring.
 */
bool __ukl_ring_is_ready(const struct virtqueue *queue)
{
	const struct vring_virtqueue *vq = to_vvq(queue);

	return __ukl_ring_has_room(queue, VRING_DESC_F_INDIRECT) && is_muted_ring(vq) &&
	       !count_used(vq);
}

/*
 * Fills the first free descriptor of @vq, and lists it as the @index-th on offer. The
 * device does not know of it yet.
 *
 * Context: The caller owns the ring, which has room.
 */
static __always_inline void list_buffer(struct vring_virtqueue *vq, u16 index, struct plain_buffer buffer)
{
	struct vring_virtqueue_split *split = &vq->split;
	const unsigned int head = vq->free_head;
	struct vring_desc_state_split *state = &split->desc_state[head];
	struct vring_desc_extra *extra = &split->desc_extra[head];
	struct vring_desc *descriptor = &split->vring.desc[head];

	split->vring.avail->ring[index & (split->vring.num - 1)] = (__force __virtio16)head;
	descriptor->addr = (__force __virtio64)buffer.address;
	descriptor->len = (__force __virtio32)buffer.len;
	descriptor->flags = (__force __virtio16)buffer.flags;
	extra->flags = buffer.flags;
	state->data = buffer.token;
	state->indir_desc = buffer.context;
	vq->free_head = extra->next;
}

/*
 * Offers the device the @count buffers that have been listed since the last offer.
 *
 * Context: The caller owns the ring.
 */
static __always_inline void offer_buffers(struct vring_virtqueue *vq, unsigned int count)
{
	const u16 index = vq->split.avail_idx_shadow + count;

	/* The device must see the descriptors before the index that offers them. */
	virtio_wmb(vq->weak_barriers);
	WRITE_ONCE(vq->split.vring.avail->idx, (__force __virtio16)index);
	vq->split.avail_idx_shadow = index;
	vq->vq.num_free -= count;
	vq->num_added += count;
}

/*
 * Offers the device one descriptor to read. With VRING_DESC_F_INDIRECT in @flags it
 * describes a table of others, which stays the caller's.
 *
 * Context: The caller owns the ring, which has room.
 */
void __ukl_ring_add(struct virtqueue *queue, phys_addr_t address, u32 len, u16 flags, void *token)
{
	struct vring_virtqueue *vq = to_vvq(queue);

	list_buffer(vq, vq->split.avail_idx_shadow, (struct plain_buffer) { address, len, flags, token });
	offer_buffers(vq, 1);
}

/*
 * Offers the device @count buffers to write, each of @size bytes, that lie end to end
 * from @start. Each is its own token, and has @context.
 *
 * Context: The caller owns the ring, which has room for them all.
 */
void __ukl_ring_add_row(struct virtqueue *queue, void *start, u32 size, unsigned int count,
			void *context)
{
	struct plain_buffer buffer = { __pa(start), size, VRING_DESC_F_WRITE, start, context };
	struct vring_virtqueue *vq = to_vvq(queue);
	const u16 first = vq->split.avail_idx_shadow;

	for (unsigned int i = 0; i < count; i++) {
		list_buffer(vq, first + i, buffer);
		buffer.address += size;
		buffer.token += size;
	}
	offer_buffers(vq, count);
}

/*
 * The next used entry of the plain ring @vq.
 *
 * Context: The caller owns the ring, which has a used buffer.
 */
static __always_inline const struct vring_used_elem *next_used(const struct vring_virtqueue *vq)
{
	/* The entry is read only after the index that announced it. */
	virtio_rmb(vq->weak_barriers);
	return &vq->split.vring.used->ring[vq->last_used_idx & (vq->split.vring.num - 1)];
}

/*
 * Whether the descriptor @head, which the device has named, is all of a buffer. Linux
 * deals with a chain, with a table that it must free, and with a device that errs.
 *
 * Context: The caller owns the plain ring @vq.
 */
static __always_inline bool is_whole_buffer(const struct vring_virtqueue *vq, unsigned int head)
{
	const struct vring_virtqueue_split *split = &vq->split;

	return likely(head < split->vring.num && split->desc_state[head].data &&
		      !((__force u16)split->vring.desc[head].flags & VRING_DESC_F_NEXT) &&
		      !(split->desc_state[head].indir_desc && vq->indirect));
}

/*
 * Frees the descriptor @head, which is the next used buffer, and returns its token.
 *
 * Context: The caller owns the ring, whose interrupt is off.
 */
static __always_inline void *take_used(struct vring_virtqueue *vq, unsigned int head)
{
	struct vring_desc_state_split *state = &vq->split.desc_state[head];
	void *token = state->data;

	state->data = NULL;
	vq->split.desc_extra[head].next = vq->free_head;
	vq->free_head = head;
	vq->vq.num_free++;
	vq->last_used_idx++;
	return token;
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
	const struct vring_used_elem *used;
	unsigned int head;

	if (!UKL_RINGS || !__ukl_direct || !is_plain_ring(vq) || !is_muted_ring(vq))
		return virtqueue_get_buf_ctx(queue, len, context);
	if (!count_used(vq))
		return NULL;
	used = next_used(vq);
	head = (__force u32)READ_ONCE(used->id);
	if (!is_whole_buffer(vq, head))
		return virtqueue_get_buf_ctx(queue, len, context);

	*len = (__force u32)READ_ONCE(used->len);
	if (context && !vq->indirect)
		*context = vq->split.desc_state[head].indir_desc;
	return take_used(vq, head);
}

/*
 * Takes up to @most used buffers from @queue, stores their tokens in @tokens, and
 * returns their count. It stops at one that needs Linux's code, or whose token has
 * any of the bits in @tags.
 *
 * Context: The caller owns the ring.
 */
unsigned int __ukl_ring_take(struct virtqueue *queue, void **tokens, unsigned int most,
			     unsigned long tags)
{
	struct vring_virtqueue *vq = to_vvq(queue);
	unsigned int count;

	if (!is_plain_ring(vq) || !is_muted_ring(vq))
		return 0;
	most = min(most, count_used(vq));
	for (count = 0; count < most; count++) {
		const unsigned int head = (__force u32)READ_ONCE(next_used(vq)->id);

		if (!is_whole_buffer(vq, head) || (unsigned long)vq->split.desc_state[head].data & tags)
			break;
		tokens[count] = take_used(vq, head);
	}
	return count;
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
