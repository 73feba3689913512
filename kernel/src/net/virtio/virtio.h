/* SPDX-License-Identifier: GPL-2.0 */
/* What the fast paths can do with virtio-net directly. Use it only if UKL_RINGS is true. */
#ifndef _X86_UKL_VIRTIO_H
#define _X86_UKL_VIRTIO_H

#include <linux/netdevice.h>
#include <linux/virtio_ring.h>

#include "../stack.h"

/* ring.c */
bool __ukl_ring_has_room(const struct virtqueue *queue, u16 flags);
bool __ukl_ring_is_ready(const struct virtqueue *queue);
void __ukl_ring_add(struct virtqueue *queue, phys_addr_t address, u32 len, u16 flags, void *token);
void __ukl_ring_add_row(struct virtqueue *queue, void *start, u32 size, unsigned int count,
			void *context);
unsigned int __ukl_ring_take(struct virtqueue *queue, void **tokens, unsigned int most,
			     unsigned long tags);
bool __ukl_ring_mute(struct virtqueue *queue);
bool __ukl_ring_is_muted(const struct virtqueue *queue);
bool __ukl_ring_has_used(const struct virtqueue *queue);
bool __ukl_ring_is_empty(const struct virtqueue *queue);
bool __ukl_ring_is_unwatched(const struct virtqueue *queue);

/* sent.c */
void __ukl_virtio_watch_socket(const struct sock *sk);

/* transmit.c */
bool __ukl_virtio_transmit(struct sk_buff *skb);

/* fast_frame.c */
bool __ukl_virtio_send_reply(struct sock *sk, struct sk_buff *reply, struct dst_entry *route);

/* poll.c */
void __ukl_virtio_free_sent(void);
struct napi_struct *__ukl_virtio_suspend(void);
bool __ukl_virtio_poll(struct napi_struct *napi);
void __ukl_virtio_resume(struct napi_struct *napi);

/* batch.c */
void __ukl_end_batch(void);

#endif /* _X86_UKL_VIRTIO_H */
