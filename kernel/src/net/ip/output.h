/* SPDX-License-Identifier: GPL-2.0 */
/* From TCP straight to a device. */
#ifndef _X86_UKL_OUTPUT_H
#define _X86_UKL_OUTPUT_H

#include <net/inet6_connection_sock.h>
#include <net/tcp.h>

#include "ip.h"

int __ukl_transmit_by(struct sock *sk, struct sk_buff *skb, struct dst_entry *route);

/*
 * Undoes the choice of a transmit queue for @skb, which the fast path has not sent. The
 * next choice would take that queue for one that @skb had been received on.
 *
 * Context: Any context. The caller owns @skb.
 */
static __always_inline void forget_queue(struct sk_buff *skb)
{
	skb_set_queue_mapping(skb, 0);
}

/*
 * Whether the packets of @sk are IPv6. An IPv6 socket's may be IPv4.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline bool sends_ipv6(const struct sock *sk)
{
	return IS_ENABLED(CONFIG_IPV6) && inet_csk(sk)->icsk_af_ops->queue_xmit != ip_queue_xmit;
}

/*
 * Returns the socket's route, or NULL if the route or its MTU has changed. A
 * stale route is left in the socket, because tcp_sendmsg() learns of a new MTU
 * from it.
 *
 * Context: The caller holds the socket's lock.
 */
static __always_inline struct dst_entry *unchanged_route(struct sock *sk)
{
	const u32 mtu = inet_csk(sk)->icsk_pmtu_cookie;
	struct dst_entry *route = __sk_dst_get(sk);
	u32 cookie = 0;

	if (unlikely(!route))
		return NULL;
	/* Without IPsec, an IPv4 socket's route is IPv4's own. */
	if (UKL_PLAIN_STACK && !sends_ipv6(sk)) {
		if (unlikely(!is_current_ipv4_route(sk, route)))
			return NULL;
		return ip_dst_mtu_maybe_forward(route, false) == mtu ? route : NULL;
	}
#if IS_ENABLED(CONFIG_IPV6)
	if (sends_ipv6(sk))
		cookie = inet6_sk(sk)->dst_cookie;
#endif
	return dst_check(route, cookie) && dst_mtu(route) == mtu ? route : NULL;
}

#endif /* _X86_UKL_OUTPUT_H */
