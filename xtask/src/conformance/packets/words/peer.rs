//! What the peer does.

use std::iter;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::{ALL, GUEST_PORT, ROUND_TRIP};
use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::frames::{Offload, RawFrame};
use crate::conformance::packets::scene::Scene;

const FIRST_PEER_PORT: u16 = 20_000;

/// The most frames in a burst from many connections.
const BURST_FRAMES: usize = 20;

/// The longest that the peer waits for a connection to move.
const LONGEST_PAUSE: u32 = 8192;

impl Scene<'_, '_> {
    /// Adds a connection that is not open yet, and makes it the current one.
    pub fn add_connection(&mut self, offer: Offer) {
        self.current = self.connections.len();
        let peer_port = FIRST_PEER_PORT + self.current as u16;
        let mut connection = Connection::new(self.family, offer, peer_port, GUEST_PORT);
        if self.rig.cable().has_offloads {
            // A tap device gets such segments from its own host.
            connection.offload = Offload::Partial;
        }
        self.connections.push(connection);
    }

    /// Connects to the application.
    pub fn connect(&mut self, offer: Offer) -> Result<()> {
        self.add_connection(offer);
        self.send(|peer| peer.syn("S"))?;
        self.expect("guest [S.]")?;
        self.finish_handshake()
    }

    /// Acknowledges the guest's SYN-ACK, and has the application accept the connection.
    pub fn finish_handshake(&mut self) -> Result<()> {
        self.wait(ROUND_TRIP)?;
        self.send(Connection::ack_all)?;
        self.connection().fd = Some(self.call("accept")?.parse()?);
        Ok(())
    }

    /// Has the application connect to the peer, and begin at `first_sequence`.
    pub fn accept(&mut self, offer: Offer, first_sequence: u32) -> Result<()> {
        self.add_connection(offer);
        let port = self.connection().peer_port;
        self.connection().guest_port = port;
        let address = self.peer.number();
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
        for first in connections.clone().step_by(BURST_FRAMES) {
            let end = connections.end.min(first + BURST_FRAMES);
            let frames = self.frames_from_each(first..end, &make);
            self.step(&frames, &[])?;
        }
        Ok(())
    }

    /// Traces what `make` makes for each of `connections`, and returns the frames.
    pub fn frames_from_each(
        &mut self,
        connections: Range<usize>,
        make: impl Fn(&mut Connection) -> Segment,
    ) -> Vec<RawFrame> {
        let mut frames = Vec::new();
        for index in connections {
            let segment = make(&mut self.connections[index]);
            frames.push(self.frame(index, &segment));
        }
        frames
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
        self.counted("requests", |scene| scene.send(|peer| peer.request(length)))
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
