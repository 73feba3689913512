//! Requests to the guest agent, and its replies.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Entry, Exit, Window};

/// The bytes of the application's stack in each sample.
pub const SAMPLE_STACK: u32 = 8192;

/// What the host asks of the agent. Requests and replies travel as [`Frame`](crate::Frame)s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Make this file, unless it exists, from the data frames that follow. An empty one ends it.
    Put(Bytes),
    /// Say whether the guest has this program.
    Find(Bytes),
    /// Run an ordinary process. Data frames are its streams, and closing the connection kills it.
    Exec(Vec<Bytes>),
    /// The same, on a terminal of this size.
    ExecOnTerminal(Vec<Bytes>, Window),
    /// That terminal has this size now.
    Resize(Window),
    /// Make the tree whose entries follow, up to `CloseInput`.
    CopyIn {
        /// Its path, unless that is a folder.
        target: Bytes,
        /// Its name in that folder.
        name: Bytes,
    },
    /// One of those entries.
    Entry(Entry),
    /// Send the entries of the tree at this path, and then `Ready`.
    CopyOut(Bytes),
    /// The last output was taken, so the agent may send more.
    WantOutput,
    /// The process's input has ended.
    CloseInput,
    /// Say when this TCP port accepts connections.
    AwaitPort(u16),
    /// Sample every CPU this many times a second. Data frames carry perf's records.
    Sample(u32),
    /// Send the kernel's counters.
    Counters,
    /// Send what the guest has used.
    Usage,
}

/// What the agent answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// The last input was taken, so the host may send more.
    WantInput,
    /// The process has ended, and its output has been sent.
    Exited(Exit),
    /// The port accepts connections, the program is there, a copy is whole, or sampling has begun.
    Ready,
    /// An entry of the tree that was asked for.
    Entry(Entry),
    /// The guest has no such program.
    Missing,
    /// The request cannot be met.
    Failed(String),
    /// The text of /proc/ukl and /proc/ukl_misses, as far as the kernel has those files.
    Counters(String),
    /// A process's code, for the samples that follow.
    Maps {
        /// The process.
        pid: u32,
        /// Lines of its /proc/PID/maps.
        lines: Bytes,
    },
    /// The text of three files, each empty if the kernel lacks it.
    Usage {
        /// /proc/stat.
        cpu: String,
        /// /proc/meminfo.
        memory: String,
        /// /proc/net/dev.
        network: String,
    },
}
