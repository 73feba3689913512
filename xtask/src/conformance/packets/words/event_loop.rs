//! The application as a server with an event loop. These words apply to all the connections.

use anyhow::{Context, Result, bail, ensure};
use libc::c_int;

use crate::conformance::packets::connection::Connection;
use crate::conformance::packets::rig::Arrival;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::stream;

/// The order of the calls in a turn of the loop, by its number in the guest's event_loop.c.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// All the reads, and then all the writes, as in Redis.
    ReadsFirst = 0,
    /// Each read and its write, as in nginx.
    EachInTurn = 1,
}

impl Scene<'_, '_> {
    /// Has epoll watch each connection for `events`.
    pub fn watch_each_for(&mut self, events: c_int) -> Result<()> {
        self.call_for_each(|_, fd, _| format!("watch_for {fd} {}", events as u32))
    }

    pub fn set_option_of_each(&mut self, level: c_int, name: c_int, value: c_int) -> Result<()> {
        self.call_for_each(|_, fd, _| format!("setsockopt {fd} {level} {name} {value}"))
    }

    /// Traces the `TCP_INFO` of each.
    pub fn inspect_each(&mut self) -> Result<()> {
        self.call_for_each(|_, fd, _| format!("info {fd}"))
    }

    /// From now on, the loop's replies have the `length` for the connection's index. 0 is none.
    pub fn prepare_replies(&mut self, length: impl Fn(usize) -> u32) -> Result<()> {
        self.call_for_each(|index, fd, peer| {
            format!("prepare {fd} {} {}", peer.written, length(index))
        })
    }

    /// Each sends a request that acknowledges all that has come.
    pub fn request_from_each(&mut self, length: u32) -> Result<()> {
        let all = 0..self.connections.len();
        let frames = self.frames_from_each(all, |peer| peer.request(length));
        for burst in frames.chunks(self.rig.cable().most_frames_in_a_burst()) {
            self.step(burst, &[])?;
        }
        Ok(())
    }

    /// One turn of the loop, which must read every request.
    pub fn serve(&mut self, order: Order) -> Result<()> {
        let answer = self.call(&serve_command(order))?;
        self.note_turn(&answer)?;
        self.require_all_read()
    }

    /// One turn, whose `count` replies must leave while the application keeps its CPU. In any other
    /// step, the flush would tell the device of a batch that the kernel has forgotten.
    pub fn serve_unaided(&mut self, order: Order, count: usize) -> Result<()> {
        let answers = self.step(&[], &[serve_command(order), format!("await_sent {count}")])?;
        self.note_turn(&answers[0])?;
        self.require_all_read()
    }

    /// Two turns. While the application is in `epoll_wait` between them, the first `count`
    /// connections send a request of `length` bytes.
    pub fn serve_twice(&mut self, order: Order, count: usize, length: u32) -> Result<()> {
        self.serve_around(format!("await_readable {count}"), order, count, length)
    }

    /// As [`Self::serve_twice`], but the application goes on reading the next connection meanwhile.
    pub fn serve_twice_busily(&mut self, order: Order, count: usize, length: u32) -> Result<()> {
        let quiet = self.connections[count].fd.context("the application has no such socket")?;
        self.serve_around(format!("await_readable_busily {count} {quiet}"), order, count, length)
    }

    fn serve_around(
        &mut self,
        wait: String,
        order: Order,
        count: usize,
        length: u32,
    ) -> Result<()> {
        let frames = self.frames_from_each(0..count, |peer| peer.data(length));
        let commands = [serve_command(order), wait, serve_command(order)];
        for answer in self.step_with(Arrival::AfterFirstCommand, &frames, &commands)? {
            self.note_turn(&answer)?;
        }
        self.require_all_read()
    }

    fn call_for_each(&mut self, command: impl Fn(usize, u32, &Connection) -> String) -> Result<()> {
        let mut commands = Vec::new();
        for (index, connection) in self.connections.iter().enumerate() {
            commands.extend(connection.fd.map(|fd| command(index, fd, connection)));
        }
        self.step(&[], &commands).map(drop)
    }

    /// Checks and counts the bytes in the `answer` of a turn, and traces the rest.
    fn note_turn(&mut self, answer: &str) -> Result<()> {
        for word in answer.split_whitespace() {
            match word.split(':').collect::<Vec<_>>()[..] {
                [fd, events, written, request] => {
                    let read = request.len() as u32 / 2;
                    let peer = self.connection_at(fd.parse()?)?;
                    stream::check(peer.read, read, request)?;
                    peer.read += read;
                    peer.written += written.parse::<u32>()?;
                    self.note(format!("served {fd} events={events} read={read} wrote={written}"));
                }
                [fd, events] => self.note(format!("still ready {fd} events={events}")),
                _ => bail!("a turn of the loop has answered {word}"),
            }
        }
        Ok(())
    }

    fn connection_at(&mut self, fd: u32) -> Result<&mut Connection> {
        let found = self.connections.iter_mut().find(|connection| connection.fd == Some(fd));
        found.with_context(|| format!("epoll has reported the unknown descriptor {fd}"))
    }

    fn require_all_read(&self) -> Result<()> {
        let has_read_all = self.connections.iter().all(|peer| peer.read == peer.sent);
        ensure!(has_read_all, "the loop has missed a request");
        Ok(())
    }
}

fn serve_command(order: Order) -> String {
    format!("serve {}", order as u8)
}
