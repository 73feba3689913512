// SPDX-License-Identifier: GPL-2.0
/*
 * Any segment of a connection, from TCP straight to its device.
 *
 * This stands in for IP output and the neighbour layer, and only when they would
 * add plain headers and pass the packet on at once.
 */
#include <linux/etherdevice.h>
#include <net/arp.h>
#include <net/ip6_route.h>
#include <net/ndisc.h>

#include "../misses.h"
#include "../virtio/virtio.h"
#include "output.h"

/*
 * Returns the neighbour that is the next hop of @sk on the IPv4 @route, if the
 * packet needs only a plain header to get there. Otherwise returns NULL.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline struct neighbour *next_hop_v4(struct sock *sk, struct dst_entry *route)
{
	const struct rtable *table = dst_rtable(route);
	const __be32 peer = inet_sk(sk)->cork.fl.u.ip4.daddr;

	if (table->rt_type != RTN_UNICAST || table->rt_gw_family == AF_INET6 ||
	    rcu_access_pointer(inet_sk(sk)->inet_opt))
		return NULL;
	return __ipv4_neigh_lookup_noref(dst_dev(route), (__force u32)rt_nexthop(table, peer));
}

/*
 * Puts an IPv4 header before the segment @skb, and counts the packet.
 *
 * Context: The caller holds the socket's lock, with softirqs off.
 */
static __always_inline void push_ipv4(struct sock *sk, struct sk_buff *skb, struct dst_entry *route)
{
	const struct inet_sock *inet = inet_sk(sk);
	const int ttl = READ_ONCE(inet->uc_ttl);
	struct iphdr *ip = __skb_push(skb, sizeof(*ip));

	skb_reset_network_header(skb);
	skb->protocol = htons(ETH_P_IP);
	*ip = (struct iphdr) {
		.version = IPVERSION,
		.ihl = sizeof(*ip) / 4,
		.tos = READ_ONCE(inet->tos),
		.tot_len = htons(skb->len),
		.frag_off = ip_dont_fragment(sk, route) ? htons(IP_DF) : 0,
		.ttl = ttl < 0 ? ip4_dst_hoplimit(route) : ttl,
		.protocol = IPPROTO_TCP,
		.saddr = inet->cork.fl.u.ip4.saddr,
		.daddr = inet->cork.fl.u.ip4.daddr,
	};
	ip_select_ident_segs(sock_net(sk), skb, sk, skb_shinfo(skb)->gso_segs ?: 1);
	ip->check = ip_fast_csum(ip, ip->ihl);
	__IP_INC_STATS(sock_net(sk), IPSTATS_MIB_OUTREQUESTS);
	__IP_UPD_PO_STATS(sock_net(sk), IPSTATS_MIB_OUT, skb->len);
}

#if UKL_IPV6
/*
 * next_hop_v4(), for IPv6. The flow label comes from the hash of @skb.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline struct neighbour *next_hop_v6(struct sock *sk, struct sk_buff *skb,
						     struct dst_entry *route)
{
	const struct inet6_dev *idev = ip6_dst_idev(route);

	if (route->output != ip6_output || !idev || READ_ONCE(idev->cnf.disable_ipv6) ||
	    rcu_access_pointer(inet6_sk(sk)->opt) || !skb->l4_hash)
		return NULL;
	return __ipv6_neigh_lookup_noref(dst_dev(route),
					 rt6_nexthop(dst_rt6_info(route), &sk->sk_v6_daddr));
}

/*
 * Puts an IPv6 header before the segment @skb, and counts the packet.
 *
 * Context: The caller holds the socket's lock and the RCU read lock, with
 * softirqs off.
 */
static __always_inline void push_ipv6(struct sock *sk, struct sk_buff *skb, struct dst_entry *route)
{
	struct inet6_dev *idev = ip6_dst_idev(route);
	const struct ipv6_pinfo *np = inet6_sk(sk);
	const int hops = READ_ONCE(np->hop_limit);
	const unsigned int payload = skb->len;
	struct ipv6hdr *ip = __skb_push(skb, sizeof(*ip));
	struct net *net = sock_net(sk);

	skb_reset_network_header(skb);
	skb->protocol = htons(ETH_P_IPV6);
	ip6_flow_hdr(ip, np->tclass,
		     ip6_make_flowlabel(net, skb, np->flow_label, ip6_autoflowlabel(net, sk), NULL));
	ip->payload_len = htons(payload);
	ip->nexthdr = IPPROTO_TCP;
	ip->hop_limit = hops < 0 ? ip6_dst_hoplimit(route) : hops;
	ip->saddr = np->saddr;
	ip->daddr = sk->sk_v6_daddr;
	__IP6_INC_STATS(net, idev, IPSTATS_MIB_OUTREQUESTS);
	__IP6_UPD_PO_STATS(net, idev, IPSTATS_MIB_OUT, skb->len);
}
#else
static struct neighbour *next_hop_v6(struct sock *sk, struct sk_buff *skb, struct dst_entry *route)
{
	return NULL;
}

static void push_ipv6(struct sock *sk, struct sk_buff *skb, struct dst_entry *route) { }
#endif

/*
 * Whether the address of @neighbour is good without another probe. If so, it is
 * marked as Linux's own path would mark it for @skb.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline bool use_neighbour(struct neighbour *neighbour, struct sk_buff *skb)
{
	const u8 state = READ_ONCE(neighbour->nud_state);

	if (state & (NUD_DELAY | NUD_PROBE))
		WRITE_ONCE(neighbour->used, jiffies);
	else if (!(state & NUD_CONNECTED) || !READ_ONCE(neighbour->hh.hh_len))
		return false;
	sock_confirm_neigh(skb, neighbour);
	return true;
}

/*
 * Puts an Ethernet header for @neighbour before the packet @skb.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static __always_inline void push_ethernet(struct sk_buff *skb, struct neighbour *neighbour)
{
	struct ethhdr *link = __skb_push(skb, sizeof(*link));
	unsigned int version;

	skb_reset_mac_header(skb);
	do {
		version = read_seqbegin(&neighbour->ha_lock);
		ether_addr_copy(link->h_dest, neighbour->ha);
	} while (read_seqretry(&neighbour->ha_lock, version));
	ether_addr_copy(link->h_source, skb->dev->dev_addr);
	link->h_proto = skb->protocol;
}

/*
 * Whether the segment @skb, with @ip_size bytes of IP header, leaves in packets
 * of at most @mtu bytes, and has a length that the header can hold.
 *
 * Context: Any context.
 */
static __always_inline bool fits_route(const struct sk_buff *skb, unsigned int ip_size,
				       unsigned int mtu)
{
	if (!skb_is_gso(skb))
		return ip_size + skb->len <= min(mtu, IP_MAX_MTU);
	return ip_size + tcp_hdrlen(skb) + skb_shinfo(skb)->gso_size <= mtu &&
	       ip_size + skb->len <= IP_MAX_MTU;
}

/*
 * Makes the segment @skb a whole frame for @route, or says why not. In that
 * case it is unchanged.
 *
 * Context: The caller holds the socket's lock and the RCU read lock, with
 * softirqs off.
 */
static __always_inline enum ukl_miss make_frame(struct sock *sk, struct sk_buff *skb,
						struct dst_entry *route, bool is_v6)
{
	const unsigned int ip_size = is_v6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
	struct net_device *dev = dst_dev(route);
	struct neighbour *neighbour;

	if (dev->header_ops != &eth_header_ops || dev->flags & IFF_LOOPBACK ||
	    skb_headroom(skb) < ip_size + LL_RESERVED_SPACE(dev))
		return UKL_MISS_DEVICE;
	if (dev_nit_active(dev))
		return UKL_MISS_OBSERVED;
	if (!fits_route(skb, ip_size, inet_csk(sk)->icsk_pmtu_cookie))
		return UKL_MISS_SIZE;
	if (inet_csk(sk)->icsk_ext_hdr_len)
		return UKL_MISS_OPTION;
	neighbour = is_v6 ? next_hop_v6(sk, skb, route) : next_hop_v4(sk, route);
	if (!neighbour || !use_neighbour(neighbour, skb))
		return UKL_MISS_NEIGHBOUR;

	skb->dev = dev;
	skb->priority = READ_ONCE(sk->sk_priority);
	skb->mark = READ_ONCE(sk->sk_mark);
	if (is_v6)
		push_ipv6(sk, skb, route);
	else
		push_ipv4(sk, skb, route);
	push_ethernet(skb, neighbour);
	return UKL_NO_MISS;
}

/*
 * Sends the segment @skb by Linux's own path, because of @reason.
 *
 * Context: The caller holds the socket's lock.
 */
static int transmit_slowly(struct sock *sk, struct sk_buff *skb, enum ukl_miss reason)
{
	if (reason)
		__ukl_miss_output(reason);
	return inet_csk(sk)->icsk_af_ops->queue_xmit(sk, skb, &inet_sk(sk)->cork.fl);
}

/*
 * Sends the segment @skb, which has its TCP header. @route is from
 * unchanged_route(). Returns what ip_queue_xmit() would.
 *
 * Context: The caller holds the socket's lock, with softirqs off. Takes and
 * releases the RCU read lock, and the lock of the device's queue.
 */
int __ukl_transmit_by(struct sock *sk, struct sk_buff *skb, struct dst_entry *route)
{
	enum ukl_miss reason;

	if (!UKL_PLAIN_STACK || !UKL_REVIEWED_DIRECT_OUTPUT)
		return transmit_slowly(sk, skb, UKL_NO_MISS);

	guard(rcu)();
	reason = sends_ipv6(sk) ? make_frame(sk, skb, route, true) : make_frame(sk, skb, route, false);
	if (reason)
		return transmit_slowly(sk, skb, reason);

	if (UKL_RINGS && __ukl_virtio_transmit(skb)) {
		__ukl_count(replies);
		return NET_XMIT_SUCCESS;
	}

	/* Linux does the rest, which for an idle queue is little. */
	if (netif_xmit_stopped(skb_get_tx_queue(skb->dev, skb)))
		__ukl_miss_output(UKL_MISS_BUSY);
	else
		__ukl_count(replies);
	skb_dst_set_noref(skb, route);
	return dev_queue_xmit(skb);
}

/*
 * Stands in for the socket's queue_xmit(), for a segment that TCP has made.
 *
 * Context: The caller holds the socket's lock. Softirqs may be on.
 */
int __ukl_transmit(struct sock *sk, struct sk_buff *skb)
{
	struct dst_entry *route = unchanged_route(sk);
	int err;

	if (!route)
		return transmit_slowly(sk, skb, UKL_MISS_ROUTE);
	local_bh_disable();
	err = __ukl_transmit_by(sk, skb, route);
	local_bh_enable();
	return err;
}

/*
 * Does the work of __ukl_takes_answer(), for a frame of the right kind.
 *
 * Context: From dev_queue_xmit(). Takes and releases the lock of the device's queue.
 */
bool __ukl_transmit_answer(struct sk_buff *skb)
{
	bool is_sent;

	if (!UKL_RINGS || skb->cloned || skb_is_nonlinear(skb) || skb_vlan_tag_present(skb) ||
	    skb->encapsulation)
		return false;

	rcu_read_lock_bh();
	is_sent = !dev_nit_active(skb->dev) && __ukl_virtio_transmit(skb);
	rcu_read_unlock_bh();
	if (is_sent)
		__ukl_count(replies);
	return is_sent;
}

/*
 * Does the work of __ukl_settle(), for a socket that has frames in this host.
 *
 * Context: Process or softirq context, with no device's queue locked.
 */
void __ukl_watch_socket(const struct sock *sk)
{
	if (UKL_RINGS && __ukl_direct)
		__ukl_virtio_watch_socket(sk);
}
