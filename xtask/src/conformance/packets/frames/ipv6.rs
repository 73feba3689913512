//! IPv6, with its neighbour discovery and ICMP.

use std::net::Ipv6Addr;

use anyhow::{Context, Result, ensure};
use smoltcp::wire::{
    EthernetAddress, IPV6_HEADER_LEN, IPV6_LINK_LOCAL_ALL_MLDV2_ROUTERS, Icmpv6Message,
    Icmpv6Packet, IpProtocol, Ipv6ExtHeader, Ipv6Packet, NdiscNeighborFlags, NdiscRepr,
};

use super::{Damage, Frame, IpFields, Mark, Packet, QUOTED_DATA, segment};
use crate::conformance::packets::network::{Host, guest_ipv6};

const ICMP_HEADER_LEN: usize = 8;

/// The length of the shortest extension header, and the unit of any other's.
const EXTENSION_UNIT: usize = 8;

/// Neighbour discovery believes only packets that have passed no router.
const UNTRAVELLED: u8 = 255;

pub fn parse(mac: EthernetAddress, bytes: &[u8]) -> Result<Frame> {
    let ip = Ipv6Packet::new_checked(bytes).ok().context("an IPv6 packet is malformed")?;
    ensure!(ip.version() == 6, "an IPv6 packet has the version {}", ip.version());
    // The guest reports its multicast groups whenever the link comes up.
    if ip.dst_addr() == IPV6_LINK_LOCAL_ALL_MLDV2_ROUTERS {
        return Ok(Frame::Other);
    }
    if ip.next_header() == IpProtocol::Icmpv6
        && let Some(frame) = parse_discovery(&ip)?
    {
        return Ok(frame);
    }
    ensure!(ip.src_addr() == guest_ipv6(ip.dst_addr()), "a packet is from {}", ip.src_addr());

    let (protocol, header_length) = skip_options(&ip)?;
    let header = format!(
        "size={} header={header_length} dscp={} ecn={} ttl={} next={}",
        bytes.len(),
        ip.traffic_class() >> 2,
        ip.traffic_class() & 3,
        ip.hop_limit(),
        ip.next_header(),
    );
    let payload = &bytes[header_length..ip.total_len()];
    let is_tcp = protocol == IpProtocol::Tcp;
    Ok(Frame::Ip(Packet {
        to: Host { mac, address: ip.dst_addr().into() },
        mark: Mark::FlowLabel(ip.flow_label()),
        header,
        quote: bytes.iter().copied().take(header_length + QUOTED_DATA).collect(),
        tcp: is_tcp.then(|| segment::parse(ip.dst_addr().into(), payload)).transpose()?,
    }))
}

/// The protocol that follows the headers with options, and where in the packet it begins.
fn skip_options(ip: &Ipv6Packet<&[u8]>) -> Result<(IpProtocol, usize)> {
    let mut protocol = ip.next_header();
    let mut length = 0;
    while matches!(protocol, IpProtocol::HopByHop | IpProtocol::Ipv6Opts) {
        let header = Ipv6ExtHeader::new_checked(&ip.payload()[length..]);
        let header = header.ok().context("an extension header is malformed")?;
        protocol = header.next_header();
        length += EXTENSION_UNIT * (1 + usize::from(header.header_len()));
    }
    Ok((protocol, IPV6_HEADER_LEN + length))
}

/// None for any other ICMP message.
fn parse_discovery(ip: &Ipv6Packet<&[u8]>) -> Result<Option<Frame>> {
    let icmp = Icmpv6Packet::new_checked(ip.payload()).ok().context("ICMPv6 is malformed")?;
    ensure!(icmp.verify_checksum(&ip.src_addr(), &ip.dst_addr()), "an ICMPv6 checksum is wrong");
    Ok(match icmp.msg_type() {
        Icmpv6Message::NeighborSolicit => Some(Frame::WhoHas(icmp.target_addr().into())),
        Icmpv6Message::NeighborAdvert => Some(Frame::Other),
        _ => None,
    })
}

pub fn packet(
    from: Ipv6Addr,
    protocol: IpProtocol,
    payload: &[u8],
    fields: IpFields,
    damage: Damage,
) -> Vec<u8> {
    let mut extension = Vec::new();
    if fields.extension.is_some() {
        // Zeros are padding among options, and make a fragment that is the whole packet.
        let mut header = Ipv6ExtHeader::new_unchecked([0; EXTENSION_UNIT]);
        header.set_next_header(protocol);
        extension.extend(header.into_inner());
    }
    let mut ip =
        Ipv6Packet::new_unchecked([&[0; IPV6_HEADER_LEN], &extension[..], payload].concat());
    ip.set_version(if damage == Damage::IpVersion { 4 } else { 6 });
    ip.set_traffic_class(fields.traffic_class);
    ip.set_flow_label(fields.flow_label);
    ip.set_payload_len((extension.len() + payload.len()) as u16);
    ip.set_next_header(fields.extension.unwrap_or(protocol));
    ip.set_hop_limit(fields.hop_limit);
    ip.set_src_addr(from);
    ip.set_dst_addr(guest_ipv6(from));
    ip.into_inner()
}

pub fn too_big(from: Ipv6Addr, quote: &[u8], mtu: u32) -> Vec<u8> {
    let mut icmp = Icmpv6Packet::new_unchecked([&[0; ICMP_HEADER_LEN], quote].concat());
    icmp.set_msg_type(Icmpv6Message::PktTooBig);
    icmp.set_pkt_too_big_mtu(mtu);
    icmp.fill_checksum(&from, &guest_ipv6(from));
    packet(from, IpProtocol::Icmpv6, &icmp.into_inner(), IpFields::default(), Damage::None)
}

pub fn solicitation(mac: EthernetAddress, from: Ipv6Addr) -> Vec<u8> {
    let lladdr = Some(mac.into());
    discovery(from, NdiscRepr::NeighborSolicit { target_addr: guest_ipv6(from), lladdr })
}

pub fn advertisement(mac: EthernetAddress, from: Ipv6Addr) -> Vec<u8> {
    let flags = NdiscNeighborFlags::SOLICITED | NdiscNeighborFlags::OVERRIDE;
    discovery(
        from,
        NdiscRepr::NeighborAdvert { flags, target_addr: from, lladdr: Some(mac.into()) },
    )
}

fn discovery(from: Ipv6Addr, message: NdiscRepr) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    let mut icmp = Icmpv6Packet::new_unchecked(&mut bytes[..]);
    message.emit(&mut icmp);
    icmp.fill_checksum(&from, &guest_ipv6(from));
    let fields = IpFields { hop_limit: UNTRAVELLED, ..IpFields::default() };
    packet(from, IpProtocol::Icmpv6, &bytes, fields, Damage::None)
}
