//! The words that scripts are written in. Each applies to the scene's current connection.

use std::fmt::Write;
use std::iter;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use libc::c_int;
use smoltcp::wire::ArpOperation;

use super::connection::{Connection, Offer, Segment};
use super::rig::Link;
use super::scene::{MILLISECONDS_PER_TICK, Scene};
use super::{frames, stream};

/// Where the application listens.
pub const GUEST_PORT: u16 = 7000;
const FIRST_PEER_PORT: u16 = 20_000;

/// The time that the peer takes to answer, where a script has no reason to choose.
pub const ROUND_TRIP: u32 = 8;

/// The most frames in a burst from many connections.
const BURST_FRAMES: usize = 20;

/// The longest that the peer waits for a connection to move.
const LONGEST_PAUSE: u32 = 8192;

/// virtio-net leaves the headers of a much larger request in a page, so it takes Linux's way.
pub const LARGE_REQUEST: u32 = 1000;

/// The most that the application reads at once.
pub const ALL: u32 = 1 << 15;

/// What the peer does.
impl Scene<'_, '_> {
    /// Adds a connection that is not open yet, and makes it the current one.
    pub fn add_connection(&mut self, offer: Offer) {
        self.current = self.connections.len();
        let peer_port = FIRST_PEER_PORT + self.current as u16;
        self.connections.push(Connection::new(offer, peer_port, GUEST_PORT));
    }

    /// Connects to the application.
    pub fn connect(&mut self, offer: Offer) -> Result<()> {
        self.add_connection(offer);
        self.send(|peer| peer.syn("S"))?;
        self.expect("guest [S.]")?;
        self.wait(ROUND_TRIP)?;
        self.send(Connection::ack_all)?;
        self.connection().fd = Some(self.call("accept")?.parse()?);
        Ok(())
    }

    /// Has the application connect to the peer, and begin at `first_sequence`.
    pub fn accept(&mut self, offer: Offer, first_sequence: u32) -> Result<()> {
        self.current = self.connections.len();
        let port = FIRST_PEER_PORT + self.current as u16;
        self.connections.push(Connection::new(offer, port, port));
        let address = self.peer.address.to_bits();
        let fd = self.call(&format!("connect {address} {port} {first_sequence}"))?;
        self.connection().fd = Some(fd.parse()?);
        self.expect("guest [S]")?;
        ensure!(self.connection().first_sequence == first_sequence, "the guest began elsewhere");
        self.wait(ROUND_TRIP)?;
        self.send(|peer| peer.syn("S."))
    }

    /// Makes `count` connections to the application at once, and returns their places.
    pub fn connect_many(&mut self, count: usize) -> Result<Range<usize>> {
        let added = self.connections.len()..self.connections.len() + count;
        for _ in added.clone() {
            self.add_connection(Offer::USUAL);
        }
        self.send_from_each(added.clone(), |peer| peer.syn("S"))?;
        self.wait(ROUND_TRIP)?;
        self.send_from_each(added.clone(), Connection::ack_all)?;
        let answers = self.step(&[], &vec!["accept".to_owned(); count])?;
        for (index, answer) in added.clone().zip(answers) {
            self.connections[index].fd = Some(answer.parse()?);
        }
        Ok(added)
    }

    /// Sends what `make` makes for each of `connections`, in bursts.
    pub fn send_from_each(
        &mut self,
        connections: Range<usize>,
        make: impl Fn(&mut Connection) -> Segment,
    ) -> Result<()> {
        for burst in Vec::from_iter(connections).chunks(BURST_FRAMES) {
            let mut frames = Vec::new();
            for &index in burst {
                let segment = make(&mut self.connections[index]);
                frames.push(self.frame(index, &segment));
            }
            self.step(&frames, &[])?;
        }
        Ok(())
    }

    /// Connects, and has one exchange.
    pub fn open(&mut self, offer: Offer) -> Result<()> {
        self.connect(offer)?;
        self.exchange()
    }

    /// Sends the segment that `make` makes.
    pub fn send(&mut self, make: impl FnOnce(&mut Connection) -> Segment) -> Result<()> {
        let segment = make(self.connection());
        self.deliver(&[segment])
    }

    /// Sends `segments` in one burst, which the driver finds in its ring all at once.
    pub fn deliver(&mut self, segments: &[Segment]) -> Result<()> {
        let frames: Vec<_> =
            segments.iter().map(|segment| self.frame(self.current, segment)).collect();
        self.step(&frames, &[]).map(drop)
    }

    /// Sends `length` bytes, which must take the fast path. They acknowledge all that has come.
    pub fn request(&mut self, length: u32) -> Result<()> {
        self.connection().ack = self.connection().received;
        self.counted("requests", |scene| scene.send(|peer| peer.data(length)))
    }

    /// Acknowledges all that has come, a round trip from now.
    pub fn acknowledge(&mut self) -> Result<()> {
        self.wait(ROUND_TRIP)?;
        self.send(Connection::ack_all)
    }

    /// The guest's next `count` segments with data are lost on the way.
    pub fn lose(&mut self, count: usize) {
        self.connection().losses.extend(iter::repeat_n(true, count));
    }

    /// Behaves as a good peer with a good application, until each has all of the other's bytes.
    pub fn settle(&mut self) -> Result<()> {
        let mut pause = ROUND_TRIP;
        while pause <= LONGEST_PAUSE {
            let peer = self.connection();
            let progress = (peer.received, peer.read);
            if peer.ack >= peer.written && peer.read == peer.sent {
                return Ok(());
            }
            self.wait(pause)?;
            self.send(Connection::ack_all)?;
            if self.connection().read < self.connection().sent {
                self.send(Connection::resend)?;
                self.read(ALL)?;
            }
            let peer = self.connection();
            pause = if progress == (peer.received, peer.read) { 2 * pause } else { ROUND_TRIP };
        }
        bail!("the connection is stuck")
    }

    /// Settles after a loss, and has an exchange. Without SACK, recovery ends only once new data
    /// is acknowledged.
    pub fn recover(&mut self) -> Result<()> {
        self.settle()?;
        self.write(1)?;
        self.settle()?;
        self.exchange()
    }

    /// A request and its reply, both on the fast path, and the reply's acknowledgement.
    pub fn exchange(&mut self) -> Result<()> {
        self.request(20)?;
        self.read_exactly(20)?;
        self.reply(30)?;
        self.acknowledge()
    }
}

/// What the application does.
impl Scene<'_, '_> {
    /// Runs one of the puppet's commands, and returns its answer.
    pub fn call(&mut self, command: &str) -> Result<String> {
        Ok(self.step(&[], &[command.to_owned()])?.concat())
    }

    pub fn fd(&mut self) -> Result<u32> {
        self.connection().fd.context("the application has no such socket")
    }

    /// Polls, and reads at most `limit` bytes with `read`. Checks them, and returns their count.
    pub fn read(&mut self, limit: u32) -> Result<u32> {
        self.read_with("read", limit, 0)
    }

    pub fn read_exactly(&mut self, length: u32) -> Result<()> {
        let count = self.read(ALL)?;
        ensure!(count == length, "the application read {count} bytes, and not {length}");
        Ok(())
    }

    /// As [`Self::read`], with `recv` or `recvmsg` as the `call`.
    pub fn read_with(&mut self, call: &str, limit: u32, flags: c_int) -> Result<u32> {
        let fd = self.fd()?;
        let answers =
            self.step(&[], &[format!("poll {fd}"), format!("{call} {fd} {limit} {flags}")])?;
        let mut words = answers[1].split(' ');
        let count = words.next().and_then(|count| count.parse().ok()).unwrap_or(0);

        let offset = self.connection().read;
        let mut expected = String::new();
        for byte in stream::bytes(offset, count) {
            write!(expected, "{byte:02x}")?;
        }
        let found = words.next().unwrap_or_default();
        ensure!(found == expected, "the {count} bytes that were read at offset {offset} are wrong");
        if flags & libc::MSG_PEEK == 0 {
            self.connection().read += count;
        }
        Ok(count)
    }

    /// Writes the next `length` bytes, or as many as the socket takes.
    pub fn write(&mut self, length: u32) -> Result<()> {
        self.write_with("write", length, 0)
    }

    /// As [`Self::write`], with `send` as the `call`.
    pub fn write_with(&mut self, call: &str, length: u32, flags: c_int) -> Result<()> {
        let fd = self.fd()?;
        let offset = self.connection().written;
        let answer = self.call(&format!("{call} {fd} {offset} {length} {flags}"))?;
        self.connection().written += answer.parse().unwrap_or(0);
        Ok(())
    }

    /// Writes `length` bytes to each of `connections`, with no pause, between the commands
    /// `before` and `after`.
    pub fn write_to_each(
        &mut self,
        connections: Range<usize>,
        length: u32,
        before: &[&str],
        after: &[&str],
    ) -> Result<()> {
        let mut commands: Vec<_> = before.iter().map(ToString::to_string).collect();
        for connection in &self.connections[connections.clone()] {
            let fd = connection.fd.context("the application has no such socket")?;
            commands.push(format!("write {fd} {} {length}", connection.written));
        }
        commands.extend(after.iter().map(ToString::to_string));
        let answers = self.step(&[], &commands)?;
        for (index, answer) in connections.zip(&answers[before.len()..]) {
            self.connections[index].written += answer.parse().unwrap_or(0);
        }
        Ok(())
    }

    /// A write that must take the fast path.
    pub fn reply(&mut self, length: u32) -> Result<()> {
        self.counted("replies", |scene| scene.write(length))
    }

    pub fn set_option(&mut self, level: c_int, name: c_int, value: c_int) -> Result<()> {
        let fd = self.fd()?;
        let answer = self.call(&format!("setsockopt {fd} {level} {name} {value}"))?;
        ensure!(answer == "0", "setsockopt failed with {answer}");
        Ok(())
    }

    pub fn shut_down(&mut self, how: c_int) -> Result<()> {
        let fd = self.fd()?;
        self.call(&format!("shutdown {fd} {how}")).map(drop)
    }

    pub fn close(&mut self) -> Result<()> {
        let fd = self.fd()?;
        self.connection().fd = None;
        self.call(&format!("close {fd}")).map(drop)
    }
}

/// What happens around them.
impl Scene<'_, '_> {
    /// Lets the guest's time pass.
    pub fn wait(&mut self, milliseconds: u32) -> Result<()> {
        let ticks = milliseconds.div_ceil(MILLISECONDS_PER_TICK);
        let can_drain = u8::from(self.rig.link() == Link::Up);
        self.call(&format!("tick {ticks} {can_drain}")).map(drop)
    }

    pub fn set_link(&mut self, link: Link) -> Result<()> {
        self.note(format!("the link is {link:?}"));
        self.rig.set_link(link)?;
        self.step(&[], &[]).map(drop)
    }

    pub fn set_mtu(&mut self, mtu: u32) -> Result<()> {
        ensure!(self.call(&format!("mtu {mtu}"))? == "0", "the interface refused the MTU {mtu}");
        Ok(())
    }

    /// A router reports that the guest's last packet with data was larger than `mtu`.
    pub fn report_too_big(&mut self, mtu: u16) -> Result<()> {
        self.note(format!("a router's MTU is {mtu}"));
        let frame = frames::too_big(self.gateway, &self.connections[self.current].last_quote, mtu);
        self.step(&[frame], &[]).map(drop)
    }

    /// The peer gets another hardware address, and tells the guest by asking for the guest's.
    pub fn change_peer_mac(&mut self) -> Result<()> {
        self.peer.mac.0[1] += 1;
        self.note(format!("the peer is now at {}", self.peer.mac));
        self.step(&[frames::arp(self.peer, ArpOperation::Request)], &[]).map(drop)
    }

    /// From now on, the guest's route to the peer is through the gateway.
    pub fn route_through_gateway(&mut self) -> Result<()> {
        let peer = self.peer.address.to_bits();
        let gateway = self.gateway.address.to_bits();
        self.call(&format!("add_route {peer} {gateway}")).map(drop)
    }
}
