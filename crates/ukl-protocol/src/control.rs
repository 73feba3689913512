//! The messages that start the application, and that say how it ended.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Peers, Stream, Window};

/// A message from the host side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToGuest {
    /// Set the clock and start the application.
    Start {
        /// The host's time.
        unix_nanos: u64,
    },
    /// Standard input has ended.
    CloseInput,
    /// Nothing reads this stream any more.
    CloseOutput(Stream),
    /// Send this signal to the application.
    Signal(i32),
    /// The terminal has this size now.
    Resize(Window),
    /// Kill every process, and sync the volumes. This may come in place of [`ToGuest::Start`].
    Kill,
    /// Stop every other process, for a snapshot. The host side's next frame is [`ToGuest::Thaw`].
    Freeze,
    /// Let the processes go on, once the entropy and the time are fresh.
    Thaw {
        /// Random bytes that no other copy of this guest gets.
        seed: Bytes,
        /// This machine was resumed from the snapshot, so nobody has the other end of its tunnels.
        is_copy: bool,
    },
    /// These take the place of [`Boot::peers`](crate::Boot::peers).
    Peers(Peers),
    /// The answer to [`ToHost::WantTime`].
    Time {
        /// The host's time.
        unix_nanos: u64,
    },
}

/// A message from init.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// What a quiet kernel has logged so far, as its console would have shown it.
    Log(String),
    /// The host side should send its time at once.
    WantTime,
    /// The network and the volumes are up.
    Ready,
    /// The last input was taken, so the host side may send more.
    WantInput,
    /// The application is running.
    Started,
    /// The processes are stopped. Init sends nothing more until [`ToGuest::Thaw`].
    Frozen,
    /// They are running again.
    Thawed,
    /// The health check has begun to succeed.
    Healthy,
    /// It keeps failing, for this reason.
    Unhealthy(String),
    /// The user should know this.
    Note(String),
    /// The volumes are synced, and nothing will write to them again.
    Synced,
    /// Init could not do its job.
    Failed(String),
    /// The application crashed. [`ToHost::Exited`] follows.
    Crashed(Crash),
    /// The application ran for this many of the guest's nanoseconds. [`ToHost::Exited`] follows.
    Ran(u64),
    /// The application has ended, its output has been sent, and the disks are synced.
    Exited(Exit),
}

/// How the application ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
}

impl Exit {
    /// The status that a shell would report.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// Enough of a crashed thread to unwind it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    /// The general registers and RIP, by DWARF register number.
    pub registers: Vec<u64>,
    /// The address that faulted, if the signal came from a fault.
    pub fault_address: Option<u64>,
    /// The address of `stack[0]`.
    pub stack_address: u64,
    /// The top of the thread's stack.
    pub stack: Bytes,
    /// The process's code, as lines of /proc/PID/maps.
    pub maps: Bytes,
}
