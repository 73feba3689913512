/* SPDX-License-Identifier: GPL-2.0 */
/* What the fast paths between the application and a driver ask of the kernel's configuration. */
#ifndef _X86_UKL_STACK_H
#define _X86_UKL_STACK_H

#include <linux/gfp.h>
#include <linux/ukl-net.h>

#include "../mode.h"
#include "../reviewed.h"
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

/* Whether they can call IPv6's functions. */
#define UKL_IPV6	IS_BUILTIN(CONFIG_IPV6)

/*
 * Whether they can work on virtio-net's rings themselves. A suspend takes the
 * rings away, TLS offload must see each frame, and real time has sleeping locks.
 */
#define UKL_RINGS \
	(IS_BUILTIN(CONFIG_VIRTIO_NET) && UKL_PLAIN_STACK && UKL_REVIEWED_DIRECT_RINGS && \
	 !IS_ENABLED(CONFIG_PM_SLEEP) && !IS_ENABLED(CONFIG_SOCK_VALIDATE_XMIT) && \
	 !IS_ENABLED(CONFIG_PREEMPT_RT))

/* A fast path that cannot have memory at once gives way to Linux's own path. */
#define UKL_GFP		(GFP_NOWAIT | __GFP_NOMEMALLOC)

/*
 * The most that a fast path copies to or from the application, which it does with
 * softirqs off. TLS's largest record, with its header and its tag, is within it.
 */
#define UKL_MAX_COPY	(17 * 1024)

/*
 * Whether @len is at least 1, and at most @most.
 *
 * Context: Any context.
 */
static __always_inline bool is_length_within(size_t len, size_t most)
{
	return len - 1 < most;
}

#endif /* _X86_UKL_STACK_H */
