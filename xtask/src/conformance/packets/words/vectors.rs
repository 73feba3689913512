//! The application's calls that take several buffers.

use anyhow::Result;
use libc::c_int;

use super::ALL;
use crate::conformance::packets::scene::Scene;

/// An offset that no script reads at. A buffer holds its bytes before a read.
const STALE_OFFSET: u32 = 1 << 30;

/// One of a call's buffers, with its length.
#[derive(Clone, Copy, Debug)]
pub enum Buffer {
    Resident(u32),
    /// Its first use is a page fault.
    Untouched(u32),
    /// It can be neither read nor written.
    Forbidden(u32),
    /// Its address is in the kernel's half.
    InKernel(u32),
}

impl Buffer {
    pub fn length(self) -> u32 {
        let (Self::Resident(length)
        | Self::Untouched(length)
        | Self::Forbidden(length)
        | Self::InKernel(length)) = self;
        length
    }

    /// Its number in the guest's vectors.c.
    fn place(self) -> u8 {
        match self {
            Self::Resident(_) => 0,
            Self::Untouched(_) => 1,
            Self::Forbidden(_) => 2,
            Self::InKernel(_) => 3,
        }
    }
}

/// Resident buffers of these `lengths`.
pub fn buffers(lengths: &[u32]) -> Vec<Buffer> {
    lengths.iter().copied().map(Buffer::Resident).collect()
}

/// The puppet's command for `call`, whose `buffers` begin with the stream's bytes from `offset` on.
pub fn command(call: &str, fd: u32, offset: u32, flags: c_int, buffers: &[Buffer]) -> String {
    let mut command = format!("{call} {fd} {offset} {flags} {}", buffers.len());
    for buffer in buffers {
        command += &format!(" {} {}", buffer.length(), buffer.place());
    }
    command
}

impl Scene<'_, '_> {
    /// As [`Self::read`], with `readv`, `recvmsg` or `recvmmsg` as the `call`. The last has two
    /// of the `buffers` in each message.
    pub fn read_into(&mut self, call: &str, buffers: &[Buffer], flags: c_int) -> Result<u32> {
        let command = command(call, self.fd()?, STALE_OFFSET, flags, buffers);
        self.poll_and_read(command, flags)
    }

    /// Reads with `recvmsg`, which also tells of control messages.
    pub fn read_message(&mut self) -> Result<u32> {
        self.read_into("recvmsg", &[Buffer::Resident(ALL)], 0)
    }
}
