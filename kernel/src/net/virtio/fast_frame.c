// SPDX-License-Identifier: GPL-2.0
/*
 * A reply of one segment, from TCP's header to virtio-net's ring in one step.
 *
 * The layers pass a frame down by describing it in its skb. This writes all their
 * headers at once, so the skb is only there to be freed. The frame is the one that
 * ip/output.c and transmit.c would make, and they take what this refuses.
 *
 * This file is included at the end of drivers/net/virtio_net.c, after transmit.c.
 */
#include <net/ip6_checksum.h>

#include "../ip/headers.h"
#include "../ip/output.h"

/* The size of the headers that go before TCP's: virtio's, Ethernet's and IP's. */
#define outer_size(is_v6) \
	(sizeof(struct virtio_net_hdr_mrg_rxbuf) + ETH_HLEN + ip_header_size(is_v6))

/*
 * Whether the rings of @vi are of the kind that open_queue() may accept for a table of
 * indirect descriptors. If not, no headers need be written to find that out.
 *
 * Context: Any context.
 */
static __always_inline bool has_plain_rings(const struct virtnet_info *vi)
{
	const u64 wanted = BIT_ULL(VIRTIO_RING_F_INDIRECT_DESC);
	const u64 unwanted = BIT_ULL(VIRTIO_F_RING_PACKED) | BIT_ULL(VIRTIO_F_ACCESS_PLATFORM);

	return (vi->vdev->features & (wanted | unwanted)) == wanted;
}

/*
 * Whether @dev can take the data of @reply as it is, with @headers bytes before it.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline bool is_plain_reply(struct net_device *dev, struct sk_buff *reply,
					   unsigned int headers)
{
	const struct skb_shared_info *shinfo = skb_shinfo(reply);
	const struct virtnet_info *vi = netdev_priv(dev);

	if (!has_plain_rings(vi) || !takes_joined_header(vi) ||
	    skb_headroom(reply) < table_size(shinfo->nr_frags) + headers)
		return false;
	/* A file's page could change after we had summed it. */
	return dev->features & NETIF_F_HW_CSUM || !(shinfo->flags & SKBFL_SHARED_FRAG);
}

/*
 * The part of the checksum of a segment of @len bytes that covers its addresses.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline __sum16 sum_addresses(const struct sock *sk, unsigned int len, bool is_v6)
{
#if UKL_IPV6
	if (is_v6)
		return ~tcp_v6_check(len, &sk->sk_v6_rcv_saddr, &sk->sk_v6_daddr, 0);
#endif
	return ~tcp_v4_check(len, inet_sk(sk)->inet_saddr, inet_sk(sk)->inet_daddr, 0);
}

/*
 * Completes the checksum in @th, the header of @reply, for a device that cannot.
 *
 * Context: The caller holds the socket's lock.
 */
static noinline void sum_reply(struct tcphdr *th, const struct sk_buff *reply)
{
	const __wsum header = csum_partial(th, __tcp_hdrlen(th), 0);

	th->check = csum_fold(skb_checksum(reply, 0, reply->len, header)) ?: CSUM_MANGLED_0;
}

/*
 * Writes virtio's @header, and has either the device or this CPU sum @reply, whose
 * own header is @th.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline void write_offloads(struct virtio_net_hdr_mrg_rxbuf *header,
					   const struct net_device *dev, struct sk_buff *reply,
					   struct tcphdr *th, bool is_v6)
{
	if (!(dev->features & NETIF_F_HW_CSUM)) {
		*header = (struct virtio_net_hdr_mrg_rxbuf) {};
		sum_reply(th, reply);
		return;
	}
	*header = (struct virtio_net_hdr_mrg_rxbuf) {
		.hdr.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.hdr.csum_start = (__force __virtio16)(ETH_HLEN + ip_header_size(is_v6)),
		.hdr.csum_offset = (__force __virtio16)offsetof(struct tcphdr, check),
	};
}

/*
 * Does the work of __ukl_virtio_send_reply() for one family of IP.
 *
 * Context: As for that function, with the RCU read lock held.
 */
static __always_inline bool send_fast_frame(struct sock *sk, struct sk_buff *reply,
					    struct dst_entry *route, bool is_v6)
{
	struct sk_buff *frame = &container_of(reply, struct sk_buff_fclones, skb1)->skb2;
	const unsigned int tcp_size = tcp_sk(sk)->tcp_header_len;
	const unsigned int headers = outer_size(is_v6) + tcp_size;
	struct tcphdr *th = (void *)reply->data - tcp_size;
	const struct tcp_segment segment = { frame, th, tcp_size + reply->len, .packets = 1 };
	struct net_device *dev = dst_dev(route);
	struct neighbour *neighbour;
	struct netdev_queue *txq;
	struct send_queue *sq;

	if (unlikely(dev->netdev_ops != &virtnet_netdev || !is_plain_reply(dev, reply, headers)))
		return false;
	if (unlikely(ip_header_size(is_v6) + segment.len > inet_csk(sk)->icsk_pmtu_cookie))
		return false;
	/* Without a hash, the choice of a queue would look for headers in the frame. */
	if (unlikely(!frame->l4_hash || find_next_hop(sk, frame, route, is_v6, &neighbour)))
		return false;

	th->check = sum_addresses(sk, segment.len, is_v6);
	write_headers(sk, route, neighbour, is_v6, segment);
	write_offloads((void *)th - outer_size(is_v6), dev, reply, th, is_v6);
	describe_pieces(frame, reply->data - headers, headers);
	frame->priority = READ_ONCE(sk->sk_priority);

	txq = open_queue(dev, frame, VRING_DESC_F_INDIRECT, &sq);
	if (unlikely(!txq))
		return false;
	count_sent(sk, route, is_v6, segment);
	use_neighbour(sk, neighbour, READ_ONCE(sk->sk_dst_pending_confirm));
	/* The driver counts this when it frees the frame. */
	frame->len = ETH_HLEN + ip_header_size(is_v6) + segment.len;
	add_table(sq, frame);
	finish_sending(sq, txq, frame->len);
	close_queue(txq);
	__ukl_count(replies);
	__ukl_count(fast_frames);
	return true;
}

/*
 * Sends @reply, which is one segment, if @route leads to a virtio-net device that can
 * take it at once. Returns whether it has. @route is from unchanged_route().
 *
 * Its data is all in plain pages, and nobody waits to hear when it has left. Its TCP
 * header is in its headroom. Its bare clone is beside it, and is the device's once sent.
 *
 * Context: The caller holds the socket's lock, with softirqs off. Takes and releases
 * the RCU read lock, and the lock of the device's queue.
 */
bool __ukl_virtio_send_reply(struct sock *sk, struct sk_buff *reply, struct dst_entry *route)
{
	guard(rcu)();
	if (sends_ipv6(sk))
		return send_fast_frame(sk, reply, route, true);
	return send_fast_frame(sk, reply, route, false);
}
