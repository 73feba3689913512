//! virtio-net's header, and what a card does when the guest asks in it for offloads.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, IPV6_HEADER_LEN, IpAddress, Ipv4Packet,
    Ipv6Packet, TcpPacket, checksum,
};

/// The flags.
const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;

/// The kinds of frame that stand for several.
const GSO_NONE: u8 = 0;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;

/// Where a TCP header has its checksum.
const TCP_CHECKSUM_OFFSET: u16 = 16;

/// What a card with offloads says of a segment that it receives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Offload {
    #[default]
    None,
    /// It has checked the checksum.
    Checked,
    /// The segment is from the same host, and its checksum covers only the pseudo-header.
    Partial,
    /// The same, and the segment stands for several of this size.
    Merged(u16),
}

/// `struct virtio_net_hdr_v1`. All zeros ask for nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct VirtioHeader {
    flags: u8,
    gso_type: u8,
    hdr_len: u16,
    gso_size: u16,
    csum_start: u16,
    csum_offset: u16,
    num_buffers: u16,
}

impl fmt::Display for VirtioHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flags, gso_type, hdr_len, gso_size, csum_start, csum_offset, num_buffers } =
            self;
        write!(f, "flags={flags} csum_start={csum_start} csum_offset={csum_offset} ")?;
        write!(f, "gso_type={gso_type} gso_size={gso_size} ")?;
        write!(f, "hdr_len={hdr_len} num_buffers={num_buffers}")
    }
}

impl VirtioHeader {
    pub const LENGTH: usize = 12;

    /// For a frame whose TCP header is at `tcp_start`, and whose data is at `data_start`.
    pub fn new(offload: Offload, is_ipv6: bool, tcp_start: usize, data_start: usize) -> Self {
        let partial = Self {
            flags: NEEDS_CSUM,
            csum_start: tcp_start as u16,
            csum_offset: TCP_CHECKSUM_OFFSET,
            ..Self::default()
        };
        match offload {
            Offload::None => Self::default(),
            Offload::Checked => Self { flags: DATA_VALID, ..Self::default() },
            Offload::Partial => partial,
            Offload::Merged(gso_size) => {
                let gso_type = if is_ipv6 { GSO_TCPV6 } else { GSO_TCPV4 };
                Self { gso_type, gso_size, hdr_len: data_start as u16, ..partial }
            }
        }
    }

    pub fn from_bytes(bytes: [u8; Self::LENGTH]) -> Self {
        let word_at = |offset: usize| u16::from_le_bytes([bytes[offset], bytes[offset + 1]]);
        Self {
            flags: bytes[0],
            gso_type: bytes[1],
            hdr_len: word_at(2),
            gso_size: word_at(4),
            csum_start: word_at(6),
            csum_offset: word_at(8),
            num_buffers: word_at(10),
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let words =
            [self.hdr_len, self.gso_size, self.csum_start, self.csum_offset, self.num_buffers];
        let mut bytes = vec![self.flags, self.gso_type];
        bytes.extend(words.into_iter().flat_map(u16::to_le_bytes));
        bytes
    }

    /// Completes the checksum in `frame`, if asked to. Like a card, it knows no protocol.
    pub fn complete_checksum(self, frame: &mut [u8]) -> Result<()> {
        if self.flags & NEEDS_CSUM == 0 {
            return Ok(());
        }
        let summed = frame.get_mut(self.csum_start.into()..).unwrap_or_default();
        let sum = !checksum::data(summed);
        let offset = usize::from(self.csum_offset);
        let field =
            summed.get_mut(offset..offset + 2).context("a checksum is outside its frame")?;
        field.copy_from_slice(&sum.to_be_bytes());
        Ok(())
    }

    /// The frames that a card sends for `frame`, which must be a sound one.
    pub fn split(self, frame: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let protocol = EthernetFrame::new_unchecked(&frame).ethertype();
        match (self.gso_type, protocol) {
            (GSO_NONE, _) => return Ok(vec![frame]),
            (GSO_TCPV4, EthernetProtocol::Ipv4) | (GSO_TCPV6, EthernetProtocol::Ipv6) => {}
            (kind, _) => bail!("a frame of {protocol} has the GSO type {kind}"),
        }
        ensure!(self.flags & NEEDS_CSUM != 0 && self.gso_size > 0, "a card cannot split by {self}");

        let tcp_start = usize::from(self.csum_start);
        let tcp = TcpPacket::new_checked(&frame[tcp_start..]).ok().context("TCP is elsewhere")?;
        let (headers, data) = frame.split_at(tcp_start + usize::from(tcp.header_len()));
        let count = data.len().div_ceil(self.gso_size.into());
        let mut pieces = Vec::new();
        for (index, chunk) in data.chunks(self.gso_size.into()).enumerate() {
            let mut piece = [headers, chunk].concat();
            let (source, destination) = fit_ip_header(protocol, &mut piece, index as u16);
            let mut tcp = TcpPacket::new_unchecked(&mut piece[tcp_start..]);
            tcp.set_seq_number(tcp.seq_number() + index * usize::from(self.gso_size));
            if index + 1 < count {
                tcp.set_psh(false);
                tcp.set_fin(false);
            }
            tcp.fill_checksum(&source, &destination);
            pieces.push(piece);
        }
        Ok(pieces)
    }
}

/// Makes the IP header right for the `index`th `piece` of a frame. Returns its two addresses.
fn fit_ip_header(
    protocol: EthernetProtocol,
    piece: &mut [u8],
    index: u16,
) -> (IpAddress, IpAddress) {
    let packet = &mut piece[ETHERNET_HEADER_LEN..];
    let length = packet.len();
    if protocol == EthernetProtocol::Ipv6 {
        let mut ip = Ipv6Packet::new_unchecked(packet);
        ip.set_payload_len((length - IPV6_HEADER_LEN) as u16);
        return (ip.src_addr().into(), ip.dst_addr().into());
    }
    let mut ip = Ipv4Packet::new_unchecked(packet);
    ip.set_total_len(length as u16);
    ip.set_ident(ip.ident().wrapping_add(index));
    ip.fill_checksum();
    (ip.src_addr().into(), ip.dst_addr().into())
}
