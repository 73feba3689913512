//! One script's time in a guest: its own peer and connections, and the trace of all that happens.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;

use anyhow::{Result, ensure};
use smoltcp::wire::{ArpOperation, EthernetAddress};

use super::connection::{Connection, Segment};
use super::frames::{self, Frame, GUEST_ADDRESS, Host, Packet};
use super::rig::{Link, Rig, Timed};
use super::trace::{INFO, Trace};

pub const MILLISECONDS_PER_TICK: u32 = 4;

/// Linux rounds a timer of up to 16 seconds to a multiple of at most this many ticks since boot. So
/// each script begins at such a multiple.
const COARSEST_TIMER_TICKS: u32 = 64;

/// The peer's timestamp when a script begins.
const FIRST_TIMESTAMP: u32 = 10_000;

/// Counters by name. One that is missing is 0.
type Counters = BTreeMap<String, u64>;

pub struct Scene<'a, 'b> {
    pub rig: &'a mut Rig<'b>,
    pub trace: Trace,
    pub peer: Host,
    /// A router, through which the peer can be reached too.
    pub gateway: Host,
    pub connections: Vec<Connection>,
    /// The connection that a script's words apply to.
    pub current: usize,
    has_fast_paths: bool,
    first_tick: u32,
    ticks: u32,
    /// Where the lines of the last step begin in the trace.
    last_step: usize,
    network_counters: Counters,
    ukl_counters: Counters,
}

impl<'a, 'b> Scene<'a, 'b> {
    /// Plays `script`, which is the guest's `number`th. That gives it addresses of its own, of
    /// which the guest remembers nothing.
    pub fn play(
        rig: &'a mut Rig<'b>,
        number: u32,
        has_fast_paths: bool,
        script: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Trace> {
        let first_tick = rig.ask(&format!("align {COARSEST_TIMER_TICKS}"))?.parse()?;
        rig.step(&[], &[], &[])?;
        let mut scene = Self {
            trace: Trace::default(),
            peer: host(2 * number + 1),
            gateway: host(2 * number + 2),
            connections: Vec::new(),
            current: 0,
            has_fast_paths,
            first_tick,
            ticks: first_tick,
            last_step: 0,
            network_counters: read_counters(rig, "network_counters")?,
            ukl_counters: read_counters(rig, "ukl_counters")?,
            rig,
        };
        let result = script(&mut scene).and_then(|()| scene.finish());
        scene.trace.failure = result.as_ref().err().map(|error| format!("{error:#}"));
        match (scene.clear_up(), result) {
            (Ok(()), _) => Ok(scene.trace),
            (Err(_), Err(first_error)) => Err(first_error),
            (Err(error), Ok(())) => Err(error),
        }
    }

    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connections[self.current]
    }

    /// Adds a line to the trace.
    pub fn note(&mut self, text: impl AsRef<str>) {
        self.note_at(self.ticks, text.as_ref());
    }

    /// Notes `segment` of connection `index` in the trace, and returns its frame.
    pub fn frame(&mut self, index: usize, segment: &Segment) -> Vec<u8> {
        let Segment { flags, offset, length, ack, window, sacks, damage, .. } = segment;
        self.note(format!(
            "peer {index} [{flags}] seq={} len={length} ack={ack} window={window} sacks={sacks:?} damage={damage:?}",
            *offset as i32
        ));
        let timestamp = FIRST_TIMESTAMP + self.milliseconds_at(self.ticks);
        frames::tcp(self.peer, &self.connections[index].encode(segment, timestamp), *damage)
    }

    /// Delivers `frames`, runs `commands`, and answers any ARP request that follows. Traces what
    /// the guest sends, and then the current connection's `TCP_INFO`. Returns the answers.
    pub fn step(&mut self, frames: &[Vec<u8>], commands: &[String]) -> Result<Vec<String>> {
        self.last_step = self.trace.lines.len();
        let fd = self.connections.get(self.current).and_then(|connection| connection.fd);
        let queries = Vec::from_iter(fd.map(|fd| format!("info {fd}")));
        let mut step = self.rig.step(frames, commands, &queries)?;
        let mut info = step.answers.split_off(commands.len());
        let answers = step.answers;
        for (command, answer) in commands.iter().zip(&answers) {
            self.note_call(command, answer)?;
        }

        let mut arp_replies = self.receive(step.frames)?;
        while !arp_replies.is_empty() {
            let step = self.rig.step(&arp_replies, &[], &queries)?;
            info = step.answers;
            arp_replies = self.receive(step.frames)?;
        }
        self.trace.lines.extend(info.iter().map(|figures| format!("{INFO}{figures}")));
        Ok(answers)
    }

    /// Whether a line of the last step has all of `words`.
    pub fn saw(&self, words: &str) -> bool {
        let has_all = |line: &String| {
            words.split(' ').all(|word| line.split(' ').any(|present| present == word))
        };
        self.trace.lines[self.last_step..].iter().any(has_all)
    }

    /// Fails unless a line of the last step has all of `words`.
    pub fn expect(&self, words: &str) -> Result<()> {
        ensure!(self.saw(words), "the last step has no line with \"{words}\"");
        Ok(())
    }

    /// Fails unless the network counter `name` has risen in this script.
    pub fn expect_count(&mut self, name: &str) -> Result<()> {
        ensure!(self.network_rises()?.contains_key(name), "{name} has not risen");
        Ok(())
    }

    /// Runs `action`, and fails if there are fast paths and ukl's counter `name` does not rise.
    pub fn counted(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.counted_within(name, 1..u64::MAX, action)
    }

    /// As [`Self::counted`], but the rise must be in `expected`.
    pub fn counted_within(
        &mut self,
        name: &str,
        expected: Range<u64>,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.has_fast_paths {
            return action(self);
        }
        let before = read_counters(self.rig, "ukl_counters")?;
        action(self)?;
        let after = read_counters(self.rig, "ukl_counters")?;
        let rise = rises(&before, after).remove(name).unwrap_or(0);
        ensure!(expected.contains(&rise), "the counter of {name} rose by {rise}");
        Ok(())
    }

    /// A tick's answer is the time. The bytes that a call has read are checked, and not traced.
    fn note_call(&mut self, command: &str, answer: &str) -> Result<()> {
        let mut words: Vec<_> = answer.split(' ').collect();
        match command.split(' ').next() {
            Some("tick") => {
                self.ticks = answer.parse()?;
                return Ok(());
            }
            Some("read" | "recv" | "recvmsg") if words.len() > 1 => {
                words.remove(1);
            }
            _ => {}
        }
        self.note(format!("{command} -> {}", words.join(" ")));
        Ok(())
    }

    fn note_at(&mut self, ticks: u32, text: &str) {
        self.trace.lines.push(format!("{:5} ms {text}", self.milliseconds_at(ticks)));
    }

    fn milliseconds_at(&self, ticks: u32) -> u32 {
        (ticks - self.first_tick) * MILLISECONDS_PER_TICK
    }

    /// Traces the frames that are for this script's hosts. Returns the answers to ARP requests.
    fn receive(&mut self, frames: Vec<Timed>) -> Result<Vec<Vec<u8>>> {
        let mut arp_replies = Vec::new();
        for Timed { ticks, frame } in frames {
            match frame? {
                Frame::ArpRequest(address) => {
                    let hosts = [self.peer, self.gateway];
                    if let Some(host) = hosts.into_iter().find(|host| host.address == address) {
                        self.note_at(ticks, &format!("guest asks who has {address}"));
                        arp_replies.push(frames::arp(host, ArpOperation::Reply));
                    }
                }
                Frame::Ip(packet) => {
                    self.trace.packets += 1;
                    let text = self.describe(&packet)?;
                    self.note_at(
                        ticks,
                        &format!("guest {text} {} to={}", packet.header, packet.to.mac),
                    );
                }
                Frame::Marker { .. } | Frame::Other => {}
            }
        }
        Ok(arp_replies)
    }

    fn describe(&mut self, packet: &Packet) -> Result<String> {
        ensure!(packet.to.address == self.peer.address, "a packet is for {}", packet.to.address);
        let Some(tcp) = &packet.tcp else { return Ok("not TCP".to_owned()) };
        for (index, connection) in self.connections.iter_mut().enumerate() {
            if connection.peer_port == tcp.destination_port {
                return Ok(format!("{index} {}", connection.receive(packet, tcp)?));
            }
        }
        Ok(format!("from port {} to the unknown port {}", tcp.source_port, tcp.destination_port))
    }

    fn network_rises(&mut self) -> Result<Counters> {
        Ok(rises(&self.network_counters, read_counters(self.rig, "network_counters")?))
    }

    /// Traces the network's counters, and checks that the script has used the fast paths.
    fn finish(&mut self) -> Result<()> {
        for (name, rise) in self.network_rises()? {
            self.note(format!("{name} rose by {rise}"));
        }
        let used = rises(&self.ukl_counters, read_counters(self.rig, "ukl_counters")?);
        for name in ["requests", "replies"] {
            ensure!(
                used.contains_key(name) == self.has_fast_paths,
                "the counter of {name} contradicts the mode"
            );
        }
        self.trace.fast_requests = used.get("requests").copied().unwrap_or(0);
        self.trace.fast_replies = used.get("replies").copied().unwrap_or(0);
        Ok(())
    }

    /// Leaves the guest as the script found it, however far that got.
    fn clear_up(&mut self) -> Result<()> {
        self.rig.set_link(Link::Up)?;
        let mut commands = vec!["batch 0".to_owned()];
        let sockets = self.connections.iter().filter_map(|connection| connection.fd);
        commands.extend(sockets.map(|fd| format!("abort {fd}")));
        self.rig.step(&[], &commands, &[])?;

        let timestamp = FIRST_TIMESTAMP + self.milliseconds_at(self.ticks);
        for connection in &self.connections {
            if connection.fd.is_none() || connection.has_seen_fin {
                // The kernel may still have it, though the application has not.
                let reset =
                    Segment { flags: "R", offset: connection.delivered, ..connection.empty() };
                let frame =
                    frames::tcp(self.peer, &connection.encode(&reset, timestamp), reset.damage);
                self.rig.step(&[frame], &[], &[])?;
            }
        }
        // No packet is left to wait for an address.
        let replies = [self.peer, self.gateway].map(|host| frames::arp(host, ArpOperation::Reply));
        self.rig.step(&replies, &["mtu 1500".to_owned()], &[])?;
        Ok(())
    }
}

/// The `number`th host after the guest.
fn host(number: u32) -> Host {
    let address = Ipv4Addr::from_bits(GUEST_ADDRESS.to_bits() + number);
    let [.., high, low] = address.octets();
    Host { mac: EthernetAddress([2, 0, 0, 0, high, low]), address }
}

fn read_counters(rig: &mut Rig, command: &str) -> Result<Counters> {
    let mut counters = Counters::new();
    for word in rig.ask(command)?.split(' ') {
        if let Some((name, value)) = word.split_once('=') {
            counters.insert(name.to_owned(), value.parse()?);
        }
    }
    Ok(counters)
}

/// How much each counter has risen, if it has.
fn rises(before: &Counters, mut after: Counters) -> Counters {
    after.retain(|name, value| {
        *value = value.saturating_sub(before.get(name).copied().unwrap_or(0));
        *value > 0
    });
    after
}
