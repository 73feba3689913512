//! The application's plain calls.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use libc::c_int;

use super::ALL;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::stream;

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

    /// As [`Self::read`], with `recv` as the `call`.
    pub fn read_with(&mut self, call: &str, limit: u32, flags: c_int) -> Result<u32> {
        let fd = self.fd()?;
        self.poll_and_read(format!("{call} {fd} {limit} {flags}"), flags)
    }

    /// As [`Self::read`], with any `command` that reads, and the `flags` that it has.
    pub fn poll_and_read(&mut self, command: String, flags: c_int) -> Result<u32> {
        let fd = self.fd()?;
        let answers = self.step(&[], &[format!("poll {fd}"), command])?;
        let mut words = answers[1].split(' ');
        let count = words.next().and_then(|count| count.parse().ok()).unwrap_or(0);

        stream::check(self.connection().read, count, words.next().unwrap_or_default())?;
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

    pub fn set_traffic_class(&mut self, value: c_int) -> Result<()> {
        let (level, name) = self
            .family
            .choose((libc::IPPROTO_IP, libc::IP_TOS), (libc::IPPROTO_IPV6, libc::IPV6_TCLASS));
        self.set_option(level, name, value)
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
