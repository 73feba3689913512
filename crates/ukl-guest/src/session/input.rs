//! What reaches a session from other threads.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::Sender;

use anyhow::Result;
use ukl_protocol::{Peers, ToHost};

use crate::Failure;

pub enum Input {
    /// A message from init.
    Message(ToHost),
    /// The application's output could not be written.
    OutputFailed(io::Error),
    /// The port to init has closed, or has carried something that is not a frame.
    PortClosed(io::Error),
    /// The machine has come to a halt that it will never leave.
    Stuck(anyhow::Error),
    /// The kernel has halted the machine at a process's request, with no word to init.
    Halted,
    /// Pass this signal to the application, as a request to stop.
    Stop(i32),
    /// Pass this signal to the application, to do with as it likes.
    Signal(i32),
    /// The user's terminal has a new size.
    Resize,
    /// Kill the application, and stop the machine, for this reason.
    Kill(Failure),
    /// Save the machine.
    Save(SaveOrder),
    /// These guests are now on its private network.
    Peers(Peers),
    /// Tunnel this socket to the guest agent.
    Attach(UnixStream),
}

pub struct SaveOrder {
    /// The snapshot's folder, which exists.
    pub dir: PathBuf,
    /// Whether the machine then stops, so that its volumes stay as the snapshot needs them.
    pub then_stop: bool,
    pub result: Sender<Result<()>>,
}
