/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The IP and Ethernet headers of a connection's segment, when they are plain ones.
 *
 * Writing them changes only the room before the segment, so a caller can still give up
 * until count_sent().
 */
#ifndef _X86_UKL_HEADERS_H
#define _X86_UKL_HEADERS_H

#include <linux/etherdevice.h>
#include <net/arp.h>
#include <net/ip6_route.h>
#include <net/ndisc.h>

#include "../misses.h"
#include "ip.h"

/* A neighbour in one of these states is being checked, and takes packets meanwhile. */
#define NUD_CHECKING	(NUD_DELAY | NUD_PROBE)

/**
 * struct tcp_segment - a segment that needs its other headers
 * @frame: its skb, of which only the hash is read
 * @start: its TCP header, with room before it
 * @len: its length, with that header
 * @packets: how many it will be on the wire
 */
struct tcp_segment {
	struct sk_buff *frame;
	void *start;
	unsigned int len;
	unsigned int packets;
};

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
	    rcu_access_pointer(inet_sk(sk)->inet_opt) || !inet_sk(sk)->inet_daddr)
		return NULL;
	return __ipv4_neigh_lookup_noref(dst_dev(route), (__force u32)rt_nexthop(table, peer));
}

/*
 * Writes the IPv4 header of @segment.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline void write_ipv4(struct sock *sk, struct dst_entry *route,
				       struct tcp_segment segment)
{
	struct iphdr *ip = segment.start - sizeof(*ip);
	const struct inet_sock *inet = inet_sk(sk);
	const int ttl = READ_ONCE(inet->uc_ttl);

	*ip = (struct iphdr) {
		.version = IPVERSION,
		.ihl = sizeof(*ip) / 4,
		.tos = READ_ONCE(inet->tos),
		.tot_len = htons(sizeof(*ip) + segment.len),
		.id = htons(atomic_read(&inet->inet_id)),
		.frag_off = ip_dont_fragment(sk, route) ? htons(IP_DF) : 0,
		.ttl = ttl < 0 ? ip4_dst_hoplimit(route) : ttl,
		.protocol = IPPROTO_TCP,
		.saddr = inet->cork.fl.u.ip4.saddr,
		.daddr = inet->cork.fl.u.ip4.daddr,
	};
	ip->check = ip_fast_csum(ip, sizeof(*ip) / 4);
}

#if UKL_IPV6
/*
 * next_hop_v4(), for IPv6. The flow label comes from the hash of @frame.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline struct neighbour *next_hop_v6(struct sock *sk, struct sk_buff *frame,
						     struct dst_entry *route)
{
	const struct inet6_dev *idev = ip6_dst_idev(route);

	if (route->output != ip6_output || !idev || READ_ONCE(idev->cnf.disable_ipv6) ||
	    rcu_access_pointer(inet6_sk(sk)->opt) || !frame->l4_hash)
		return NULL;
	return __ipv6_neigh_lookup_noref(dst_dev(route),
					 rt6_nexthop(dst_rt6_info(route), &sk->sk_v6_daddr));
}

/*
 * Writes the IPv6 header of @segment.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline void write_ipv6(struct sock *sk, struct dst_entry *route,
				       struct tcp_segment segment)
{
	struct ipv6hdr *ip = segment.start - sizeof(*ip);
	const struct ipv6_pinfo *np = inet6_sk(sk);
	const int hops = READ_ONCE(np->hop_limit);
	struct net *net = sock_net(sk);

	ip6_flow_hdr(ip, np->tclass, ip6_make_flowlabel(net, segment.frame, np->flow_label,
							ip6_autoflowlabel(net, sk), NULL));
	ip->payload_len = htons(segment.len);
	ip->nexthdr = IPPROTO_TCP;
	ip->hop_limit = hops < 0 ? ip6_dst_hoplimit(route) : hops;
	ip->saddr = np->saddr;
	ip->daddr = sk->sk_v6_daddr;
}
#else
static inline struct neighbour *next_hop_v6(struct sock *sk, struct sk_buff *frame,
					    struct dst_entry *route)
{
	return NULL;
}

static inline void write_ipv6(struct sock *sk, struct dst_entry *route, struct tcp_segment segment) { }
#endif

/*
 * Stores in @neighbour the next hop for @frame, if plain headers will get it there
 * at once, and unseen. Otherwise it says why not. It changes nothing.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline enum ukl_miss find_next_hop(struct sock *sk, struct sk_buff *frame,
						   struct dst_entry *route, bool is_v6,
						   struct neighbour **neighbour)
{
	u8 state;

	if (unlikely(is_captured(dst_dev(route))))
		return UKL_MISS_OBSERVED;
	if (unlikely(inet_csk(sk)->icsk_ext_hdr_len))
		return UKL_MISS_OPTION;
	*neighbour = is_v6 ? next_hop_v6(sk, frame, route) : next_hop_v4(sk, route);
	if (unlikely(!*neighbour))
		return UKL_MISS_NEIGHBOUR;

	state = READ_ONCE((*neighbour)->nud_state);
	if (state & NUD_CHECKING || (state & NUD_CONNECTED && READ_ONCE((*neighbour)->hh.hh_len)))
		return UKL_NO_MISS;
	return UKL_MISS_NEIGHBOUR;
}

/*
 * Marks @neighbour as Linux's own path would for a packet of @sk. @is_confirmed says
 * that the peer has acknowledged something since the last one.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline void use_neighbour(struct sock *sk, struct neighbour *neighbour,
					  bool is_confirmed)
{
	if (READ_ONCE(neighbour->nud_state) & NUD_CHECKING)
		WRITE_ONCE(neighbour->used, jiffies);
	if (is_confirmed) {
		WRITE_ONCE(sk->sk_dst_pending_confirm, 0);
		neigh_confirm(neighbour);
	}
}

/*
 * Writes the headers that take @segment by @route to @neighbour.
 *
 * Context: The caller holds the socket's lock and the RCU read lock.
 */
static __always_inline void write_headers(struct sock *sk, struct dst_entry *route,
					  struct neighbour *neighbour, bool is_v6,
					  struct tcp_segment segment)
{
	struct ethhdr *link = segment.start - ip_header_size(is_v6) - sizeof(*link);
	unsigned int version;

	if (is_v6)
		write_ipv6(sk, route, segment);
	else
		write_ipv4(sk, route, segment);
	do {
		version = read_seqbegin(&neighbour->ha_lock);
		ether_addr_copy(link->h_dest, neighbour->ha);
	} while (read_seqretry(&neighbour->ha_lock, version));
	ether_addr_copy(link->h_source, neighbour->dev->dev_addr);
	link->h_proto = ip_ether_type(is_v6);
}

/*
 * Counts @segment, which has its headers and is sure to leave by @route. Over IPv4, that
 * uses up its packets' IP ids.
 *
 * Context: The caller holds the socket's lock and the RCU read lock, with
 * softirqs off.
 */
static __always_inline void count_sent(struct sock *sk, struct dst_entry *route, bool is_v6,
				       struct tcp_segment segment)
{
	const unsigned int len = ip_header_size(is_v6) + segment.len;
	atomic_t *id = &inet_sk(sk)->inet_id;
	struct net *net = sock_net(sk);

	if (!is_v6) {
		atomic_set(id, atomic_read(id) + segment.packets);
		__IP_INC_STATS(net, IPSTATS_MIB_OUTREQUESTS);
		__IP_UPD_PO_STATS(net, IPSTATS_MIB_OUT, len);
		return;
	}
#if UKL_IPV6
	__IP6_INC_STATS(net, ip6_dst_idev(route), IPSTATS_MIB_OUTREQUESTS);
	__IP6_UPD_PO_STATS(net, ip6_dst_idev(route), IPSTATS_MIB_OUT, len);
#endif
}

#endif /* _X86_UKL_HEADERS_H */
