//! The guest agent, which meets the host's requests while the application runs.
//!
//! Each agent connection is a socket that a tunnel joins to the host, and has a thread of its own.

mod connection;
mod copy;
mod exec;
mod port;
mod put;
mod sampler;

use std::fs;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use ukl_protocol::{Boot, Frame, Reply, Request, TERMINAL_TYPE};

use self::connection::Connection;
use crate::bytes::path;
use crate::process::command;
use crate::process::streams::Kind;

const COUNTER_FILES: [&str; 2] = ["/proc/ukl", "/proc/ukl_misses"];
const USAGE_FILES: [&str; 3] = ["/proc/stat", "/proc/meminfo", "/proc/net/dev"];

/// What the agent knows of the guest.
pub struct Agent {
    pub boot: Boot,
}

impl Agent {
    /// Serves one connection, until the host closes it.
    pub fn serve(&self, socket: UnixStream) -> Result<()> {
        let connection = Connection::new(socket)?;
        while let Ok(Frame::Message(request)) = connection.receive() {
            if let Err(error) = self.meet(request, &connection) {
                connection.replies.tell(Reply::Failed(format!("{error:#}")));
                // The host may still be sending, and would otherwise fill the tunnel.
                connection.discard_until_closed()?;
            }
        }
        Ok(connection.close()?)
    }

    fn meet(&self, request: Request, connection: &Connection) -> Result<()> {
        match request {
            Request::Put(target) => put::run(path(&target), connection),
            Request::Find(program) => {
                let is_there = command::can_find(&self.boot, &program);
                connection.replies.tell(if is_there { Reply::Ready } else { Reply::Missing });
                Ok(())
            }
            Request::Exec(words) => {
                exec::run(command::beside_application(&self.boot, &words)?, Kind::Pipes, connection)
            }
            Request::ExecOnTerminal(words, window) => {
                let mut command = command::beside_application(&self.boot, &words)?;
                if !self.boot.env.iter().any(|(name, _)| name == b"TERM") {
                    command.env("TERM", TERMINAL_TYPE);
                }
                exec::run(command, Kind::Terminal(window), connection)
            }
            Request::CopyIn { target, name } => {
                copy::receive(path(&target), path(&name), connection)
            }
            Request::CopyOut(top) => copy::send(path(&top), connection),
            Request::AwaitPort(port) => port::wait(&self.boot.interfaces, port, connection),
            Request::Sample(hertz) => sampler::run(hertz, &connection.replies),
            Request::Counters => {
                connection.replies.tell(Reply::Counters(COUNTER_FILES.map(text_of).concat()));
                Ok(())
            }
            Request::Usage => {
                let [cpu, memory, network] = USAGE_FILES.map(text_of);
                connection.replies.tell(Reply::Usage { cpu, memory, network });
                Ok(())
            }
            // These mean something only during another request.
            Request::WantOutput | Request::CloseInput | Request::Resize(_) | Request::Entry(_) => {
                Ok(())
            }
        }
    }
}

/// A file that the kernel lacks is empty.
fn text_of(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
