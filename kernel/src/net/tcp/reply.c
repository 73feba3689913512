// SPDX-License-Identifier: GPL-2.0
/*
 * Taking a reply, or a part of one, from the application.
 *
 * A whole reply goes straight on to push.c, past the write queue. Behind a cork,
 * the parts gather in that queue, in one skb.
 *
 * This stands in for tcp_sendmsg_locked(). It is included at the end of
 * net/ipv4/tcp_output.c, after push.c.
 */
#include "../spares.h"

/* The only flags that a send may have and still be a reply. */
#define REPLY_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_BATCH | MSG_MORE | MSG_SPLICE_PAGES)

/* The bytes of one send, in a page that the caller keeps alive. */
struct piece {
	struct page *page;
	unsigned int offset;
};

/*
 * Says why the socket cannot take @data without more ado, if it cannot.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline enum ukl_miss check_send(struct sock *sk, struct call_data data)
{
	if (unlikely(sock_owned_by_user_nocheck(sk)))
		return UKL_MISS_BUSY;
	if (unlikely(sk->sk_err || sk->sk_shutdown & SEND_SHUTDOWN || inet_test_bit(DEFER_CONNECT, sk)))
		return UKL_MISS_STATE;
	if (unlikely(data.flags & ~REPLY_FLAGS))
		return UKL_MISS_FLAGS;
	if (unlikely(sk->sk_tsflags))
		return UKL_MISS_OPTION;
	if (unlikely(!is_length_within(data.len, UKL_MAX_COPY)))
		return UKL_MISS_SIZE;
	if (unlikely(sk->sk_wmem_queued >= sk->sk_sndbuf || !has_little_unsent(sk, false)))
		return UKL_MISS_WINDOW;
	return check_connection(sk);
}

/*
 * Says why one skb of @len bytes needs more care than a first small one does, if
 * it does. Linux lets that have its memory whatever the pressure.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static noinline enum ukl_miss check_growth(struct sock *sk, unsigned int len)
{
	int largest;

	if (mem_cgroup_sk_enabled(sk) || tcp_under_memory_pressure(sk) ||
	    sk_memory_allocated(sk) + sk_mem_pages(2 * UKL_MAX_COPY) > sk_prot_mem_limits(sk, 0))
		return UKL_MISS_MEMORY;
	if (len <= tcp_sk(sk)->mss_cache)
		return UKL_NO_MISS;
	/* After so long an idle time, the congestion window is about to shrink. */
	if ((s32)(tcp_jiffies32 - tcp_sk(sk)->lsndtime) >= (s32)inet_csk(sk)->icsk_rto)
		return UKL_MISS_WINDOW;
	tcp_send_mss(sk, &largest, 0);
	return len > largest ? UKL_MISS_SIZE : UKL_NO_MISS;
}

/*
 * Says why more bytes cannot join @skb, which is from only_unsent(), if they
 * cannot. With @must_wait, they must then stay behind the cork.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline enum ukl_miss check_tail(struct sock *sk, struct sk_buff *skb, bool must_wait)
{
	if (!skb || !tcp_skb_can_collapse_to(skb) ||
	    skb_shinfo(skb)->nr_frags >= READ_ONCE(net_hotdata.sysctl_max_skb_frags))
		return UKL_MISS_SEGMENTS;
	return must_wait && tcp_sk(sk)->nonagle & TCP_NAGLE_PUSH ? UKL_MISS_CORKED : UKL_NO_MISS;
}

/*
 * Copies the application's @data to @to, and returns whether that worked. It leaves
 * an iterator where it was.
 *
 * Context: Any process context. Never waits for a page fault.
 */
static __always_inline bool peek_data(void *to, struct call_data data)
{
	size_t copied = 0;

	pagefault_disable();
	if (data.iter) {
		struct iov_iter source = *data.iter;

		copied = copy_from_iter(to, data.len, &source);
	} else {
		copied = data.len - __copy_from_user_inatomic(to, data.buffer, data.len);
	}
	pagefault_enable();
	return copied == data.len;
}

/*
 * skb_page_frag_refill(), without the call while @frag has a page with room for @len
 * bytes. Returns whether it then has one.
 *
 * Context: The caller owns @frag. Does not sleep.
 */
static __always_inline bool find_room(struct page_frag *frag, unsigned int len)
{
	if (unlikely(!frag->page || frag->offset + len > frag->size))
		return skb_page_frag_refill(len, frag, UKL_GFP);
	/* A page that no segment uses any more is begun again. */
	if (page_ref_count(frag->page) == 1)
		frag->offset = 0;
	return true;
}

/*
 * Copies @data to the socket's page for such data, and describes it in @piece. Says
 * why not, if that would need a page fault, a wait for memory, or two pages.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline enum ukl_miss copy_piece(struct sock *sk, struct call_data data,
						struct piece *piece)
{
	struct page_frag *frag = sk_page_frag(sk);

	if (unlikely(data.iter && !user_backed_iter(data.iter)))
		return UKL_MISS_FLAGS;
	/* Only the little room that one segment could not use is given up for a new page. */
	if (unlikely(!find_room(frag, min_t(size_t, data.len, ETH_DATA_LEN))))
		return UKL_MISS_MEMORY;
	if (unlikely(frag->offset + data.len > frag->size))
		return UKL_MISS_SIZE;
	if (unlikely(!peek_data(page_address(frag->page) + frag->offset, data)))
		return UKL_MISS_MEMORY;

	*piece = (struct piece) { frag->page, frag->offset };
	frag->offset += data.len;
	return UKL_NO_MISS;
}

/*
 * Describes in @piece the @len bytes of a file that @source lends. Says why not, if
 * they are not in one page.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline enum ukl_miss borrow_piece(struct sock *sk, const struct iov_iter *source,
						  size_t len, struct piece *piece)
{
	if (!iov_iter_is_bvec(source) || !(sk->sk_route_caps & NETIF_F_SG))
		return UKL_MISS_FLAGS;
	*piece = (struct piece) { source->bvec->bv_page, source->bvec->bv_offset + source->iov_offset };
	if (source->iov_offset + len > source->bvec->bv_len || piece->offset + len > PAGE_SIZE)
		return UKL_MISS_SIZE;
	/* Linux refuses a page whose count of references could overflow. */
	if (!sendpage_ok(piece->page) || page_count(piece->page) > INT_MAX / 2)
		return UKL_MISS_UNUSUAL;
	return UKL_NO_MISS;
}

/*
 * Returns an empty segment, or NULL. It is what tcp_stream_alloc_skb() makes,
 * but it is not yet charged to a socket.
 *
 * Its head must come from the slab. A fragment of a shared page would be
 * cheaper, but a peer that never acknowledges could then pin the whole page.
 *
 * Context: Softirqs must be off.
 */
static __always_inline struct sk_buff *new_segment(void)
{
	struct sk_buff *skb = take_spare(UKL_SPARE_SEGMENT, MAX_TCP_HEADER);

	if (unlikely(!skb)) {
		skb = alloc_skb_fclone(MAX_TCP_HEADER, UKL_GFP);
		if (!skb)
			return NULL;
		note_spare_size(UKL_SPARE_SEGMENT, skb);
		skb_reserve(skb, MAX_TCP_HEADER);
	}
	skb->ip_summed = CHECKSUM_PARTIAL;
	INIT_LIST_HEAD(&skb->tcp_tsorted_anchor);
	__skb_header_release(skb);
	return skb;
}

/*
 * Makes the empty @skb the socket's next, as tcp_skb_entail() would, but puts it
 * in no queue and charges nothing.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void begin_segment(struct sock *sk, struct sk_buff *skb)
{
	struct tcp_sock *tp = tcp_sk(sk);

	TCP_SKB_CB(skb)->seq = tp->write_seq;
	tcp_chrono_start(sk, TCP_CHRONO_BUSY);
	tp->nonagle &= ~TCP_NAGLE_PUSH;
	tcp_slow_start_after_idle_check(sk);
}

/*
 * Adds the @len bytes of @piece to the end of @skb, and of the socket's stream.
 * @overhead more bytes of memory are charged with them.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void add_piece(struct sock *sk, struct sk_buff *skb, struct piece piece,
				      unsigned int len, unsigned int overhead)
{
	struct skb_shared_info *shinfo = skb_shinfo(skb);
	struct tcp_sock *tp = tcp_sk(sk);

	if (skb_can_coalesce(skb, shinfo->nr_frags, piece.page, piece.offset)) {
		skb_frag_size_add(&shinfo->frags[shinfo->nr_frags - 1], len);
	} else {
		get_page(piece.page);
		skb_frag_fill_page_desc(&shinfo->frags[shinfo->nr_frags++], piece.page, piece.offset,
					len);
	}
	skb_len_add(skb, len);

	sk_forced_mem_schedule(sk, overhead + len);
	sk_wmem_queued_add(sk, overhead + len);
	sk_forward_alloc_add(sk, -(overhead + len));
	WRITE_ONCE(tp->write_seq, tp->write_seq + len);
	TCP_SKB_CB(skb)->end_seq = tp->write_seq;
}

/*
 * Sets the flags of @skb, which is last, at the end of a send. With @has_more it
 * gets PSH only if half a window has gone without one.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void mark_end(struct tcp_sock *tp, struct sk_buff *skb, bool has_more)
{
	TCP_SKB_CB(skb)->tcp_flags = TCPHDR_ACK;
	if (has_more && !after(tp->write_seq, tp->pushed_seq + tp->max_window / 2))
		return;
	TCP_SKB_CB(skb)->tcp_flags |= TCPHDR_PSH;
	tp->pushed_seq = tp->write_seq;
}

/*
 * Leaves @skb, which is in no queue and less than a segment, behind the cork. A
 * timer sends it, if nothing else does.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off.
 */
static __always_inline void cork_reply(struct sock *sk, struct sk_buff *skb)
{
	tcp_mstamp_refresh(tcp_sk(sk));
	tcp_set_skb_tso_segs(skb, tcp_sk(sk)->mss_cache);
	__skb_queue_tail(&sk->sk_write_queue, skb);
	tcp_check_probe_timer(sk);
}

/*
 * Takes @data into a new skb, or with @has_tail into the one that is waiting.
 * @has_tail is a constant, so each case gets code of its own. It says why not,
 * having taken nothing, if the send needs Linux's loop.
 *
 * Context: The caller holds the socket's spinlock, with softirqs off, and
 * check_send() has passed.
 */
static __always_inline enum ukl_miss take_reply(struct sock *sk, struct call_data data, bool has_tail)
{
	struct tcp_sock *tp = tcp_sk(sk);
	const bool must_wait = tp->nonagle & TCP_NAGLE_CORK || data.flags & MSG_MORE;
	const bool is_lent = data.iter && data.flags & MSG_SPLICE_PAGES;
	struct sk_buff *skb = has_tail ? only_unsent(sk) : NULL;
	const unsigned int total = skb ? skb->len + data.len : data.len;
	struct dst_entry *route = unchanged_route(sk);
	enum ukl_miss reason;
	struct piece piece;

	if (unlikely(!route))
		return UKL_MISS_ROUTE;
	if (unlikely(must_wait && total >= tp->mss_cache))
		return UKL_MISS_CORKED;
	reason = has_tail ? check_tail(sk, skb, must_wait) : UKL_NO_MISS;
	if (!reason && (has_tail || total > min(tp->mss_cache, ETH_DATA_LEN)))
		reason = check_growth(sk, total);
	if (!reason)
		reason = check_length(sk, total);
	if (!reason)
		reason = (unlikely(is_lent) ? borrow_piece(sk, data.iter, data.len, &piece) :
					      copy_piece(sk, data, &piece));
	if (unlikely(reason))
		return reason;
	if (!has_tail)
		skb = new_segment();
	if (unlikely(!skb))
		return UKL_MISS_MEMORY;

	if (data.iter)
		iov_iter_advance(data.iter, data.len);
	note_idle_sender(sk);
	sk_clear_bit(SOCKWQ_ASYNC_NOSPACE, sk);
	if (has_tail)
		__skb_unlink(skb, &sk->sk_write_queue);
	else
		begin_segment(sk, skb);
	add_piece(sk, skb, piece, data.len, has_tail ? 0 : skb->truesize);
	if (is_lent)
		skb_shinfo(skb)->flags |= SKBFL_SHARED_FRAG;
	mark_end(tp, skb, data.flags & MSG_MORE);

	if (must_wait)
		cork_reply(sk, skb);
	else
		push_reply(sk, skb, route);
	return UKL_NO_MISS;
}

/*
 * take_reply(), for a write queue that is not empty. It is out of line, to keep
 * the usual case short.
 *
 * Context: As for take_reply().
 */
static __flatten noinline enum ukl_miss continue_reply(struct sock *sk, struct call_data data)
{
	return take_reply(sk, data, true);
}

/*
 * Takes @data if it is a reply, or a part of one. If not it says why, and has taken
 * nothing.
 *
 * Context: Process context. It never sleeps, even for a page fault, so in place
 * of lock_sock() it takes the socket's spinlock, with softirqs off. Under that
 * it takes the locks that transmit_reply() does.
 */
static __always_inline enum ukl_miss send_reply(struct sock *sk, struct call_data data)
{
	enum ukl_miss reason;

	if (!UKL_PLAIN_STACK)
		return UKL_MISS_OFF;
	if (READ_ONCE(sk->sk_route_caps) & NETIF_F_LOOPBACK)
		return UKL_MISS_LOOPBACK;

	guard(spinlock_bh)(&sk->sk_lock.slock);
	reason = check_send(sk, data);
	if (unlikely(reason))
		return reason;
	if (unlikely(!skb_queue_empty(&sk->sk_write_queue)))
		return continue_reply(sk, data);
	return take_reply(sk, data, false);
}
