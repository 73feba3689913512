//! Telling the application's descendants from other processes, after their parents have ended.
//!
//! The others carry a mark in their limit on file locks, which Linux hands down and never enforces.

use std::{io, ptr};

use rustix::process::{Resource, Rlimit, setrlimit};

const MARK: u64 = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq)]
pub enum Lineage {
    Application,
    /// A script, a health check or a command of `exec`.
    Ordinary,
}

impl Lineage {
    /// That of the process `pid`, unless it has gone.
    pub fn of(pid: i32) -> Option<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only writes the structure.
        let status = unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &mut limit) };
        let lineage = if limit.rlim_cur == MARK { Self::Ordinary } else { Self::Application };
        (status == 0).then_some(lineage)
    }

    /// Gives it to init's next child.
    pub fn pass_on(self) -> io::Result<()> {
        let current = (self == Self::Ordinary).then_some(MARK);
        Ok(setrlimit(Resource::Locks, Rlimit { current, maximum: None })?)
    }
}
