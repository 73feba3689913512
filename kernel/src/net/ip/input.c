// SPDX-License-Identifier: GPL-2.0
/*
 * A TCP segment for this host, from a driver straight to TCP.
 *
 * This stands in for GRO, which merges received segments, and for IP input. It
 * takes only what GRO would not keep: a segment that has no data, or that ends a
 * request or a connection.
 */
#include <linux/etherdevice.h>
#include <net/addrconf.h>
#include <net/busy_poll.h>
#include <net/dsa.h>
#include <net/gro.h>
#include <net/inet6_hashtables.h>
#include <net/ip6_route.h>
#include <net/protocol.h>
#include <net/raw.h>
#include <net/rawv6.h>

#include "../misses.h"
#include "../tcp/tcp.h"
#include "ip.h"

/* GRO passes a segment with any of these flags on at once. */
#define FINAL_FLAGS	(TCP_FLAG_PSH | TCP_FLAG_SYN | TCP_FLAG_FIN | TCP_FLAG_RST)

/*
 * Whether the IP header at @header is that of a TCP packet.
 *
 * Context: Any context.
 */
static __always_inline bool is_tcp(const void *header, bool is_v6)
{
	if (is_v6)
		return ((const struct ipv6hdr *)header)->nexthdr == IPPROTO_TCP;
	return ((const struct iphdr *)header)->protocol == IPPROTO_TCP;
}

/*
 * Returns the IP header of @skb, with TCP's after it, or NULL if the packet is not
 * TCP. A driver may leave a large frame in a page, or all but its first bytes.
 *
 * Context: Any context. The caller owns @skb, whose data starts after the link
 * header.
 */
static __always_inline const void *tcp_headers(struct sk_buff *skb, bool is_v6)
{
	const unsigned int needed = ip_header_size(is_v6) + sizeof(struct tcphdr);
	const skb_frag_t *first;

	if (likely(skb_headlen(skb) >= ip_header_size(is_v6)))
		return is_tcp(skb->data, is_v6) && pskb_may_pull(skb, needed) ? skb->data : NULL;

	first = skb_shinfo(skb)->frags;
	if (skb_headlen(skb) || !skb_shinfo(skb)->nr_frags || !skb_frags_readable(skb) ||
	    skb_frag_size(first) < needed)
		return NULL;
	return is_tcp(skb_frag_address(first), is_v6) ? skb_frag_address(first) : NULL;
}

/*
 * Whether @header, the IP header of @skb, is sound, and has nothing for IP to do.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline bool is_plain_packet(const struct sk_buff *skb, const void *header, bool is_v6)
{
	const struct ipv6hdr *ip6 = header;
	const struct iphdr *ip = header;

	if (!is_v6)
		return ip->version == IPVERSION && ip->ihl == sizeof(*ip) / 4 &&
		       !ip_is_fragment(ip) && ntohs(ip->tot_len) == skb->len &&
		       !ip_fast_csum(ip, sizeof(*ip) / 4);

	return ip6->version == 6 && sizeof(*ip6) + ntohs(ip6->payload_len) == skb->len &&
	       !ipv6_addr_is_multicast(&ip6->saddr) && !ipv6_addr_is_multicast(&ip6->daddr) &&
	       !ipv6_addr_loopback(&ip6->saddr) && !ipv6_addr_loopback(&ip6->daddr) &&
	       !ipv6_addr_v4mapped(&ip6->saddr) &&
	       __in6_dev_get(skb->dev) && !READ_ONCE(__in6_dev_get(skb->dev)->cnf.disable_ipv6);
}

/*
 * Whether a capture, a raw socket or a bridge would see a packet from @dev on its
 * way to TCP. A kernel with the fast paths has no filters there, and no XDP.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline bool is_observed(struct net_device *dev, bool is_v6)
{
	const struct raw_hashinfo *raw = is_v6 ? &raw_v6_hashinfo : &raw_v4_hashinfo;
	const unsigned int type = is_v6 ? ETH_P_IPV6 : ETH_P_IP;

	return is_captured(dev) || !list_empty(&dev->ptype_specific) ||
	       rcu_access_pointer(dev->rx_handler) ||
	       !list_is_singular(&ptype_base[type & PTYPE_HASH_MASK]) ||
	       !hlist_empty(&raw->ht[raw_hashfunc(dev_net(dev), IPPROTO_TCP)]);
}

/*
 * Says why the TCP packet @skb, from @napi, needs Linux's way for what its @headers
 * say, or for who is looking, if it does.
 *
 * Context: The caller holds the RCU read lock, in the poll that owns @napi.
 */
static __always_inline enum ukl_miss check_headers(struct napi_struct *napi, struct sk_buff *skb,
						   const void *headers, bool is_v6)
{
	const unsigned int ip_size = ip_header_size(is_v6);
	const struct tcphdr *tcp = headers + ip_size;

	if (napi->gro_bitmask)
		return UKL_MISS_MERGING;
	if (!is_plain_packet(skb, headers, is_v6))
		return UKL_MISS_UNUSUAL;
	if (!(tcp_flag_word(tcp) & FINAL_FLAGS) && skb->len > ip_size + __tcp_hdrlen(tcp))
		return UKL_MISS_MERGING;
	return is_observed(skb->dev, is_v6) ? UKL_MISS_OBSERVED : UKL_NO_MISS;
}

/*
 * check_headers(), after a look at what any driver may have done with @skb. If it passes,
 * its @headers are now in its head.
 *
 * Context: The caller holds the RCU read lock, in the poll that owns @napi.
 */
static __always_inline enum ukl_miss check_packet(struct napi_struct *napi, struct sk_buff *skb,
						  const void *headers, bool is_v6)
{
	enum ukl_miss reason;

	if (skb_is_gso(skb))
		return UKL_MISS_MERGING;
	if (skb->pkt_type != PACKET_HOST || skb_vlan_tag_present(skb) || skb_pfmemalloc(skb) ||
	    skb->_skb_refdst || skb->sk || skb->tstamp_type)
		return UKL_MISS_UNUSUAL;
	reason = check_headers(napi, skb, headers, is_v6);
	if (!reason && !pskb_may_pull(skb, ip_header_size(is_v6) + sizeof(struct tcphdr)))
		return UKL_MISS_MEMORY;
	return reason;
}

/*
 * Returns the first socket of its chain in TCP's table, with a reference, if it is the
 * connection of the IPv4 packet at @ip, from the device @ifindex. The table is large
 * enough that it usually is. Otherwise returns NULL.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline struct sock *first_of_chain(struct net *net, const struct iphdr *ip, int ifindex)
{
	const struct tcphdr *tcp = (void *)(ip + 1);
	const __portpair ports = INET_COMBINED_PORTS(tcp->source, ntohs(tcp->dest));
	const u32 hash = __inet_ehashfn(ip->daddr, ntohs(tcp->dest), ip->saddr, tcp->source,
					inet_ehash_secret + net_hash_mix(net));
	struct inet_ehash_bucket *bucket = inet_ehash_bucket(net->ipv4.tcp_death_row.hashinfo, hash);
	struct hlist_nulls_node *first = rcu_dereference(hlist_nulls_first_rcu(&bucket->chain));
	struct sock *sk = hlist_nulls_entry(first, struct sock, sk_nulls_node);

	INET_ADDR_COOKIE(addresses, ip->saddr, ip->daddr);

	if (is_a_nulls(first) || sk->sk_hash != hash || !refcount_inc_not_zero(&sk->sk_refcnt))
		return NULL;
	/* Until we had a reference, its memory could have become another socket's. */
	smp_acquire__after_ctrl_dep();
	if (likely(!hlist_nulls_unhashed_lockless(first) && inet_match(net, sk, addresses, ports, ifindex, 0)))
		return sk;
	sock_gen_put(sk);
	return NULL;
}

/*
 * Returns the connection that @skb belongs to, with a reference, or NULL. It may
 * be only half open, or in TIME_WAIT.
 *
 * Context: The caller holds the RCU read lock. @skb has its headers marked.
 */
static __always_inline struct sock *find_connection(struct sk_buff *skb, bool is_v6)
{
	struct net *net = dev_net(skb->dev);
	struct inet_hashinfo *table = net->ipv4.tcp_death_row.hashinfo;
	const struct tcphdr *tcp = tcp_hdr(skb);

#if UKL_IPV6
	if (is_v6)
		return __inet6_lookup_established(net, table, &ipv6_hdr(skb)->saddr, tcp->source,
						  &ipv6_hdr(skb)->daddr, ntohs(tcp->dest),
						  skb->skb_iif, 0);
#endif
	return first_of_chain(net, (void *)skb->data, skb->skb_iif) ?:
	       __inet_lookup_established(net, table, ip_hdr(skb)->saddr, tcp->source,
					 ip_hdr(skb)->daddr, ntohs(tcp->dest), skb->skb_iif, 0);
}

/*
 * Whether @route leads to this host's own TCP.
 *
 * Context: The caller holds the RCU read lock.
 */
static __always_inline bool is_local_route(struct dst_entry *route, bool is_v6)
{
	if (is_v6)
		return route->input == ip6_input;
	return route->input == ip_local_deliver && dst_rtable(route)->rt_type == RTN_LOCAL;
}

/*
 * Returns the route that @sk remembers for its incoming packets, if that is still
 * right for @skb. Otherwise returns NULL.
 *
 * Context: The caller holds the RCU read lock, and a reference to @sk.
 */
static __always_inline struct dst_entry *remembered_route(struct sock *sk, struct sk_buff *skb,
							  bool is_v6)
{
	struct dst_entry *route = sk_fullsock(sk) ? rcu_dereference(sk->sk_rx_dst) : NULL;

	if (!route || sk->sk_rx_dst_ifindex != skb->skb_iif || !is_local_route(route, is_v6))
		return NULL;
	if (is_v6)
		return dst_check(route, sk->sk_rx_dst_cookie);
	return is_current_ipv4_route(sk, route) ? route : NULL;
}

/*
 * Gives @skb the control block that IP would.
 *
 * Context: Any context. The caller owns @skb.
 */
static __always_inline void set_control_block(struct sk_buff *skb, bool is_v6)
{
	if (is_v6)
		*IP6CB(skb) = (struct inet6_skb_parm) {
			.iif = skb->skb_iif,
			.nhoff = offsetof(struct ipv6hdr, nexthdr),
		};
	else
		*IPCB(skb) = (struct inet_skb_parm) { .iif = skb->skb_iif };
}

/*
 * Looks up the route of @skb. If that leads to this host's own TCP, it gives it to
 * @skb and returns it. Otherwise it returns NULL, and Linux looks it up again.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static __always_inline struct dst_entry *find_route(struct sk_buff *skb, bool is_v6)
{
	const struct iphdr *ip = ip_hdr(skb);

	set_control_block(skb, is_v6);
	if (is_v6)
		ip6_route_input(skb);
	else if (ip_route_input_noref(skb, ip->daddr, ip->saddr, ip4h_dscp(ip), skb->dev))
		return NULL;

	if (is_local_route(skb_dst(skb), is_v6))
		return skb_dst(skb);
	skb_dst_drop(skb);
	return NULL;
}

/*
 * Counts @skb as IP would, for a packet that it has delivered.
 *
 * Context: The caller holds the RCU read lock, with softirqs off.
 */
static __always_inline void count_packet(struct sk_buff *skb, struct dst_entry *route, bool is_v6)
{
	struct net *net = dev_net(skb->dev);

	__ukl_count(requests);
	__this_cpu_inc(softnet_data.processed);
	if (!is_v6) {
		__IP_UPD_PO_STATS(net, IPSTATS_MIB_IN, skb->len);
		__IP_INC_STATS(net, IPSTATS_MIB_NOECTPKTS + (ip_hdr(skb)->tos & INET_ECN_MASK));
		__IP_INC_STATS(net, IPSTATS_MIB_INDELIVERS);
		return;
	}
#if UKL_IPV6
	__IP6_UPD_PO_STATS(net, __in6_dev_get(skb->dev), IPSTATS_MIB_IN, skb->len);
	__IP6_INC_STATS(net, __in6_dev_get(skb->dev),
			IPSTATS_MIB_NOECTPKTS + (ipv6_get_dsfield(ipv6_hdr(skb)) & INET_ECN_MASK));
	__IP6_INC_STATS(net, ip6_dst_idev(route), IPSTATS_MIB_INDELIVERS);
#endif
}

/*
 * Hands @skb to TCP's usual entry, with the reference to @sk if there is one.
 *
 * Context: The caller holds the RCU read lock, with softirqs off. @skb has its
 * route, and its data starts with the TCP header.
 */
static __always_inline void deliver(struct sk_buff *skb, struct sock *sk, bool is_v6)
{
	if (sk) {
		skb->sk = sk;
		skb->destructor = sock_edemux;
	}
#if UKL_IPV6
	if (is_v6) {
		skb_postpull_rcsum(skb, skb_network_header(skb), sizeof(struct ipv6hdr));
		rcu_dereference(inet6_protos[IPPROTO_TCP])->handler(skb);
		return;
	}
#endif
	tcp_v4_rcv(skb);
}

/*
 * Hands the packet @skb to TCP, if its route leads there. Returns whether it has. Unless
 * it @may_look_up a route, only the one that its socket remembers will do.
 *
 * Context: The caller holds the RCU read lock, in the poll that owns @napi. @skb has
 * passed the checks. TCP takes the socket's spinlock.
 */
static __always_inline bool pass_to_tcp(struct napi_struct *napi, struct sk_buff *skb, bool is_v6,
					bool may_look_up)
{
	const unsigned int ip_size = ip_header_size(is_v6);
	struct dst_entry *known_route, *route;
	struct sock *sk;

	/* Earlier packets go first. */
	gro_normal_list(napi);
	skb->skb_iif = skb->dev->ifindex;
	skb_reset_network_header(skb);
	skb_reset_mac_len(skb);
	skb_set_transport_header(skb, ip_size);

	sk = find_connection(skb, is_v6);
	known_route = sk ? remembered_route(sk, skb, is_v6) : NULL;
	route = !known_route && may_look_up ? find_route(skb, is_v6) : known_route;
	if (!route) {
		if (sk)
			sock_gen_put(sk);
		return false;
	}

	/* While any socket wants timestamps, all get them, since one may ask before it reads. */
	if (static_branch_unlikely(&netstamp_needed_key) && !skb->tstamp)
		__net_timestamp(skb);
	count_packet(skb, route, is_v6);
	__skb_pull(skb, ip_size);

	if (known_route) {
		if (UKL_REVIEWED_FAST_PREDICTION && __ukl_take_segment(sk, skb)) {
			sock_put(sk);
			return true;
		}
		set_control_block(skb, is_v6);
		skb_dst_set_noref(skb, known_route);
	}
	deliver(skb, sk, is_v6);
	return true;
}

/*
 * Does the work of __ukl_take_request() for one family of IP.
 *
 * Context: As for that function, with the RCU read lock held.
 */
static __always_inline bool take_packet(struct napi_struct *napi, struct sk_buff *skb, bool is_v6)
{
	const void *headers = tcp_headers(skb, is_v6);
	enum ukl_miss reason;

	if (!headers)
		return false;
	reason = check_packet(napi, skb, headers, is_v6);
	if (!reason && pass_to_tcp(napi, skb, is_v6, true))
		return true;
	__ukl_miss_input(reason ?: UKL_MISS_ROUTE);
	return false;
}

/*
 * Hands @skb, which a driver has just received, straight to TCP if it can.
 * Returns whether it has taken @skb. If not, the caller sends it the usual way.
 *
 * Context: From napi_gro_receive(), with softirqs off, in the poll that owns
 * @napi. Takes the RCU read lock, and TCP takes the socket's spinlock.
 */
__flatten bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb)
{
	if (!UKL_PLAIN_STACK || !UKL_REVIEWED_FAST_REQUEST || !__ukl_direct)
		return false;

	guard(rcu)();
	if (skb->protocol == htons(ETH_P_IP))
		return take_packet(napi, skb, false);
	if (UKL_IPV6 && skb->protocol == htons(ETH_P_IPV6))
		return take_packet(napi, skb, true);
	return false;
}

/*
 * Does the work of __ukl_receive_frame() for a frame of one family of IP, which is
 * for this host's address. It takes only one whose socket remembers its route. It
 * counts no miss, since __ukl_take_request() comes next.
 *
 * Context: As for that function.
 */
static __always_inline bool take_frame(struct napi_struct *napi, struct sk_buff *skb, bool is_v6)
{
	skb->dev = napi->dev;
	skb->protocol = ip_ether_type(is_v6);
	skb_reset_mac_header(skb);
	__skb_pull(skb, ETH_HLEN);
	skb_mark_napi_id(skb, napi);

	guard(rcu)();
	return skb->len >= ip_header_size(is_v6) + sizeof(struct tcphdr) && is_tcp(skb->data, is_v6) &&
	       !skb_pfmemalloc(skb) && !check_headers(napi, skb, skb->data, is_v6) &&
	       pass_to_tcp(napi, skb, is_v6, false);
}

/*
 * Stands in for eth_type_trans() and napi_gro_receive(). @skb is a new skb, with a whole
 * Ethernet frame in its head, and nothing set but its checksum and its queue.
 *
 * Context: Softirqs are off, in the poll that owns @napi. Takes the RCU read lock,
 * and TCP takes the socket's spinlock.
 */
__flatten void __ukl_receive_frame(struct napi_struct *napi, struct sk_buff *skb)
{
	const struct ethhdr *link = (void *)skb->data;
	const bool is_ours = UKL_REVIEWED_FAST_REQUEST && !netdev_uses_dsa(napi->dev) &&
			     ether_addr_equal_64bits(link->h_dest, napi->dev->dev_addr);
	bool is_taken = false;

	if (likely(is_ours && link->h_proto == htons(ETH_P_IP)))
		is_taken = take_frame(napi, skb, false);
	else if (UKL_IPV6 && is_ours && link->h_proto == htons(ETH_P_IPV6))
		is_taken = take_frame(napi, skb, true);
	else
		skb->protocol = eth_type_trans(skb, napi->dev);
	if (unlikely(!is_taken))
		napi_gro_receive(napi, skb);
}
