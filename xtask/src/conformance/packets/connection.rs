//! The peer's side of one TCP connection. It does nothing by itself, and only keeps count.
//!
//! Scripts and traces speak of offsets in a stream, where 0 is the first byte after the SYN.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use smoltcp::wire::TcpOption;

use super::frames::{Damage, IpFields, Mark, Offload, Packet, Tcp, encode_options};
use super::network::Family;
use super::stream;

/// The offset of a SYN.
const BEFORE_STREAM: u32 = u32::MAX;

/// What the peer's SYN says.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub mss: u16,
    pub window_scale: Option<u8>,
    pub sack: bool,
    pub timestamps: bool,
    pub first_sequence: u32,
}

impl Offer {
    pub const USUAL: Self = Self {
        mss: 1460,
        window_scale: Some(2),
        sack: true,
        timestamps: true,
        first_sequence: 1000,
    };
}

/// A segment of the peer's.
#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub flags: &'static str,
    pub offset: u32,
    pub length: u32,
    pub ack: u32,
    /// In bytes.
    pub window: u32,
    pub sacks: Vec<Range<u32>>,
    pub urgent: u16,
    pub ip: IpFields,
    pub offload: Offload,
    pub damage: Damage,
}

pub struct Connection {
    family: Family,
    pub offer: Offer,
    pub peer_port: u16,
    pub guest_port: u16,
    /// The application's descriptor, while it has one.
    pub fd: Option<u32>,

    /// The window that the peer's segments have from now on, in bytes.
    pub window: u32,
    /// What they acknowledge from now on.
    pub ack: u32,
    /// Their IP headers from now on.
    pub ip: IpFields,
    /// What the card says of them from now on.
    pub offload: Offload,
    /// The end of the peer's data so far.
    pub sent: u32,
    /// How much of that the guest has acknowledged.
    pub delivered: u32,
    /// How much of that the application has read.
    pub read: u32,
    /// The end of the application's data so far.
    pub written: u32,
    /// How much of that has come, without a gap. A FIN counts as a byte.
    pub received: u32,
    /// What has come after a gap.
    early: Vec<Range<u32>>,
    /// For each of the guest's next segments with data or a FIN, whether it is lost on the way.
    pub losses: VecDeque<bool>,
    /// The last data that has come twice, until the peer has said so.
    duplicate: Option<Range<u32>>,
    /// The start of the guest's last packet with data, for an ICMP error.
    pub last_quote: Vec<u8>,

    /// Where the guest's three counters began, which is at random.
    pub first_sequence: u32,
    first_timestamp: Option<u32>,
    first_id: Option<u16>,
    /// Its flow labels so far, which are random too.
    labels: Vec<u32>,
    last_timestamp: u32,
    pub has_seen_fin: bool,
}

impl Connection {
    pub fn new(family: Family, offer: Offer, peer_port: u16, guest_port: u16) -> Self {
        Self {
            family,
            offer,
            peer_port,
            guest_port,
            fd: None,
            window: 60_000,
            ack: 0,
            ip: IpFields::default(),
            offload: Offload::None,
            sent: 0,
            delivered: 0,
            read: 0,
            written: 0,
            received: 0,
            early: Vec::new(),
            losses: VecDeque::new(),
            duplicate: None,
            last_quote: Vec::new(),
            first_sequence: 0,
            first_timestamp: None,
            first_id: None,
            labels: Vec::new(),
            last_timestamp: 0,
            has_seen_fin: false,
        }
    }

    /// A SYN with `flags`.
    pub fn syn(&self, flags: &'static str) -> Segment {
        Segment { flags, offset: BEFORE_STREAM, ..self.empty() }
    }

    /// A segment with no data, which acknowledges nothing new.
    pub fn empty(&self) -> Segment {
        let Self { sent, ack, window, ip, offload, .. } = *self;
        Segment { flags: ".", offset: sent, ack, window, ip, offload, ..Segment::default() }
    }

    /// A segment with no data, which acknowledges all that has come. Its SACK blocks report a
    /// duplicate, and then what has come after a gap.
    pub fn ack_all(&mut self) -> Segment {
        self.ack = self.received;
        let mut sacks = Vec::from_iter(self.duplicate.take());
        sacks.extend(self.early.iter().rev().cloned());
        Segment { sacks, ..self.empty() }
    }

    /// As much as one segment holds of the data that the guest has not acknowledged.
    pub fn resend(&mut self) -> Segment {
        let length = self.sent.saturating_sub(self.delivered).min(self.family.full_segment());
        Segment { flags: "P.", offset: self.delivered, length, ..self.empty() }
    }

    /// The next `length` bytes, and then a FIN.
    pub fn fin(&mut self, length: u32) -> Segment {
        let segment = Segment { flags: "FP.", ..self.data(length) };
        self.sent += 1;
        segment
    }

    /// A reset that the guest will believe.
    pub fn reset(&mut self) -> Segment {
        Segment { flags: "R", ..self.empty() }
    }

    /// The next `length` bytes, pushed. They count as sent even if the script then loses them.
    pub fn data(&mut self, length: u32) -> Segment {
        let segment = Segment { flags: "P.", length, ..self.empty() };
        self.sent += length;
        segment
    }

    /// As [`Self::data`], but it acknowledges all that has come.
    pub fn request(&mut self, length: u32) -> Segment {
        self.ack = self.received;
        self.data(length)
    }

    /// `segment` as it goes on the wire, when the peer's clock says `timestamp`.
    pub fn encode(&self, segment: &Segment, timestamp: u32) -> Tcp {
        let is_syn = segment.flags.contains('S');
        let guest_number = |offset: u32| self.first_sequence.wrapping_add(1).wrapping_add(offset);
        let mut options = Vec::new();
        if is_syn {
            options.push(TcpOption::MaxSegmentSize(self.offer.mss));
            options.extend(self.offer.window_scale.map(TcpOption::WindowScale));
            options.extend(self.offer.sack.then_some(TcpOption::SackPermitted));
        }
        if self.offer.timestamps {
            options.push(TcpOption::TimeStamp { tsval: timestamp, tsecr: self.last_timestamp });
        }
        if self.offer.sack && !segment.sacks.is_empty() {
            let mut blocks = [None; 3];
            for (block, range) in blocks.iter_mut().zip(&segment.sacks) {
                *block = Some((guest_number(range.start), guest_number(range.end)));
            }
            options.push(TcpOption::SackRange(blocks));
        }

        let scale = if is_syn { 0 } else { self.offer.window_scale.unwrap_or(0) };
        Tcp {
            source_port: self.peer_port,
            destination_port: self.guest_port,
            sequence: self.offer.first_sequence.wrapping_add(1).wrapping_add(segment.offset),
            ack: if segment.flags.contains('.') { guest_number(segment.ack) } else { 0 },
            flags: segment.flags.to_owned(),
            window: (segment.window >> scale).try_into().unwrap_or(u16::MAX),
            urgent: segment.urgent,
            options: encode_options(&options),
            payload: stream::bytes(segment.offset, segment.length),
        }
    }

    /// Takes note of a segment of the guest's, checks its bytes, and describes it for the trace.
    pub fn receive(&mut self, packet: &Packet, tcp: &Tcp) -> Result<String> {
        if tcp.flags.contains('S') {
            self.first_sequence = tcp.sequence;
        }
        let offset = tcp.sequence.wrapping_sub(self.first_sequence).wrapping_sub(1);
        let length = tcp.payload.len() as u32;
        ensure!(
            tcp.payload == stream::bytes(offset, length),
            "the {length} bytes that the guest sent at offset {offset} are wrong"
        );
        if length > 0 {
            self.last_quote = packet.quote.clone();
        }
        let span = length + u32::from(tcp.flags.contains('F'));
        let is_lost = span > 0 && self.losses.pop_front() == Some(true);
        if span > 0 && !is_lost {
            self.note_arrival(offset..offset + span);
        }

        let mut text = format!("[{}] seq={} len={length}", tcp.flags, offset as i32);
        if tcp.flags.contains('.') {
            self.delivered = self.peer_offset(tcp.ack);
            write!(text, " ack={}", self.delivered)?;
        }
        write!(text, " window={} urgent={}", tcp.window, tcp.urgent)?;
        text += &self.describe_options(&tcp.options)?;
        match packet.mark {
            Mark::Id(id) => write!(text, " id={}", self.describe_id(id, &tcp.flags))?,
            Mark::FlowLabel(label) => write!(text, " label={}", self.describe_label(label))?,
        }
        self.has_seen_fin |= tcp.flags.contains('F');
        if is_lost {
            text += " lost";
        }
        Ok(text)
    }

    fn note_arrival(&mut self, mut range: Range<u32>) {
        if range.start < self.received {
            self.duplicate = Some(range.start..range.end.min(self.received));
        }
        let touches = |other: &mut Range<u32>| other.start <= range.end && range.start <= other.end;
        let neighbours: Vec<_> = self.early.extract_if(.., touches).collect();
        for other in neighbours {
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        if range.start <= self.received {
            self.received = self.received.max(range.end);
        } else {
            self.early.push(range);
        }
    }

    fn peer_offset(&self, number: u32) -> u32 {
        number.wrapping_sub(self.offer.first_sequence).wrapping_sub(1)
    }

    fn describe_options(&mut self, mut bytes: &[u8]) -> Result<String> {
        let mut text = String::new();
        while !bytes.is_empty() {
            let (rest, option) = TcpOption::parse(bytes).ok().context("an option is malformed")?;
            bytes = rest;
            match option {
                TcpOption::NoOperation => text += " nop",
                TcpOption::TimeStamp { tsval, tsecr } => {
                    self.last_timestamp = tsval;
                    let elapsed = tsval.wrapping_sub(*self.first_timestamp.get_or_insert(tsval));
                    write!(text, " tsval={elapsed} tsecr={tsecr}")?;
                }
                TcpOption::SackRange(blocks) => {
                    for (start, end) in blocks.into_iter().flatten() {
                        write!(
                            text,
                            " sack={}..{}",
                            self.peer_offset(start),
                            self.peer_offset(end)
                        )?;
                    }
                }
                other => write!(text, " {other:?}")?,
            }
        }
        Ok(text)
    }

    /// A SYN, a reset and an answer in TIME-WAIT may have no id from the socket's counter.
    fn describe_id(&mut self, id: u16, flags: &str) -> String {
        if flags.contains(['S', 'R']) || self.has_seen_fin {
            return "any".to_owned();
        }
        id.wrapping_sub(*self.first_id.get_or_insert(id)).to_string()
    }

    /// A connection's first label is 1, the next that differs is 2, and so on.
    fn describe_label(&mut self, label: u32) -> String {
        if label == 0 {
            return "none".to_owned();
        }
        if !self.labels.contains(&label) {
            self.labels.push(label);
        }
        let earlier = self.labels.iter().take_while(|&&other| other != label).count();
        (earlier + 1).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_reports_gaps_and_duplicates() {
        let mut peer = Connection::new(Family::Ipv4, Offer::USUAL, 1, 2);
        for range in [0..10, 20..30, 50..60, 30..40, 5..10] {
            peer.note_arrival(range);
        }
        let first = peer.ack_all();
        assert_eq!((first.ack, first.sacks), (10, vec![5..10, 20..40, 50..60]));

        peer.note_arrival(10..50);
        let second = peer.ack_all();
        assert_eq!((second.ack, second.sacks), (60, Vec::new()));
    }
}
