/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Spare skbs, with their heads, which the fast paths use again.
 *
 * One that is in use is an ordinary skb, which any of Linux's code may free.
 */
#ifndef _X86_UKL_SPARES_H
#define _X86_UKL_SPARES_H

#include <linux/skbuff.h>

enum ukl_spare_kind {
	UKL_SPARE_SEGMENT,	/* for TCP's write queue */
	UKL_SPARE_PACKET,	/* for a small frame from virtio-net */
	UKL_NR_SPARE_KINDS
};

/**
 * struct ukl_spares - one CPU's spares of one kind. Softirqs must be off to use it.
 * @first: the list, linked by sk_buff::next
 * @count: its length
 * @limit: how long it may grow before spares.c is asked
 * @fewest: its least length since it was last trimmed
 */
struct ukl_spares {
	struct sk_buff *first;
	unsigned int count;
	unsigned int limit;
	unsigned int fewest;
};

DECLARE_PER_CPU(struct ukl_spares, __ukl_spares[UKL_NR_SPARE_KINDS]);

/* What skb_end_offset() is for each kind, once any CPU has made one. */
extern unsigned int __ukl_spare_sizes[UKL_NR_SPARE_KINDS];

bool __ukl_allow_spares(enum ukl_spare_kind kind);
void __ukl_offer_spares(enum ukl_spare_kind kind);
struct sk_buff *__ukl_fetch_spares(enum ukl_spare_kind kind);

/*
 * Zeroes the fields of @skb that Linux's allocator does.
 *
 * Context: Any context. The caller owns @skb.
 */
static __always_inline void clear_skb(struct sk_buff *skb)
{
	memset(__builtin_assume_aligned(skb, __alignof__(*skb)), 0, offsetof(struct sk_buff, tail));
}

/*
 * Returns a spare, as its allocator would have left it with @headroom reserved.
 * Returns NULL if there is none.
 *
 * Context: Softirqs must be off.
 */
static __always_inline struct sk_buff *take_spare(enum ukl_spare_kind kind, unsigned int headroom)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);
	struct sk_buff *skb = spares->first;
	struct skb_shared_info *shinfo;

	if (unlikely(!skb)) {
		skb = __ukl_fetch_spares(kind);
		if (!skb)
			return NULL;
	}
	spares->first = skb->next;
	spares->count--;
	spares->fewest = min(spares->fewest, spares->count);

	clear_skb(skb);
	if (kind == UKL_SPARE_SEGMENT)
		skb->fclone = SKB_FCLONE_ORIG;
	else
		skb->head_frag = true;
	skb->mac_header = U16_MAX;
	skb->transport_header = U16_MAX;
	skb->alloc_cpu = smp_processor_id();
	skb->data = skb->head + headroom;
	skb->tail = headroom;
	skb->truesize = SKB_TRUESIZE(skb_end_offset(skb));
	shinfo = skb_shinfo(skb);
	memset(shinfo, 0, offsetof(struct skb_shared_info, dataref));
	atomic_set(&shinfo->dataref, 1);
	return skb;
}

/*
 * Notes the size of @skb, which has just been allocated for lack of a spare.
 *
 * Context: Softirqs must be off.
 */
static __always_inline void note_spare_size(enum ukl_spare_kind kind, const struct sk_buff *skb)
{
	if (unlikely(READ_ONCE(__ukl_spare_sizes[kind]) != skb_end_offset(skb)))
		WRITE_ONCE(__ukl_spare_sizes[kind], skb_end_offset(skb));
}

/*
 * Whether keep_spare() would take @skb: it is of the right kind, and there is
 * room. The caller checks that nothing else uses it or its head.
 *
 * Context: Softirqs must be off.
 */
static __always_inline bool can_keep_spare(enum ukl_spare_kind kind, const struct sk_buff *skb)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);
	const bool is_segment = kind == UKL_SPARE_SEGMENT;

	if (unlikely(skb->head_frag == is_segment || skb->pfmemalloc || skb->pp_recycle ||
		     skb->fclone != (is_segment ? SKB_FCLONE_ORIG : SKB_FCLONE_UNAVAILABLE)))
		return false;
	return skb_end_offset(skb) == READ_ONCE(__ukl_spare_sizes[kind]) &&
	       !skb_has_extensions((struct sk_buff *)skb) && !skb_shared(skb) && !skb_has_frag_list(skb) &&
	       (likely(spares->count < spares->limit) || __ukl_allow_spares(kind));
}

/*
 * Whether the received @skb can be kept as a spare, once it has no route and no
 * socket.
 *
 * Context: Softirqs must be off.
 */
static __always_inline bool is_spare_packet(const struct sk_buff *skb)
{
	return !skb->cloned && !skb_shinfo(skb)->nr_frags && !skb_shinfo(skb)->flags &&
	       can_keep_spare(UKL_SPARE_PACKET, skb);
}

/*
 * Keeps @skb, which has no fragments, route or destructor left.
 *
 * Context: Softirqs must have been off since can_keep_spare().
 */
static __always_inline void keep_spare(enum ukl_spare_kind kind, struct sk_buff *skb)
{
	struct ukl_spares *spares = this_cpu_ptr(&__ukl_spares[kind]);

	skb->next = spares->first;
	spares->first = skb;
	spares->count++;
	if (unlikely(skb->alloc_cpu != smp_processor_id()))
		__ukl_offer_spares(kind);
}

#endif /* _X86_UKL_SPARES_H */
