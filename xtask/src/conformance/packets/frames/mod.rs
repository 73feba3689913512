//! Ethernet frames, to and from plain data. smoltcp knows the formats.

mod ipv4;
mod ipv6;
mod offload;
mod segment;

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use smoltcp::wire::ArpOperation::{Reply, Request};
use smoltcp::wire::EthernetProtocol::{Arp, Ipv4, Ipv6};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol,
};

pub use self::offload::{Offload, VirtioHeader};
pub use self::segment::{Tcp, encode_options};
use super::network::{GUEST_MAC, Host};

/// The type of the frames that the guest's interface.c sends to say that all is sent.
const MARKER_TYPE: u16 = 0x88b5;
/// The type of the frames that only take up room.
const FILLER_TYPE: u16 = 0x88b6;

/// How much of a packet an ICMP error quotes after the IP header.
const QUOTED_DATA: usize = 8;

/// A frame as the driver and the card exchange it.
pub struct RawFrame {
    /// All zeros, unless the card has offloads.
    pub header: VirtioHeader,
    pub bytes: Vec<u8>,
}

/// What the peer chooses in an IP header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IpFields {
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// Only IPv6 has this.
    pub flow_label: u32,
    /// The kind of an IPv6 extension header that changes nothing.
    pub extension: Option<IpProtocol>,
}

impl Default for IpFields {
    fn default() -> Self {
        Self { hop_limit: 64, traffic_class: 0, flow_label: 0, extension: None }
    }
}

/// What has happened to a packet on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Damage {
    #[default]
    None,
    /// Only IPv4 has one.
    IpChecksum,
    /// The header has the version of the other IP.
    IpVersion,
    TcpChecksum,
    /// The frame ends before the packet does.
    Truncated,
    /// The frame goes on after it, which is no fault.
    Padded,
    /// The frame is for another hardware address.
    Misdirected,
}

/// The field of an IP header that the guest chooses at random.
#[derive(Clone, Copy)]
pub enum Mark {
    Id(u16),
    FlowLabel(u32),
}

/// An IP packet of the guest's, whose checksums are right.
pub struct Packet {
    pub to: Host,
    pub mark: Mark,
    /// The rest of its IP header, as text.
    pub header: String,
    /// As much of it as an ICMP error quotes.
    pub quote: Vec<u8>,
    /// None for another protocol, or a fragment.
    pub tcp: Option<Tcp>,
}

/// A frame from the guest.
pub enum Frame {
    Marker {
        ticks: u32,
        is_last: bool,
    },
    /// An ARP request, or a neighbour solicitation.
    WhoHas(IpAddr),
    /// What the guest asks of the card, for a frame of this length. What the card sends follows.
    ForCard(VirtioHeader, usize),
    Ip(Packet),
    /// The answer to [`who_has`], a report of multicast groups, or a filler.
    Other,
}

/// Does for `frame` what a card would, and parses what comes of that.
pub fn transmit(frame: RawFrame) -> Result<Vec<Frame>> {
    let RawFrame { header, mut bytes } = frame;
    header.complete_checksum(&mut bytes)?;
    // This checks the guest's own lengths and checksums, which splitting replaces.
    let whole = parse(&bytes)?;
    if header == VirtioHeader::default() {
        return Ok(vec![whole]);
    }
    let mut frames = vec![Frame::ForCard(header, bytes.len())];
    for piece in header.split(bytes)? {
        frames.push(parse(&piece)?);
    }
    Ok(frames)
}

fn parse(bytes: &[u8]) -> Result<Frame> {
    let frame = EthernetFrame::new_checked(bytes).ok().context("a frame is cut short")?;
    ensure!(frame.src_addr() == GUEST_MAC, "a frame is from {}", frame.src_addr());
    let payload = frame.payload();
    match frame.ethertype() {
        Ipv4 => ipv4::parse(frame.dst_addr(), payload).map(Frame::Ip),
        Ipv6 => ipv6::parse(frame.dst_addr(), payload),
        Arp => ipv4::parse_arp(payload),
        EthernetProtocol::Unknown(MARKER_TYPE) if payload.len() >= 8 => {
            let ticks = u32::from_le_bytes(payload[..4].try_into()?);
            Ok(Frame::Marker { ticks, is_last: payload[4] != 0 })
        }
        EthernetProtocol::Unknown(FILLER_TYPE) => Ok(Frame::Other),
        other => bail!("a frame has the type {other}"),
    }
}

/// The frame of `segment`, as a card hands it over after the `offload`.
pub fn tcp(
    from: Host,
    segment: &Tcp,
    fields: IpFields,
    offload: Offload,
    damage: Damage,
) -> RawFrame {
    let mut tcp = segment::encode(from.address, segment);
    let offload = match offload {
        // A partial checksum cannot be wrong.
        Offload::Partial | Offload::Merged(_) if damage == Damage::TcpChecksum => Offload::None,
        other => other,
    };
    if matches!(offload, Offload::Partial | Offload::Merged(_)) {
        segment::make_checksum_partial(from.address, &mut tcp);
    }
    if damage == Damage::TcpChecksum {
        tcp.set_checksum(tcp.checksum() ^ 1);
    }
    let tcp = tcp.into_inner();

    let mut packet = match from.address {
        IpAddr::V4(address) => ipv4::packet(address, IpProtocol::Tcp, &tcp, fields, damage),
        IpAddr::V6(address) => ipv6::packet(address, IpProtocol::Tcp, &tcp, fields, damage),
    };
    let end = ETHERNET_HEADER_LEN + packet.len();
    let data_start = end - segment.payload.len();
    let header = VirtioHeader::new(offload, from.address.is_ipv6(), end - tcp.len(), data_start);
    match damage {
        Damage::Truncated => packet.truncate(packet.len() - 1),
        Damage::Padded => packet.extend([0xaa; 4]),
        _ => {}
    }
    let destination = if damage == Damage::Misdirected { from.mac } else { GUEST_MAC };
    let protocol = if from.address.is_ipv6() { Ipv6 } else { Ipv4 };
    RawFrame { header, ..ethernet(from.mac, destination, protocol, &packet) }
}

/// A router's report that the packet which begins with `quote` is larger than `mtu`.
pub fn too_big(from: Host, quote: &[u8], mtu: u32) -> RawFrame {
    match from.address {
        IpAddr::V4(address) => to_guest(from, Ipv4, &ipv4::too_big(address, quote, mtu)),
        IpAddr::V6(address) => to_guest(from, Ipv6, &ipv6::too_big(address, quote, mtu)),
    }
}

/// Asks for the guest's hardware address, and so tells it that of the sender.
pub fn who_has(from: Host) -> RawFrame {
    match from.address {
        IpAddr::V4(address) => to_guest(from, Arp, &ipv4::arp(from.mac, address, Request)),
        IpAddr::V6(address) => to_guest(from, Ipv6, &ipv6::solicitation(from.mac, address)),
    }
}

/// The answer to a [`Frame::WhoHas`].
pub fn is_at(from: Host) -> RawFrame {
    match from.address {
        IpAddr::V4(address) => to_guest(from, Arp, &ipv4::arp(from.mac, address, Reply)),
        IpAddr::V6(address) => to_guest(from, Ipv6, &ipv6::advertisement(from.mac, address)),
    }
}

/// A filler that looks like the guest's.
pub fn filler() -> RawFrame {
    ethernet(GUEST_MAC, GUEST_MAC, EthernetProtocol::Unknown(FILLER_TYPE), &[0; 16_000])
}

fn to_guest(from: Host, protocol: EthernetProtocol, payload: &[u8]) -> RawFrame {
    ethernet(from.mac, GUEST_MAC, protocol, payload)
}

fn ethernet(
    source: EthernetAddress,
    destination: EthernetAddress,
    protocol: EthernetProtocol,
    payload: &[u8],
) -> RawFrame {
    let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + payload.len()]);
    frame.set_src_addr(source);
    frame.set_dst_addr(destination);
    frame.set_ethertype(protocol);
    frame.payload_mut().copy_from_slice(payload);
    RawFrame { header: VirtioHeader::default(), bytes: frame.into_inner() }
}

#[cfg(test)]
mod tests {
    use smoltcp::wire::{Ipv4Packet, Ipv6Packet};

    use super::*;
    use crate::conformance::packets::network::{Family, guest_address};

    /// A frame of the peer's, turned round. Its checksums do not depend on the direction.
    fn merged_reply(family: Family) -> RawFrame {
        let host = family.host(1);
        let segment = Tcp {
            source_port: 1,
            destination_port: 2,
            flags: "P.".into(),
            payload: vec![7; 250],
            ..Tcp::default()
        };
        let mut frame =
            tcp(host, &segment, IpFields::default(), Offload::Merged(100), Damage::None);
        let mut ethernet = EthernetFrame::new_unchecked(&mut frame.bytes);
        ethernet.set_src_addr(GUEST_MAC);
        match (guest_address(host.address), host.address) {
            (IpAddr::V4(guest), IpAddr::V4(peer)) => {
                let mut ip = Ipv4Packet::new_unchecked(ethernet.payload_mut());
                ip.set_src_addr(guest);
                ip.set_dst_addr(peer);
            }
            (IpAddr::V6(guest), IpAddr::V6(peer)) => {
                let mut ip = Ipv6Packet::new_unchecked(ethernet.payload_mut());
                ip.set_src_addr(guest);
                ip.set_dst_addr(peer);
            }
            _ => unreachable!(),
        }
        frame
    }

    #[test]
    fn the_card_splits_a_frame_and_pushes_only_the_last_piece() {
        for family in [Family::Ipv4, Family::Ipv6] {
            let mut pieces = Vec::new();
            for frame in transmit(merged_reply(family)).unwrap() {
                if let Frame::Ip(Packet { tcp: Some(tcp), .. }) = frame {
                    pieces.push(format!("{} {} {}", tcp.flags, tcp.sequence, tcp.payload.len()));
                }
            }
            assert_eq!(pieces, [". 0 100", ". 100 100", "P. 200 50"]);
        }
    }

    #[test]
    fn splitting_does_not_hide_a_wrong_partial_checksum() {
        let mut frame = merged_reply(Family::Ipv4);
        let mut ip = Ipv4Packet::new_unchecked(&mut frame.bytes[ETHERNET_HEADER_LEN..]);
        smoltcp::wire::TcpPacket::new_unchecked(ip.payload_mut()).set_checksum(1);
        let error = transmit(frame).err().unwrap();
        assert_eq!(error.to_string(), "a TCP checksum is wrong");
    }
}
