//! How a boot ends, and the exit status that each end gives.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use ukl_host::interrupt::Interrupted;
use ukl_protocol::{Crash, Exit};
use ukl_vm::Exits;

/// The status when ukl, the monitor or the kernel has failed. As with timeout(1) and container
/// tools, it and [`TIMED_OUT`] are unlikely to be the application's.
pub const FAILED: u8 = 125;
pub const TIMED_OUT: u8 = 124;

/// How the application ended, by the guest's own report.
#[derive(Debug)]
pub struct Outcome {
    /// Its status.
    pub exit: Exit,
    /// Its state, if it crashed.
    pub crash: Option<Crash>,
    /// How long it ran, by the guest's clock.
    pub ran: Duration,
    /// The machine's VM exits from its start, if the plan asks for them.
    pub exits: Option<Exits>,
    /// Whether the kernel ran out of memory.
    pub out_of_memory: bool,
    /// A library that the application has said it could not load.
    pub missing_library: Option<String>,
    /// The kernel's warnings and bug reports.
    pub complaints: Vec<String>,
    /// The kernel's whole log.
    pub kernel_log: PathBuf,
}

/// A guest that was stopped from outside. Other errors have no type of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Its time ran out.
    Timeout(Duration),
    /// This signal came before the application had started, or after another.
    Forced(u8),
    /// [`Handle::kill`](crate::Handle::kill) was called.
    Killed,
    /// The time that `stop` gave it ran out.
    SlowToStop,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout(limit) => write!(f, "the guest timed out after {limit:?}"),
            Self::Forced(signal) => write!(f, "the guest was stopped by force, on signal {signal}"),
            Self::Killed => write!(f, "the guest was killed"),
            Self::SlowToStop => write!(f, "the application did not stop in time, and was killed"),
        }
    }
}

impl std::error::Error for Failure {}

/// A boot has ended, and init has not said that the volumes are synced.
#[derive(Debug)]
pub struct Unsynced;

impl fmt::Display for Unsynced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the volumes were not synced, so the last writes may be lost")
    }
}

/// KVM failed before the application had started, so the same boot can safely be emulated.
#[derive(Debug)]
pub struct KvmFailure {
    /// The monitor's line about it.
    pub reason: String,
}

impl fmt::Display for KvmFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KVM cannot start this guest; --accel tcg emulates it")
    }
}

/// The exit status of a command that ends with `error`.
pub fn exit_status(error: &anyhow::Error) -> u8 {
    if let Some(&Interrupted(signal)) = error.downcast_ref() {
        return Exit::Signal(signal).status();
    }
    match error.downcast_ref() {
        Some(&Failure::Forced(signal)) => Exit::Signal(signal).status(),
        Some(Failure::Timeout(_) | Failure::SlowToStop) => TIMED_OUT,
        Some(Failure::Killed) | None => FAILED,
    }
}
