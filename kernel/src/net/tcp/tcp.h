/* SPDX-License-Identifier: GPL-2.0 */
/*
 * TCP's own part of the usual exchange: a request that acknowledges the last
 * reply, its read, and the next reply.
 *
 * Each step leaves the socket just as Linux's code would, with real skbs in its
 * queues. So that code can take over at any point, as it does for loss.
 */
#ifndef _X86_UKL_TCP_TCP_H
#define _X86_UKL_TCP_TCP_H

#include <net/tcp.h>

#include "../misses.h"
#include "../stack.h"

/* predict.c */
bool __ukl_take_segment(struct sock *sk, struct sk_buff *skb);

/* reply.c */
enum ukl_miss __ukl_send_reply(struct sock *sk, struct msghdr *msg, size_t len);

#endif /* _X86_UKL_TCP_TCP_H */
