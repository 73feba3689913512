/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The fast paths between TCP and an Ethernet driver: request.c on the way in,
 * and reply.c and wire.c on the way out.
 */
#ifndef _X86_UKL_WIRE_H
#define _X86_UKL_WIRE_H

#include <net/tcp.h>

#include "../services/counters.h"

/*
 * Whether this kernel can have those fast paths. Each of these options hooks
 * into a layer that they skip, so any one of them turns off both directions.
 */
#define UKL_PLAIN_STACK \
	(!IS_ENABLED(CONFIG_NETFILTER) && !IS_ENABLED(CONFIG_XFRM) && \
	 !IS_ENABLED(CONFIG_NET_XGRESS) && !IS_ENABLED(CONFIG_BPF_SYSCALL) && \
	 !IS_ENABLED(CONFIG_LWTUNNEL) && !IS_ENABLED(CONFIG_RPS) && \
	 !IS_ENABLED(CONFIG_NET_L3_MASTER_DEV) && !IS_ENABLED(CONFIG_TCP_MD5SIG) && \
	 !IS_ENABLED(CONFIG_TCP_AO) && !IS_ENABLED(CONFIG_SECURITY_NETWORK))

/* The most that a frame from __ukl_open_frame() holds after its IP header. */
#define UKL_MAX_SEGMENT	(ETH_DATA_LEN - sizeof(struct iphdr))

/* A fast path that cannot have memory at once gives way to Linux's own path. */
#define UKL_GFP		(GFP_NOWAIT | __GFP_NOMEMALLOC)

/* wire.c */
struct sk_buff *__ukl_open_frame(struct sock *sk, struct dst_entry *dst, struct sk_buff *segment);
void __ukl_send_frame(struct sock *sk, struct dst_entry *dst, struct sk_buff *frame);

/* reply.c */
int __ukl_send_reply(struct sock *sk, struct msghdr *msg);

/* request.c */
int __ukl_read_request(struct sock *sk, struct msghdr *msg);

#endif /* _X86_UKL_WIRE_H */
