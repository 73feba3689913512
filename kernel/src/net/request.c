// SPDX-License-Identifier: GPL-2.0
/*
 * A request: an IPv4 segment with the PSH flag, for a connection that TCP
 * knows.
 *
 * GRO, which merges received segments, would not keep such a segment, and the
 * connection remembers its route. So it goes from the driver straight to TCP,
 * which checks it as it does any other. It is then usually alone in the socket,
 * and is read whole.
 */
#include <net/gro.h>
#include <net/raw.h>

#include "../mode.h"
#include "../reviewed.h"
#include "wire.h"

/*
 * Whether a capture, a raw socket, a bridge or a filter would see a packet from
 * @dev on its way to TCP.
 *
 * Context: The caller holds the RCU read lock.
 */
static bool is_watched(struct net_device *dev)
{
	return dev_nit_active(dev) || !list_empty(&dev->ptype_specific) ||
	       rcu_access_pointer(dev->rx_handler) || rcu_access_pointer(dev->xdp_prog) ||
	       !list_is_singular(&ptype_base[ETH_P_IP & PTYPE_HASH_MASK]) ||
	       !hlist_empty(&raw_v4_hashinfo.ht[raw_hashfunc(dev_net(dev), IPPROTO_TCP)]);
}

/*
 * Whether @skb is one TCP segment with PSH set, for this host, in a sound IPv4
 * packet that has no options and is not a fragment.
 *
 * Context: Any context. The caller owns @skb, whose data starts after the link
 * header.
 */
static bool is_request(const struct sk_buff *skb)
{
	const struct iphdr *ip = (void *)skb->data;
	const struct tcphdr *tcp = (void *)(ip + 1);

	return skb->protocol == htons(ETH_P_IP) && skb->pkt_type == PACKET_HOST &&
	       !skb_vlan_tag_present(skb) && !skb_pfmemalloc(skb) && !skb_is_gso(skb) &&
	       !skb->_skb_refdst && skb_headlen(skb) >= sizeof(*ip) + sizeof(*tcp) &&
	       ip->version == IPVERSION && ip->ihl == sizeof(*ip) / 4 &&
	       ip->protocol == IPPROTO_TCP && tcp->psh && !ip_is_fragment(ip) &&
	       ntohs(ip->tot_len) == skb->len && !ip_fast_csum(ip, ip->ihl);
}

/*
 * Hands @skb, which a driver has just received, straight to TCP if it is a
 * request. Returns whether it has taken @skb. If not, the caller sends it the
 * usual way.
 *
 * Context: From napi_gro_receive(), with softirqs off, in the poll that owns
 * @napi. Takes the RCU read lock, and TCP takes the socket's spinlock.
 */
bool __ukl_take_request(struct napi_struct *napi, struct sk_buff *skb)
{
	struct net *net;

	guard(rcu)();
	if (!UKL_PLAIN_STACK || !UKL_REVIEWED_FAST_REQUEST || !__ukl_direct ||
	    napi->gro_bitmask || !is_request(skb) || is_watched(skb->dev))
		return false;

	/* Earlier packets go first. */
	gro_normal_list(napi);
	skb->skb_iif = skb->dev->ifindex;
	skb_reset_network_header(skb);
	skb_reset_mac_len(skb);
	skb_set_transport_header(skb, sizeof(struct iphdr));
	memset(IPCB(skb), 0, sizeof(struct inet_skb_parm));
	IPCB(skb)->iif = skb->skb_iif;
	tcp_v4_early_demux(skb);
	if (!skb_dst(skb) || skb_dst(skb)->input != ip_local_deliver) {
		skb_dst_drop(skb);
		skb_orphan(skb);
		return false;
	}

	/* While any socket wants timestamps, all get them, since one may ask before it reads. */
	if (static_branch_unlikely(&netstamp_needed_key) && !skb->tstamp)
		__net_timestamp(skb);

	net = dev_net(skb->dev);
	__ukl_count(requests);
	__IP_UPD_PO_STATS(net, IPSTATS_MIB_IN, skb->len);
	__IP_INC_STATS(net, IPSTATS_MIB_NOECTPKTS + (ip_hdr(skb)->tos & INET_ECN_MASK));
	__IP_INC_STATS(net, IPSTATS_MIB_INDELIVERS);
	__skb_pull(skb, sizeof(struct iphdr));
	tcp_v4_rcv(skb);
	return true;
}

/*
 * Whether a plain receive into @room bytes would take all of @skb, and then
 * have nothing else to do.
 *
 * Context: The caller holds the socket's spinlock, and no task owns the socket.
 */
static bool is_whole_read(struct sock *sk, const struct sk_buff *skb, size_t room)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	return sk->sk_state == TCP_ESTABLISHED && skb_queue_len(&sk->sk_receive_queue) == 1 &&
	       skb->len - 1 < min_t(size_t, room, UKL_MAX_SEGMENT) && skb_frags_readable(skb) &&
	       TCP_SKB_CB(skb)->seq == tp->copied_seq && !TCP_SKB_CB(skb)->has_rxtstamp &&
	       !(TCP_SKB_CB(skb)->tcp_flags & (TCPHDR_SYN | TCPHDR_FIN)) &&
	       !(tp->urg_data | tp->repair | tp->recvmsg_inq) && sk->sk_rcvlowat <= 1 &&
	       sk->sk_peek_off < 0;
}

/*
 * Reads the socket's only segment into @msg, and returns its length. Returns 0,
 * having taken nothing, if the read needs tcp_recvmsg().
 *
 * Context: Process context. It never sleeps, even for a page fault, so in place
 * of lock_sock() it takes only the socket's spinlock, with softirqs off.
 */
int __ukl_read_request(struct sock *sk, struct msghdr *msg)
{
	struct sk_buff *skb;
	bool copied;
	int len;

	guard(spinlock_bh)(&sk->sk_lock.slock);
	skb = sock_owned_by_user_nocheck(sk) ? NULL : skb_peek(&sk->sk_receive_queue);
	if (!skb || !is_whole_read(sk, skb, msg_data_left(msg)))
		return 0;

	len = skb->len;
	pagefault_disable();
	copied = skb_is_nonlinear(skb) ? !skb_copy_datagram_msg(skb, 0, msg, len) :
					 copy_to_iter_full(skb->data, len, &msg->msg_iter);
	pagefault_enable();
	if (!copied)
		return 0;

	WRITE_ONCE(tcp_sk(sk)->copied_seq, tcp_sk(sk)->copied_seq + len);
	tcp_rcv_space_adjust(sk);
	__skb_unlink(skb, &sk->sk_receive_queue);
	napi_consume_skb(skb, 1);
	tcp_cleanup_rbuf(sk, len);
	return len;
}
