//! Ethernet frames, to and from plain data. smoltcp knows the formats.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, IPV4_HEADER_LEN, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet,
    TCP_HEADER_LEN, TcpOption, TcpPacket, TcpSeqNumber,
};

pub const GUEST_MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(172, 16, 0, 1);

/// The type of the frames that the guest's interface.c sends to say that all is sent.
const MARKER_TYPE: u16 = 0x88b5;
/// The type of the frames that only take up room.
const FILLER_TYPE: u16 = 0x88b6;

/// The ICMP code for "fragmentation needed".
const TOO_BIG: u8 = 4;
const ICMP_HEADER_LEN: usize = 8;

/// A machine on the cable.
#[derive(Clone, Copy)]
pub struct Host {
    pub mac: EthernetAddress,
    pub address: Ipv4Addr,
}

/// A TCP segment, with its numbers as they are on the wire.
#[derive(Clone, Default)]
pub struct Tcp {
    pub source_port: u16,
    pub destination_port: u16,
    pub sequence: u32,
    pub ack: u32,
    /// As tcpdump writes them: of `SFRPUEW`, and `.` for ACK.
    pub flags: String,
    pub window: u16,
    pub urgent: u16,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

/// What has happened to a packet on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Damage {
    #[default]
    None,
    IpChecksum,
    TcpChecksum,
    /// The frame ends before the packet does.
    Truncated,
    /// The frame goes on after it, which is no fault.
    Padded,
    /// The frame is for another hardware address.
    Misdirected,
}

/// An IPv4 packet of the guest's, whose checksums are right.
pub struct Packet {
    pub to: Host,
    pub id: u16,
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
    ArpRequest(Ipv4Addr),
    Ip(Packet),
    /// An ARP reply, or a filler.
    Other,
}

pub fn parse(bytes: &[u8]) -> Result<Frame> {
    let frame = EthernetFrame::new_checked(bytes).ok().context("a frame is cut short")?;
    ensure!(frame.src_addr() == GUEST_MAC, "a frame is from {}", frame.src_addr());
    let payload = frame.payload();
    match frame.ethertype() {
        EthernetProtocol::Ipv4 => parse_ip(frame.dst_addr(), payload).map(Frame::Ip),
        EthernetProtocol::Arp => {
            match ArpPacket::new_checked(payload).and_then(|arp| ArpRepr::parse(&arp)) {
                Ok(ArpRepr::EthernetIpv4 {
                    operation: ArpOperation::Request,
                    target_protocol_addr,
                    ..
                }) => Ok(Frame::ArpRequest(target_protocol_addr)),
                Ok(_) => Ok(Frame::Other),
                Err(_) => bail!("an ARP packet is malformed"),
            }
        }
        EthernetProtocol::Unknown(MARKER_TYPE) if payload.len() >= 8 => {
            let ticks = u32::from_le_bytes(payload[..4].try_into()?);
            Ok(Frame::Marker { ticks, is_last: payload[4] != 0 })
        }
        EthernetProtocol::Unknown(FILLER_TYPE) => Ok(Frame::Other),
        other => bail!("a frame has the type {other}"),
    }
}

fn parse_ip(mac: EthernetAddress, bytes: &[u8]) -> Result<Packet> {
    let ip = Ipv4Packet::new_checked(bytes).ok().context("an IP packet is malformed")?;
    ensure!(ip.verify_checksum(), "an IP checksum is wrong");
    ensure!(ip.src_addr() == GUEST_ADDRESS, "a packet is from {}", ip.src_addr());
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
        to: Host { mac, address: ip.dst_addr() },
        id: ip.ident(),
        header,
        quote: bytes.iter().copied().take(IPV4_HEADER_LEN + 8).collect(),
        tcp: is_tcp.then(|| parse_tcp(ip.dst_addr(), ip.payload())).transpose()?,
    })
}

fn parse_tcp(destination: Ipv4Addr, bytes: &[u8]) -> Result<Tcp> {
    let tcp = TcpPacket::new_checked(bytes).ok().context("a TCP segment is malformed")?;
    let is_intact = tcp.verify_checksum(&GUEST_ADDRESS.into(), &destination.into());
    ensure!(is_intact, "a TCP checksum is wrong");
    let bits =
        [tcp.syn(), tcp.fin(), tcp.rst(), tcp.psh(), tcp.urg(), tcp.ece(), tcp.cwr(), tcp.ack()];
    let flags = "SFRPUEW.".chars().zip(bits).filter_map(|(flag, is_set)| is_set.then_some(flag));
    Ok(Tcp {
        source_port: tcp.src_port(),
        destination_port: tcp.dst_port(),
        sequence: tcp.seq_number().0 as u32,
        ack: tcp.ack_number().0 as u32,
        flags: flags.collect(),
        window: tcp.window_len(),
        urgent: tcp.urgent_at(),
        options: tcp.options().to_vec(),
        payload: tcp.payload().to_vec(),
    })
}

/// Each option on a boundary of four bytes, as Linux's header prediction expects.
pub fn encode_options(options: &[TcpOption]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for option in options {
        let mut encoded = vec![0; option.buffer_len().next_multiple_of(4)];
        let mut rest = &mut encoded[..];
        while rest.len() > option.buffer_len() {
            rest = TcpOption::NoOperation.emit(rest);
        }
        option.emit(rest);
        bytes.extend(encoded);
    }
    bytes
}

pub fn tcp(from: Host, segment: &Tcp, damage: Damage) -> Vec<u8> {
    let header_length = TCP_HEADER_LEN + segment.options.len();
    let mut tcp = TcpPacket::new_unchecked(vec![0; header_length + segment.payload.len()]);
    tcp.set_src_port(segment.source_port);
    tcp.set_dst_port(segment.destination_port);
    tcp.set_seq_number(TcpSeqNumber(segment.sequence as i32));
    tcp.set_ack_number(TcpSeqNumber(segment.ack as i32));
    tcp.set_header_len(header_length as u8);
    tcp.set_syn(segment.flags.contains('S'));
    tcp.set_fin(segment.flags.contains('F'));
    tcp.set_rst(segment.flags.contains('R'));
    tcp.set_psh(segment.flags.contains('P'));
    tcp.set_urg(segment.flags.contains('U'));
    tcp.set_ack(segment.flags.contains('.'));
    tcp.set_window_len(segment.window);
    tcp.set_urgent_at(segment.urgent);
    tcp.options_mut().copy_from_slice(&segment.options);
    tcp.payload_mut().copy_from_slice(&segment.payload);
    tcp.fill_checksum(&from.address.into(), &GUEST_ADDRESS.into());
    if damage == Damage::TcpChecksum {
        tcp.set_checksum(tcp.checksum() ^ 1);
    }
    ip(from, IpProtocol::Tcp, &tcp.into_inner(), damage)
}

/// A router's report that the packet which begins with `quote` is larger than `mtu`.
pub fn too_big(from: Host, quote: &[u8], mtu: u16) -> Vec<u8> {
    let mut icmp = Icmpv4Packet::new_unchecked([&[0; ICMP_HEADER_LEN], quote].concat());
    icmp.set_msg_type(Icmpv4Message::DstUnreachable);
    icmp.set_msg_code(TOO_BIG);
    // The MTU is where an echo has its sequence number.
    icmp.set_echo_seq_no(mtu);
    icmp.fill_checksum();
    ip(from, IpProtocol::Icmp, &icmp.into_inner(), Damage::None)
}

pub fn arp(from: Host, operation: ArpOperation) -> Vec<u8> {
    let message = ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: from.mac,
        source_protocol_addr: from.address,
        target_hardware_addr: GUEST_MAC,
        target_protocol_addr: GUEST_ADDRESS,
    };
    let mut packet = ArpPacket::new_unchecked(vec![0; message.buffer_len()]);
    message.emit(&mut packet);
    ethernet(from.mac, GUEST_MAC, EthernetProtocol::Arp, &packet.into_inner())
}

/// A filler that looks like the guest's.
pub fn filler() -> Vec<u8> {
    ethernet(GUEST_MAC, GUEST_MAC, EthernetProtocol::Unknown(FILLER_TYPE), &[0; 16_000])
}

fn ip(from: Host, protocol: IpProtocol, payload: &[u8], damage: Damage) -> Vec<u8> {
    let length = IPV4_HEADER_LEN + payload.len();
    let mut ip = Ipv4Packet::new_unchecked(vec![0; length]);
    ip.set_version(4);
    ip.set_header_len(IPV4_HEADER_LEN as u8);
    ip.set_total_len(length as u16);
    ip.set_dont_frag(true);
    ip.set_hop_limit(64);
    ip.set_next_header(protocol);
    ip.set_src_addr(from.address);
    ip.set_dst_addr(GUEST_ADDRESS);
    ip.payload_mut().copy_from_slice(payload);
    ip.fill_checksum();
    if damage == Damage::IpChecksum {
        ip.set_checksum(ip.checksum() ^ 1);
    }

    let mut bytes = ip.into_inner();
    match damage {
        Damage::Truncated => bytes.truncate(length - 1),
        Damage::Padded => bytes.extend([0xaa; 4]),
        _ => {}
    }
    let destination = if damage == Damage::Misdirected { from.mac } else { GUEST_MAC };
    ethernet(from.mac, destination, EthernetProtocol::Ipv4, &bytes)
}

fn ethernet(
    source: EthernetAddress,
    destination: EthernetAddress,
    protocol: EthernetProtocol,
    payload: &[u8],
) -> Vec<u8> {
    let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + payload.len()]);
    frame.set_src_addr(source);
    frame.set_dst_addr(destination);
    frame.set_ethertype(protocol);
    frame.payload_mut().copy_from_slice(payload);
    frame.into_inner()
}
