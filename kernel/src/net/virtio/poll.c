// SPDX-License-Identifier: GPL-2.0
/*
 * A poll of one pair of virtio-net's rings: after an interrupt, or in place of one.
 *
 * This file is included at the end of drivers/net/virtio_net.c, after receive.c.
 */
#include <net/gro.h>

/* The ring that this CPU last took a frame from. It may be gone by now. */
static DEFINE_PER_CPU(int, last_ifindex);
static DEFINE_PER_CPU(unsigned int, last_ring);

/* The ring that this CPU is taking frames from now, or NULL. */
static DEFINE_PER_CPU(struct receive_queue *, polled_ring);

/*
 * Whether __ukl_poll_rings() can do a poll of @budget frames on the device of @vi.
 * A budget of 0 means netpoll, which may call from any context.
 *
 * Context: Any context.
 */
static bool __ukl_polls(const struct virtnet_info *vi, int budget)
{
	return UKL_RINGS && __ukl_direct && budget && vi->mergeable_rx_bufs &&
	       vi->hdr_len == sizeof(struct virtio_net_hdr_mrg_rxbuf);
}

/*
 * Stands in for virtnet_poll_cleantx(), but does not turn the transmit ring's
 * interrupt on. It leaves the work to a CPU that is sending.
 *
 * Context: Softirqs are off, in the poll that owns @rq. Never waits for the
 * transmit queue's lock.
 */
static __always_inline void free_sent_frames(struct virtnet_info *vi, struct receive_queue *rq)
{
	struct netdev_queue *txq = netdev_get_tx_queue(vi->dev, vq2rxq(rq->vq));
	struct send_queue *sq = &vi->sq[vq2rxq(rq->vq)];
	bool is_open;

	if (!__netif_tx_trylock(txq))
		return;
	is_open = is_open_ring(sq, txq);
	if (is_open)
		reap_ring(sq, txq);
	__netif_tx_unlock(txq);

	/* A stopped queue may have to be woken. Any budget but netpoll's 0 will do. */
	if (!is_open)
		virtnet_poll_cleantx(rq, NAPI_POLL_WEIGHT);
}

/*
 * Frees the frames that have left since this CPU began its poll, if it is in one.
 *
 * Context: Softirqs are off, with no device's queue locked.
 */
void __ukl_virtio_free_sent(void)
{
	struct receive_queue *rq = __this_cpu_read(polled_ring);

	if (rq)
		free_sent_frames(rq->vq->vdev->priv, rq);
}

/*
 * Frees the frames that have left, and then receives up to @budget from @rq, as the
 * driver's poll does. Returns how many it has received.
 *
 * Context: Softirqs are off, in the poll that owns @rq. __ukl_polls() has passed.
 */
static int __ukl_poll_rings(struct virtnet_info *vi, struct receive_queue *rq, int budget)
{
	int frames;

	free_sent_frames(vi, rq);
	__this_cpu_write(polled_ring, rq);
	frames = receive_frames(vi, rq, budget);
	__this_cpu_write(polled_ring, NULL);
	if (frames) {
		__this_cpu_write(last_ifindex, vi->dev->ifindex);
		__this_cpu_write(last_ring, vq2rxq(rq->vq));
	}
	return frames;
}

/*
 * Turns off the interrupt of the ring that this CPU last received from, and
 * takes over its NAPI, as a poll would. Returns that, or NULL if it is in use or
 * gone. The caller must soon call __ukl_virtio_resume(), because closing the
 * device waits for it.
 *
 * Context: Softirqs must be off.
 */
struct napi_struct *__ukl_virtio_suspend(void)
{
	const unsigned int index = __this_cpu_read(last_ring);
	struct receive_queue *rq;
	struct net_device *dev;

	guard(rcu)();
	dev = dev_get_by_index_rcu(&init_net, __this_cpu_read(last_ifindex));
	if (!dev || dev->netdev_ops != &virtnet_netdev || !netif_running(dev) ||
	    index >= dev->real_num_rx_queues || !__ukl_polls(netdev_priv(dev), NAPI_POLL_WEIGHT))
		return NULL;

	rq = &((struct virtnet_info *)netdev_priv(dev))->rq[index];
	if (!napi_schedule_prep(&rq->napi))
		return NULL;
	virtqueue_disable_cb(rq->vq);
	return &rq->napi;
}

/*
 * Receives what is waiting in the suspended ring of @napi, up to its usual
 * budget, and returns whether that was all.
 *
 * Context: Softirqs must be off.
 */
bool __ukl_virtio_poll(struct napi_struct *napi)
{
	struct receive_queue *rq = container_of(napi, struct receive_queue, napi);
	int frames;

	if (!__ukl_ring_has_used(rq->vq))
		return true;

	guard(rcu)();
	frames = __ukl_poll_rings(netdev_priv(napi->dev), rq, napi->weight);
	__this_cpu_add(__ukl_cpu_counters.polled, frames);
	if (napi->gro_bitmask)
		napi_gro_flush(napi, false);
	gro_normal_list(napi);
	return frames < napi->weight;
}

/*
 * Gives the suspended ring of @napi back to its interrupt. If frames are waiting,
 * the usual poll runs as soon as softirqs are on.
 *
 * Context: Softirqs must be off.
 */
void __ukl_virtio_resume(struct napi_struct *napi)
{
	virtqueue_napi_complete(napi, container_of(napi, struct receive_queue, napi)->vq, 0);
}
