//! TCP segments.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN, TcpOption, TcpPacket, TcpSeqNumber, checksum};

use crate::conformance::packets::network::guest_address;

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

/// Parses a segment of the guest's.
pub fn parse(destination: IpAddr, bytes: &[u8]) -> Result<Tcp> {
    let tcp = TcpPacket::new_checked(bytes).ok().context("a TCP segment is malformed")?;
    let is_intact = tcp.verify_checksum(&guest_address(destination).into(), &destination.into());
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

pub fn encode(from: IpAddr, segment: &Tcp) -> TcpPacket<Vec<u8>> {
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
    tcp.fill_checksum(&from.into(), &guest_address(from).into());
    tcp
}

/// Leaves in the checksum only the sum of the pseudo-header.
pub fn make_checksum_partial(from: IpAddr, tcp: &mut TcpPacket<Vec<u8>>) {
    let length = tcp.as_ref().len() as u32;
    let to = guest_address(from);
    tcp.set_checksum(checksum::pseudo_header(&from.into(), &to.into(), IpProtocol::Tcp, length));
}
