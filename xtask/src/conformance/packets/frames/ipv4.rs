//! IPv4, with its ARP and ICMP.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, IPV4_HEADER_LEN, Icmpv4Message,
    Icmpv4Packet, IpProtocol, Ipv4Packet,
};

use super::{Damage, Frame, IpFields, Mark, Packet, QUOTED_DATA, segment};
use crate::conformance::packets::network::{GUEST_IPV4, GUEST_MAC, Host};

/// The ICMP code for "fragmentation needed".
const TOO_BIG: u8 = 4;
const ICMP_HEADER_LEN: usize = 8;

pub fn parse(mac: EthernetAddress, bytes: &[u8]) -> Result<Packet> {
    let ip = Ipv4Packet::new_checked(bytes).ok().context("an IP packet is malformed")?;
    ensure!(ip.verify_checksum(), "an IP checksum is wrong");
    ensure!(ip.src_addr() == GUEST_IPV4, "a packet is from {}", ip.src_addr());
    let is_fragment = ip.more_frags() || ip.frag_offset() != 0;
    let is_tcp = ip.next_header() == IpProtocol::Tcp && !is_fragment;
    let header = format!(
        "size={} header={} dscp={} ecn={} ttl={} df={} mf={} fragment={}",
        bytes.len(),
        ip.header_len(),
        ip.dscp(),
        ip.ecn(),
        ip.hop_limit(),
        u8::from(ip.dont_frag()),
        u8::from(ip.more_frags()),
        ip.frag_offset(),
    );
    Ok(Packet {
        to: Host { mac, address: ip.dst_addr().into() },
        mark: Mark::Id(ip.ident()),
        header,
        quote: bytes.iter().copied().take(IPV4_HEADER_LEN + QUOTED_DATA).collect(),
        tcp: is_tcp.then(|| segment::parse(ip.dst_addr().into(), ip.payload())).transpose()?,
    })
}

pub fn parse_arp(bytes: &[u8]) -> Result<Frame> {
    match ArpPacket::new_checked(bytes).and_then(|arp| ArpRepr::parse(&arp)) {
        Ok(ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            target_protocol_addr,
            ..
        }) => Ok(Frame::WhoHas(target_protocol_addr.into())),
        Ok(_) => Ok(Frame::Other),
        Err(_) => bail!("an ARP packet is malformed"),
    }
}

pub fn packet(
    from: Ipv4Addr,
    protocol: IpProtocol,
    payload: &[u8],
    fields: IpFields,
    damage: Damage,
) -> Vec<u8> {
    let length = IPV4_HEADER_LEN + payload.len();
    let mut ip = Ipv4Packet::new_unchecked(vec![0; length]);
    ip.set_version(if damage == Damage::IpVersion { 6 } else { 4 });
    ip.set_header_len(IPV4_HEADER_LEN as u8);
    ip.set_dscp(fields.traffic_class >> 2);
    ip.set_ecn(fields.traffic_class & 3);
    ip.set_total_len(length as u16);
    ip.set_dont_frag(true);
    ip.set_hop_limit(fields.hop_limit);
    ip.set_next_header(protocol);
    ip.set_src_addr(from);
    ip.set_dst_addr(GUEST_IPV4);
    ip.payload_mut().copy_from_slice(payload);
    ip.fill_checksum();
    if damage == Damage::IpChecksum {
        ip.set_checksum(ip.checksum() ^ 1);
    }
    ip.into_inner()
}

pub fn too_big(from: Ipv4Addr, quote: &[u8], mtu: u32) -> Vec<u8> {
    let mut icmp = Icmpv4Packet::new_unchecked([&[0; ICMP_HEADER_LEN], quote].concat());
    icmp.set_msg_type(Icmpv4Message::DstUnreachable);
    icmp.set_msg_code(TOO_BIG);
    // The MTU is where an echo has its sequence number.
    icmp.set_echo_seq_no(mtu as u16);
    icmp.fill_checksum();
    packet(from, IpProtocol::Icmp, &icmp.into_inner(), IpFields::default(), Damage::None)
}

pub fn arp(mac: EthernetAddress, from: Ipv4Addr, operation: ArpOperation) -> Vec<u8> {
    let message = ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: mac,
        source_protocol_addr: from,
        target_hardware_addr: GUEST_MAC,
        target_protocol_addr: GUEST_IPV4,
    };
    let mut packet = ArpPacket::new_unchecked(vec![0; message.buffer_len()]);
    message.emit(&mut packet);
    packet.into_inner()
}
