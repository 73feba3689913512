/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What IP's input and output share.
 *
 * Wherever a function has @is_v6, that is a constant, so each family gets code of its own.
 */
#ifndef _X86_UKL_IP_H
#define _X86_UKL_IP_H

#include <net/hotdata.h>
#include <net/ip.h>
#include <net/ipv6.h>

#include "../stack.h"

#define ip_header_size(is_v6)	((is_v6) ? sizeof(struct ipv6hdr) : sizeof(struct iphdr))
#define ip_ether_type(is_v6)	htons((is_v6) ? ETH_P_IPV6 : ETH_P_IP)

/*
 * dst_check() for the IPv4 @route that @sk remembers, without its indirect call.
 *
 * Context: Any context. The caller keeps @route alive.
 */
static __always_inline bool is_current_ipv4_route(const struct sock *sk, const struct dst_entry *route)
{
	return READ_ONCE(route->obsolete) == DST_OBSOLETE_FORCE_CHK &&
	       dst_rtable(route)->rt_genid == rt_genid_ipv4(sock_net(sk));
}

/*
 * dev_nit_active(), inline: whether a capture would see the frames of @dev.
 *
 * Context: Any context.
 */
static __always_inline bool is_captured(const struct net_device *dev)
{
	return !list_empty(&dev->ptype_all) || !list_empty(&net_hotdata.ptype_all);
}

/* input.c */
void __ukl_receive_frame(struct napi_struct *napi, struct sk_buff *skb);

#endif /* _X86_UKL_IP_H */
