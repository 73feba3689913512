//! Replies that the application makes of several calls, with no pause between them.

use std::iter::zip;

use anyhow::{Result, ensure};
use libc::{IPPROTO_TCP, TCP_CORK, c_int};

use super::vectors::{self, Buffer};
use crate::conformance::packets::scene::Scene;

/// What `sendfile` is asked to send.
#[derive(Clone, Copy, Debug)]
pub struct FilePart {
    /// The size of the whole file.
    pub size: u32,
    pub start: u32,
    pub length: u32,
    /// Whether `start` goes in the call's pointer, and not in the file's position.
    pub has_pointer: bool,
}

impl FilePart {
    pub fn whole(size: u32) -> Self {
        Self { size, start: 0, length: size, has_pointer: true }
    }
}

/// One of those calls.
#[derive(Clone, Copy, Debug)]
pub enum Output<'a> {
    Write(u32),
    Writev(&'a [Buffer]),
    /// With its flags.
    Sendmsg(&'a [Buffer], c_int),
    /// Each message has two of the buffers.
    Sendmmsg(&'a [Buffer], c_int),
    Sendfile(FilePart),
    Cork,
    Uncork,
}

impl Output<'_> {
    /// How much it sends, if the socket takes all.
    fn length(self) -> u32 {
        match self {
            Self::Write(length) => length,
            Self::Writev(buffers) | Self::Sendmsg(buffers, _) | Self::Sendmmsg(buffers, _) => {
                buffers.iter().map(|buffer| buffer.length()).sum()
            }
            Self::Sendfile(part) => part.length.min(part.size.saturating_sub(part.start)),
            Self::Cork | Self::Uncork => 0,
        }
    }

    fn command(self, fd: u32, offset: u32) -> String {
        let with_vector = |call, flags, buffers| vectors::command(call, fd, offset, flags, buffers);
        match self {
            Self::Write(length) => format!("write {fd} {offset} {length}"),
            Self::Writev(buffers) => with_vector("writev", 0, buffers),
            Self::Sendmsg(buffers, flags) => with_vector("sendmsg", flags, buffers),
            Self::Sendmmsg(buffers, flags) => with_vector("sendmmsg", flags, buffers),
            Self::Sendfile(FilePart { size, start, length, has_pointer }) => {
                format!("sendfile {fd} {offset} {size} {start} {length} {}", u8::from(has_pointer))
            }
            Self::Cork => format!("setsockopt {fd} {IPPROTO_TCP} {TCP_CORK} 1"),
            Self::Uncork => format!("setsockopt {fd} {IPPROTO_TCP} {TCP_CORK} 0"),
        }
    }
}

impl Scene<'_, '_> {
    /// Makes `calls` in one step, and returns how much they have sent. Only the last that sends
    /// anything may fall short.
    pub fn output(&mut self, calls: &[Output]) -> Result<u32> {
        let fd = self.fd()?;
        let first_offset = self.connection().written;
        let mut offsets = Vec::new();
        let mut commands = Vec::new();
        let mut offset = first_offset;
        for call in calls {
            offsets.push(offset);
            commands.push(call.command(fd, offset));
            offset += call.length();
        }

        for (offset, answer) in zip(offsets, self.step(&[], &commands)?) {
            let count = answer.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
            let written = &mut self.connection().written;
            ensure!(count == 0 || offset == *written, "a call has sent after one that fell short");
            *written += count;
        }
        Ok(self.connection().written - first_offset)
    }

    /// As [`Self::output`], but the socket must take all.
    pub fn output_all(&mut self, calls: &[Output]) -> Result<()> {
        let length: u32 = calls.iter().map(|call| call.length()).sum();
        let count = self.output(calls)?;
        ensure!(count == length, "the application sent {count} bytes, and not {length}");
        Ok(())
    }
}
