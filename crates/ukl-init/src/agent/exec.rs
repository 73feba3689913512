//! Running an ordinary process, with an agent connection as its streams.

use std::ops::ControlFlow;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use ukl_protocol::{Frame, Reply, Request, Stream};

use super::connection::{Connection, Replies};
use crate::process::children::{self, Child};
use crate::process::streams::{Input, Kind, Pumps, Streams};

/// Runs `command` until the host closes the connection, and then kills what is left of it.
pub fn run(mut command: Command, kind: Kind, connection: &Connection) -> Result<()> {
    let streams = Streams::open(kind)?;
    streams.child.attach_to(&mut command);
    let child = Child::spawn(&mut command)?;
    let pid = child.pid;
    // This closes init's copy of the child's ends.
    drop(command);

    let (acknowledge, acknowledgements) = mpsc::channel();
    let output = PacedOutput {
        replies: connection.replies.clone(),
        acknowledgements: Arc::new(Mutex::new(acknowledgements)),
    };
    let pumps = streams.outputs.pump(move |stream, chunk| output.send(stream, chunk));
    report_exit(child, pumps, connection.replies.clone());

    let replies = connection.replies.clone();
    let mut input = Input::feed(streams.input, move || replies.tell(Reply::WantInput));
    while let Ok(frame) = connection.receive() {
        match frame {
            Frame::Data(_, chunk) => input.write(chunk),
            Frame::Message(Request::WantOutput) => {
                let _ = acknowledge.send(());
            }
            Frame::Message(Request::Resize(window)) => input.resize(window),
            // The host sends nothing else here but `CloseInput`.
            _ => input.close(),
        }
    }
    children::signal_group(pid, libc::SIGKILL);
    Ok(())
}

/// Starts a thread that tells the host how `child` ended, after the last of its output.
fn report_exit(child: Child, pumps: Pumps, replies: Replies) {
    thread::spawn(move || {
        pumps.join();
        if let Ok(exit) = child.wait() {
            replies.tell(Reply::Exited(exit));
        }
    });
}

/// Sends output with one chunk in flight at a time, so that a reader that stalls holds up only
/// this process and not the whole port.
#[derive(Clone)]
struct PacedOutput {
    replies: Replies,
    /// Yields once for each chunk that the host has taken. Its lock is the right to send.
    acknowledgements: Arc<Mutex<Receiver<()>>>,
}

impl PacedOutput {
    /// Breaks if the connection has closed.
    fn send(&self, stream: Stream, chunk: Vec<u8>) -> ControlFlow<()> {
        let acknowledgements = self.acknowledgements.lock().unwrap_or_else(PoisonError::into_inner);
        let is_sent = self.replies.send(&Frame::Data(stream, chunk)).is_ok();
        if is_sent && acknowledgements.recv().is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
