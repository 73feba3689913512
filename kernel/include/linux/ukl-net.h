/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks of the network's fast paths. Without CONFIG_UKL they vanish. */
#ifndef _LINUX_UKL_NET_H
#define _LINUX_UKL_NET_H

#include <linux/hrtimer.h>
#include <linux/percpu.h>
#include <linux/preempt.h>
#include <linux/spinlock.h>
#include <linux/thread_info.h>

struct msghdr;
struct napi_struct;
struct netdev_queue;
struct sk_buff;
struct sock;
struct virtqueue;

/*
 * The thread batches its sends: because it has asked to, or for the length of one
 * send in a burst. Linux does not use these bits of thread_info::status.
 */
#define UKL_TS_BATCHING	0x100
#define UKL_TS_BURST	0x200

/* Drivers and GRO can be built without TCP, and the code behind these hooks cannot. */
#if defined(CONFIG_UKL) && defined(CONFIG_INET)

#include "../../arch/x86/ukl/reviewed.h"

#define UKL_NET

/**
 * struct ukl_alarm - a timer that serves many of an epoll instance's sleeps
 * @lock: guards the rest
 * @timer: rings it
 * @rings_by: the latest that it can do so, or KTIME_MAX if it may not be set
 * @sleeper: the thread that waits for it, or NULL
 * @deadline: when that thread's time is up
 * @slack: how much later it may be woken
 * @is_due: whether it has been woken for that
 */
struct ukl_alarm {
	raw_spinlock_t lock;
	struct hrtimer timer;
	ktime_t rings_by;
	struct task_struct *sleeper;
	ktime_t deadline;
	u64 slack;
	bool is_due;
};

extern bool __ukl_direct;

/* Whether this CPU has had a busy spell since it last went through schedule(). */
DECLARE_PER_CPU(bool, __ukl_in_spell);

/* Whether its watchdog is near enough for the notification of a burst to wait. */
DECLARE_PER_CPU(bool, __ukl_may_hold);

void __ukl_init_alarm(struct ukl_alarm *alarm);
void __ukl_end_alarm(struct ukl_alarm *alarm);
int __ukl_sleep(struct ukl_alarm *alarm, ktime_t *deadline, u64 slack);
int __ukl_send(struct sock *sk, struct msghdr *msg, size_t size);
int __ukl_read(struct sock *sk, struct msghdr *msg, size_t size, int flags);
void __ukl_watch_socket(const struct sock *sk);
bool __ukl_push(struct sock *sk, unsigned int mss, int nonagle);
int __ukl_transmit(struct sock *sk, struct sk_buff *skb);
bool __ukl_transmit_answer(struct sk_buff *skb);
bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb);
void *__ukl_get_buf(struct virtqueue *queue, unsigned int *len, void **context);
bool __ukl_hold_packet(struct netdev_queue *txq, struct virtqueue *queue);
void __ukl_leave_spell(void);

/*
 * Whether this thread's sends and receives on TCP try the fast paths.
 *
 * Context: Process context.
 */
static __always_inline bool __ukl_has_fast_tcp(void)
{
	return test_thread_flag(TIF_UKL) && __ukl_direct;
}

/* Whether this thread's sleeps in epoll are __ukl_sleep()'s. Real time wakes threads its own way. */
#define __ukl_uses_alarm() \
	(UKL_REVIEWED_FAST_POLL && !IS_ENABLED(CONFIG_PREEMPT_RT) && __ukl_has_fast_tcp())

/* Whether __ukl_send() stands in for this thread's tcp_sendmsg(). */
#define __ukl_sends()	(UKL_REVIEWED_FAST_REPLY && __ukl_has_fast_tcp())

/*
 * Frees those of the frames of @sk that have left, and has the device interrupt
 * for the rest. TCP calls this before it acts on how many are still in this host.
 *
 * Context: Process or softirq context, with no device's queue locked.
 */
#define __ukl_settle(sk) \
	do { \
		if (sk_wmem_alloc_get(sk)) \
			__ukl_watch_socket(sk); \
	} while (0)

/* Whether __ukl_transmit() takes the segments of @sk. It passes on those that it cannot send. */
#define __ukl_transmits(sk)	(__ukl_direct && !((sk)->sk_route_caps & NETIF_F_LOOPBACK))

/*
 * Sends the frame @skb straight to its device, if it is an answer that TCP has made
 * without a whole socket: an ordinary SYN-ACK, or IPv4's reset or ACK in TIME_WAIT.
 * Nothing waits for such a frame to leave. The result says whether it has been sent.
 *
 * Context: From dev_queue_xmit().
 */
#define __ukl_takes_answer(skb) \
	(__ukl_direct && (skb)->sk && __ukl_only_answers((skb)->sk) && __ukl_transmit_answer(skb))
#define __ukl_only_answers(sk) \
	(!sk_fullsock(sk) || \
	 ((sk)->sk_kern_sock && (sk)->sk_type == SOCK_RAW && (sk)->sk_protocol == IPPROTO_TCP))

/*
 * Whether the packet in hand is from a thread that batches its sends, and will
 * notify the device itself.
 *
 * Context: From virtio-net, with softirqs off and @txq locked.
 */
static __always_inline bool __ukl_defers_kick(struct netdev_queue *txq, struct virtqueue *queue)
{
	const u32 status = current_thread_info()->status;

	if (!(status & (UKL_TS_BATCHING | UKL_TS_BURST)) || !in_task())
		return false;
	return (status & UKL_TS_BATCHING || __this_cpu_read(__ukl_may_hold)) &&
	       __ukl_hold_packet(txq, queue);
}

/*
 * Ends this CPU's busy spell, if it is in one.
 *
 * Context: From schedule(), before anything else.
 */
static __always_inline void __ukl_before_schedule(void)
{
	if (unlikely(raw_cpu_read(__ukl_in_spell)))
		__ukl_leave_spell();
}

#else /* Each hook does nothing, or what stock Linux does. */

struct ukl_alarm { };

#define __ukl_get_buf(queue, len, context)	virtqueue_get_buf_ctx(queue, len, context)

static inline void __ukl_init_alarm(struct ukl_alarm *alarm) { }
static inline void __ukl_end_alarm(struct ukl_alarm *alarm) { }
static inline bool __ukl_uses_alarm(void) { return false; }
static inline int __ukl_sleep(struct ukl_alarm *alarm, ktime_t *deadline, u64 slack) { return 0; }
static inline bool __ukl_has_fast_tcp(void) { return false; }
static inline bool __ukl_sends(void) { return false; }
static inline int __ukl_send(struct sock *sk, struct msghdr *msg, size_t size) { return 0; }
static inline int __ukl_read(struct sock *sk, struct msghdr *msg, size_t size, int flags) { return 0; }
static inline void __ukl_settle(const struct sock *sk) { }
static inline bool __ukl_transmits(struct sock *sk) { return false; }
static inline bool __ukl_push(struct sock *sk, unsigned int mss, int nonagle) { return false; }
static inline int __ukl_transmit(struct sock *sk, struct sk_buff *skb) { return 0; }
static inline bool __ukl_takes_answer(struct sk_buff *skb) { return false; }
static inline void __ukl_before_schedule(void) { }

static inline bool __ukl_defers_kick(struct netdev_queue *txq, struct virtqueue *queue)
{
	return false;
}

static inline bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb)
{
	return false;
}

#endif /* CONFIG_UKL && CONFIG_INET */

#endif /* _LINUX_UKL_NET_H */
