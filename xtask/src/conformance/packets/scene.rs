//! One script's time in a guest: its own peer and connections, and the trace of all that happens.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::connection::{Connection, Segment};
use super::frames::{self, Frame, IpFields, Offload, Packet, RawFrame};
use super::network::{Family, Host};
use super::rig::{Arrival, Link, Rig, Timed};
use super::trace::{INFO, Trace};

pub const MILLISECONDS_PER_TICK: u32 = 4;

/// Linux rounds a timer of up to 16 seconds to a multiple of at most this many ticks since boot. So
/// each script begins at such a multiple.
const COARSEST_TIMER_TICKS: u32 = 64;

/// Three seconds. Linux can put off its work on a new link for a second, and then flushes the
/// routes. That would turn one reply of the first script away from the fast path.
const LINK_SETTLING_TICKS: u32 = 750;

/// The peer's timestamp when a script begins.
const FIRST_TIMESTAMP: u32 = 10_000;

/// Counters by name. One that is missing is 0.
type Counters = BTreeMap<String, u64>;

pub struct Scene<'a, 'b> {
    pub rig: &'a mut Rig<'b>,
    pub trace: Trace,
    pub family: Family,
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
        family: Family,
        number: u16,
        has_fast_paths: bool,
        script: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Trace> {
        if number == 0 {
            rig.ask(&format!("tick {LINK_SETTLING_TICKS} 0"))?;
        }
        let first_tick = rig.ask(&format!("align {COARSEST_TIMER_TICKS}"))?.parse()?;
        rig.step(&[], &[], &[])?;
        let mut scene = Self {
            trace: Trace::default(),
            family,
            peer: family.host(2 * number + 1),
            gateway: family.host(2 * number + 2),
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
    pub fn frame(&mut self, index: usize, segment: &Segment) -> RawFrame {
        let Segment { flags, offset, length, ack, window, sacks, damage, ip, offload, .. } =
            segment;
        let mut text = format!(
            "peer {index} [{flags}] seq={} len={length} ack={ack} window={window} sacks={sacks:?} damage={damage:?}",
            *offset as i32
        );
        if *ip != IpFields::default() {
            text += &format!(" {ip:?}");
        }
        if *offload != Offload::None {
            text += &format!(" offload={offload:?}");
        }
        self.note(text);
        self.encode(&self.connections[index], segment)
    }

    /// Delivers `frames`, runs `commands`, and tells the guest any hardware address that it asks
    /// for. Traces what the guest sends, and then the current connection's `TCP_INFO`. Returns the
    /// answers.
    pub fn step(&mut self, frames: &[RawFrame], commands: &[String]) -> Result<Vec<String>> {
        self.step_with(Arrival::BeforeCommands, frames, commands)
    }

    /// As [`Self::step`], for frames that may come later.
    pub fn step_with(
        &mut self,
        arrival: Arrival,
        frames: &[RawFrame],
        commands: &[String],
    ) -> Result<Vec<String>> {
        self.last_step = self.trace.lines.len();
        let fd = self.connections.get(self.current).and_then(|connection| connection.fd);
        let queries = Vec::from_iter(fd.map(|fd| format!("info {fd}")));
        let mut step = self.rig.step_with(arrival, frames, commands, &queries)?;
        let mut info = step.answers.split_off(commands.len());
        let answers = step.answers;
        for (command, answer) in commands.iter().zip(&answers) {
            self.note_call(command, answer)?;
        }

        let mut addresses = self.receive(step.frames)?;
        while !addresses.is_empty() {
            let step = self.rig.step(&addresses, &[], &queries)?;
            info = step.answers;
            addresses = self.receive(step.frames)?;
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

    /// Runs `action`. If there are fast paths, ukl's counter `name` must rise.
    pub fn counted(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.all_counted(&[name], action)
    }

    /// As [`Self::counted`], for each of `names`.
    pub fn all_counted(
        &mut self,
        names: &[&str],
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.check_rises(names, 1..u64::MAX, action)
    }

    /// As [`Self::counted`], but the rise must be in `expected`.
    pub fn counted_within(
        &mut self,
        name: &str,
        expected: Range<u64>,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.check_rises(&[name], expected, action)
    }

    /// A wrong rise fails the script only at its end, so that the whole trace is still compared.
    fn check_rises(
        &mut self,
        names: &[&str],
        expected: Range<u64>,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.has_fast_paths {
            return action(self);
        }
        let before = read_counters(self.rig, "ukl_counters")?;
        action(self)?;
        let rises = rises(&before, read_counters(self.rig, "ukl_counters")?);
        for &name in names {
            let rise = rises.get(name).copied().unwrap_or(0);
            if !expected.contains(&rise) {
                self.trace.note_wrong_rise(name, rise);
            }
        }
        Ok(())
    }

    fn encode(&self, connection: &Connection, segment: &Segment) -> RawFrame {
        let timestamp = FIRST_TIMESTAMP + self.milliseconds_at(self.ticks);
        let tcp = connection.encode(segment, timestamp);
        frames::tcp(self.peer, &tcp, segment.ip, segment.offload, segment.damage)
    }

    /// A tick's answer is the time. The bytes that a call has read are checked, and not traced.
    fn note_call(&mut self, command: &str, answer: &str) -> Result<()> {
        let mut words: Vec<_> = answer.split(' ').collect();
        match command.split(' ').next() {
            Some("tick") => {
                self.ticks = answer.parse()?;
                return Ok(());
            }
            // The caller traces its answer.
            Some("serve") => words.clear(),
            Some("read" | "recv" | "readv" | "recvmsg" | "recvmmsg") if words.len() > 1 => {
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

    /// Traces the frames that are for this script's hosts. Returns the hosts' answers.
    fn receive(&mut self, frames: Vec<Timed>) -> Result<Vec<RawFrame>> {
        let mut addresses = Vec::new();
        for Timed { ticks, frame } in frames {
            match frame? {
                Frame::WhoHas(address) => {
                    let hosts = [self.peer, self.gateway];
                    if let Some(host) = hosts.into_iter().find(|host| host.address == address) {
                        self.note_at(ticks, &format!("guest asks who has {address}"));
                        addresses.push(frames::is_at(host));
                    }
                }
                Frame::ForCard(header, length) => {
                    self.note_at(ticks, &format!("card gets {length} bytes with {header}"));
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
        Ok(addresses)
    }

    fn describe(&mut self, packet: &Packet) -> Result<String> {
        ensure!(packet.to.address == self.peer.address, "a packet is for {}", packet.to.address);
        let Some(tcp) = &packet.tcp else { return Ok("not TCP".to_owned()) };
        // A later connection may have taken over the port of an earlier one.
        for (index, connection) in self.connections.iter_mut().enumerate().rev() {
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
            let rise = used.get(name).copied().unwrap_or(0);
            if (rise > 0) != self.has_fast_paths {
                self.trace.note_wrong_rise(name, rise);
            }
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

        for connection in &self.connections {
            if connection.fd.is_none() || connection.has_seen_fin {
                // The kernel may still have it, though the application has not.
                let reset =
                    Segment { flags: "R", offset: connection.delivered, ..connection.empty() };
                let frame = self.encode(connection, &reset);
                self.rig.step(&[frame], &[], &[])?;
            }
        }
        // No packet is left to wait for an address.
        let replies = [self.peer, self.gateway].map(frames::is_at);
        self.rig.step(&replies, &["mtu 1500".to_owned()], &[])?;
        Ok(())
    }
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
