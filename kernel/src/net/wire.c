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
#define SPARE_FRAMES	128

/* Each is used again once the driver has dropped its reference. */
static DEFINE_PER_CPU(struct sk_buff *, frames[SPARE_FRAMES]);
static DEFINE_PER_CPU(unsigned int, next_frame);

/*
 * Returns the next of this CPU's spare frames, emptied, or NULL for lack of
 * memory. A frame that the driver still holds is replaced with a new one.
 *
 * Context: Softirqs must be off, which is all that guards the spare frames.
 */
static struct sk_buff *empty_frame(void)
{
	struct sk_buff **slot = this_cpu_ptr(&frames[__this_cpu_inc_return(next_frame) % SPARE_FRAMES]);
	struct sk_buff *frame = *slot;

	if (unlikely(!frame || skb_shared(frame))) {
		consume_skb(frame);
		frame = alloc_skb(HEADROOM + ETH_FRAME_LEN, UKL_GFP);
		*slot = frame;
		if (!frame)
			return NULL;
	}
	smp_acquire__after_ctrl_dep();
	frame->data = frame->head + HEADROOM;
	frame->len = 0;
	skb_reset_tail_pointer(frame);
	return frame;
}

/*
 * Returns the queue of @dev for @sk's packets, or NULL if something would look
 * at a packet there, or hold it back.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static struct netdev_queue *idle_queue(struct sock *sk, struct net_device *dev)
{
	const unsigned int plain = TCQ_F_NOLOCK | TCQ_F_CAN_BYPASS;
	unsigned int index = dev->real_num_tx_queues > 1 ? sk_tx_queue_get(sk) : 0;
	struct netdev_queue *txq;
	struct Qdisc *qdisc;

	if (index >= dev->real_num_tx_queues || dev->header_ops != &eth_header_ops ||
	    !(dev->priv_flags & IFF_TX_SKB_SHARING) || dev->needed_headroom > HEADROOM ||
	    dev->needed_tailroom || dev_nit_active(dev))
		return NULL;
	txq = netdev_get_tx_queue(dev, index);
	qdisc = rcu_dereference_bh(txq->qdisc);
	return (qdisc->flags & plain) == plain && nolock_qdisc_is_empty(qdisc) &&
	       !qdisc_is_running(qdisc) ? txq : NULL;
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
 * Returns a frame with its Ethernet header and room for an IP header, or NULL
 * if the packet must go the usual way. The caller appends the TCP segment, and
 * must then call __ukl_send_frame().
 *
 * Context: The caller holds the socket's spinlock and the RCU read lock, with
 * softirqs off. With a frame it returns holding the lock of the device's queue,
 * which has room.
 */
struct sk_buff *__ukl_open_frame(struct sock *sk, struct dst_entry *dst)
{
	struct net_device *dev = dst->dev;
	struct netdev_queue *txq = idle_queue(sk, dev);
	struct neighbour *neighbour = txq ? known_neighbour(sk, dst_rtable(dst)) : NULL;
	struct sk_buff *frame = neighbour ? empty_frame() : NULL;
	struct ethhdr *link;

	if (!frame)
		return NULL;
	HARD_TX_LOCK(dev, txq, smp_processor_id());
	if (unlikely(netif_xmit_frozen_or_stopped(txq))) {
		HARD_TX_UNLOCK(dev, txq);
		return NULL;
	}

	frame->dev = dev;
	frame->protocol = htons(ETH_P_IP);
	frame->priority = READ_ONCE(sk->sk_priority);
	skb_set_queue_mapping(frame, txq - dev->_tx);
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

	/* A driver that refuses it after all has lost a packet, which TCP sends again. */
	refcount_set(&frame->users, 2);
	if (unlikely(!dev_xmit_complete(netdev_start_xmit(frame, dev, txq, false))))
		kfree_skb(frame);
	HARD_TX_UNLOCK(dev, txq);
}
