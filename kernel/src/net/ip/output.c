// SPDX-License-Identifier: GPL-2.0
/*
 * Any segment of a connection, from TCP straight to its device.
 *
 * This stands in for IP output and the neighbour layer, and only when they would
 * add plain headers and pass the packet on at once.
 */
#include "../virtio/virtio.h"
#include "headers.h"
#include "output.h"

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
	const struct tcp_segment segment = { skb, skb->data, skb->len, skb_shinfo(skb)->gso_segs ?: 1 };
	const unsigned int ip_size = ip_header_size(is_v6);
	struct net_device *dev = dst_dev(route);
	struct neighbour *neighbour;
	enum ukl_miss reason;

	if (dev->header_ops != &eth_header_ops || dev->flags & IFF_LOOPBACK ||
	    skb_headroom(skb) < ip_size + LL_RESERVED_SPACE(dev))
		return UKL_MISS_DEVICE;
	if (!fits_route(skb, ip_size, inet_csk(sk)->icsk_pmtu_cookie))
		return UKL_MISS_SIZE;
	reason = find_next_hop(sk, skb, route, is_v6, &neighbour);
	if (reason)
		return reason;

	write_headers(sk, route, neighbour, is_v6, segment);
	count_sent(sk, route, is_v6, segment);
	use_neighbour(sk, neighbour, skb_get_dst_pending_confirm(skb));
	skb->dev = dev;
	skb->priority = READ_ONCE(sk->sk_priority);
	skb->mark = READ_ONCE(sk->sk_mark);
	skb->protocol = ip_ether_type(is_v6);
	__skb_push(skb, ETH_HLEN + ip_size);
	skb_reset_mac_header(skb);
	skb_set_network_header(skb, ETH_HLEN);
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
	forget_queue(skb);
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
	const u16 queue = skb_get_queue_mapping(skb);
	bool is_sent;

	if (!UKL_RINGS || skb->cloned || skb_is_nonlinear(skb) || skb_vlan_tag_present(skb) ||
	    skb->encapsulation)
		return false;

	rcu_read_lock_bh();
	is_sent = !is_captured(skb->dev) && __ukl_virtio_transmit(skb);
	rcu_read_unlock_bh();
	if (is_sent)
		__ukl_count(replies);
	else
		skb_set_queue_mapping(skb, queue);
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
