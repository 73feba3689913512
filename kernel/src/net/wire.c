// SPDX-License-Identifier: GPL-2.0
/*
 * One IPv4 frame, from TCP straight to the driver.
 *
 * This stands in for IP output, the neighbour layer and the queueing
 * discipline, and only when each would pass the packet on at once. Frames are
 * flat and have their checksums, so any device takes them as they are.
 */
#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <net/arp.h>
#include <net/sch_generic.h>

#include "wire.h"

#define HEADROOM	(32 + NET_IP_ALIGN)
#define MAX_HEADERS	(ETH_HLEN + sizeof(struct iphdr) + sizeof(struct tcphdr) + MAX_TCP_OPTION_SPACE)

/*
 * Returns an empty frame with room for @segment and its headers, or NULL for
 * lack of memory.
 *
 * The frame takes the place of the clone that Linux would send: it lives in
 * @segment's room for a clone, and weighs the same. That is how TCP knows that
 * the segment has not left the host, and so need not be sent again.
 *
 * Context: Softirqs must be off. @segment is from alloc_skb_fclone(), and has
 * no clone.
 */
static struct sk_buff *new_frame(struct sk_buff *segment)
{
	const unsigned int size = SKB_HEAD_ALIGN(HEADROOM + MAX_HEADERS + segment->len);
	struct sk_buff_fclones *pair = container_of(segment, struct sk_buff_fclones, skb1);
	struct sk_buff *frame = &pair->skb2;
	void *buffer = napi_alloc_frag(size);

	if (!buffer)
		return NULL;
	memset(frame, 0, offsetof(struct sk_buff, tail));
	build_skb_around(frame, buffer, size);
	skb_reserve(frame, HEADROOM);
	frame->truesize = segment->truesize;
	frame->fclone = SKB_FCLONE_CLONE;
	refcount_set(&pair->fclone_ref, 2);
	return frame;
}

/*
 * Whether @dev takes a plain Ethernet frame, with nothing to look at it on the
 * way. A device that is stacked on another lacks IFF_TX_SKB_SHARING.
 *
 * Context: The caller holds the RCU read lock.
 */
static bool is_plain_device(struct net_device *dev)
{
	return dev->header_ops == &eth_header_ops && dev->priv_flags & IFF_TX_SKB_SHARING &&
	       dev->needed_headroom <= HEADROOM && !dev->needed_tailroom && !dev_nit_active(dev) &&
	       (dev->real_num_tx_queues == 1 || !dev->netdev_ops->ndo_select_queue);
}

/*
 * Chooses the queue for @frame as Linux would. Returns it, or NULL if it would
 * hold the frame back.
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with
 * softirqs off.
 */
static struct netdev_queue *idle_queue(struct sk_buff *frame)
{
	const unsigned int plain = TCQ_F_NOLOCK | TCQ_F_CAN_BYPASS;
	struct netdev_queue *txq = netdev_get_tx_queue(frame->dev, 0);
	struct Qdisc *qdisc;

	if (frame->dev->real_num_tx_queues > 1) {
		/* Nothing is in flight, so the flow may change queues. */
		frame->ooo_okay = true;
		skb_set_hash_from_sk(frame, frame->sk);
		txq = netdev_core_pick_tx(frame->dev, frame, NULL);
	}
	qdisc = rcu_dereference_bh(txq->qdisc);
	if ((qdisc->flags & plain) != plain || !nolock_qdisc_is_empty(qdisc) ||
	    qdisc_is_running(qdisc))
		return NULL;
	return txq;
}

/*
 * Locks the queue for @frame, if it can take a frame at once. Returns whether
 * it has.
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with
 * softirqs off.
 */
static bool lock_queue(struct sk_buff *frame)
{
	struct netdev_queue *txq = idle_queue(frame);

	if (!txq)
		return false;
	HARD_TX_LOCK(frame->dev, txq, smp_processor_id());
	if (likely(!netif_xmit_frozen_or_stopped(txq)))
		return true;
	HARD_TX_UNLOCK(frame->dev, txq);
	return false;
}

/*
 * Returns the ARP entry of @route's next hop, marked as used, if its address is
 * good without another probe. Otherwise returns NULL.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static struct neighbour *known_neighbour(struct sock *sk, const struct rtable *route)
{
	struct neighbour *neighbour;

	if (route->rt_type != RTN_UNICAST || route->rt_gw_family == AF_INET6)
		return NULL;
	neighbour = __ipv4_neigh_lookup_noref(route->dst.dev,
					      (__force u32)rt_nexthop(route, sk->sk_daddr));
	if (!neighbour || !(READ_ONCE(neighbour->nud_state) & (NUD_CONNECTED | NUD_DELAY | NUD_PROBE)))
		return NULL;

	WRITE_ONCE(neighbour->used, jiffies);
	if (READ_ONCE(sk->sk_dst_pending_confirm)) {
		WRITE_ONCE(sk->sk_dst_pending_confirm, 0);
		neigh_confirm(neighbour);
	}
	return neighbour;
}

/*
 * Returns a frame for @segment, with its Ethernet header and room for an IP
 * header, or NULL if the packet must go the usual way. The caller appends the
 * TCP header and the data, and must then call __ukl_send_frame().
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with
 * softirqs off. With a frame it returns holding the lock of the device's queue,
 * which has room.
 */
struct sk_buff *__ukl_open_frame(struct sock *sk, struct dst_entry *dst, struct sk_buff *segment)
{
	struct net_device *dev = dst->dev;
	struct neighbour *neighbour;
	struct sk_buff *frame;
	struct ethhdr *link;

	neighbour = is_plain_device(dev) ? known_neighbour(sk, dst_rtable(dst)) : NULL;
	frame = neighbour ? new_frame(segment) : NULL;
	if (!frame)
		return NULL;
	frame->sk = sk;
	frame->dev = dev;
	frame->protocol = htons(ETH_P_IP);
	frame->priority = READ_ONCE(sk->sk_priority);
	if (!lock_queue(frame)) {
		consume_skb(frame);
		return NULL;
	}

	skb_reset_mac_header(frame);
	skb_set_network_header(frame, ETH_HLEN);
	skb_set_transport_header(frame, ETH_HLEN + sizeof(struct iphdr));

	link = __skb_put(frame, ETH_HLEN + sizeof(struct iphdr));
	for (unsigned int seq = 1; seq & 1 || read_seqretry(&neighbour->ha_lock, seq);) {
		seq = read_seqbegin(&neighbour->ha_lock);
		ether_addr_copy(link->h_dest, neighbour->ha);
	}
	ether_addr_copy(link->h_source, dev->dev_addr);
	link->h_proto = frame->protocol;
	return frame;
}

/*
 * Adds the IP header and the checksums to an open @frame that has its TCP
 * segment, and gives it to the driver.
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with
 * softirqs off. Releases the lock of the device's queue, which
 * __ukl_open_frame() took.
 */
void __ukl_send_frame(struct sock *sk, struct dst_entry *dst, struct sk_buff *frame)
{
	unsigned int length = frame->len - ETH_HLEN, segment = length - sizeof(struct iphdr);
	struct net_device *dev = frame->dev;
	struct netdev_queue *txq = skb_get_tx_queue(dev, frame);
	struct inet_sock *inet = inet_sk(sk);
	struct tcphdr *tcp = tcp_hdr(frame);
	struct iphdr *ip = ip_hdr(frame);
	int ttl = READ_ONCE(inet->uc_ttl);

	*ip = (struct iphdr) {
		.version = IPVERSION,
		.ihl = sizeof(*ip) / 4,
		.tos = READ_ONCE(inet->tos),
		.tot_len = htons(length),
		.frag_off = ip_dont_fragment(sk, dst) ? htons(IP_DF) : 0,
		.ttl = ttl < 0 ? ip4_dst_hoplimit(dst) : ttl,
		.protocol = IPPROTO_TCP,
		.saddr = inet->inet_saddr,
		.daddr = inet->inet_daddr,
	};
	ip_select_ident(sock_net(sk), frame, sk);
	ip->check = ip_fast_csum(ip, ip->ihl);
	tcp->check = tcp_v4_check(segment, ip->saddr, ip->daddr, csum_partial(tcp, segment, 0));
	__IP_INC_STATS(sock_net(sk), IPSTATS_MIB_OUTREQUESTS);
	__IP_UPD_PO_STATS(sock_net(sk), IPSTATS_MIB_OUT, length);

	/* Until the frame has left, it counts against the socket, and keeps the flow on its queue. */
	frame->destructor = tcp_wfree;
	refcount_add(frame->truesize, &sk->sk_wmem_alloc);

	/* A driver that refuses it after all has lost a packet, which TCP sends again. */
	if (unlikely(!dev_xmit_complete(netdev_start_xmit(frame, dev, txq, false))))
		kfree_skb(frame);
	HARD_TX_UNLOCK(dev, txq);
}
