//! QMP, the protocol by which QEMU takes commands.

use std::io::{BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Qmp {
    stream: UnixStream,
    replies: Receiver<Value>,
    /// The commands so far. Each has its number, so that a late reply is not taken for another's.
    commands: u64,
}

impl Qmp {
    /// `pauses` hears of each time that the machine stops running, once a command has been given.
    pub fn new(stream: UnixStream, pauses: Sender<()>) -> Result<Self> {
        let (reply_sender, replies) = mpsc::channel();
        let reader = BufReader::new(stream.try_clone()?);
        thread::spawn(move || sort_messages(reader, &reply_sender, &pauses));
        Ok(Self { stream, replies, commands: 0 })
    }

    /// Runs a command and returns its result.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = self.request(command, arguments)?;
        self.stream.write_all(request.as_bytes())?;
        self.reply(command)
    }

    /// Gives QEMU a copy of `descriptor`, which later commands know by `name`.
    pub fn pass_descriptor(&mut self, name: &str, descriptor: BorrowedFd) -> Result<()> {
        let request = self.request("getfd", json!({ "fdname": name }))?;
        let descriptors = [descriptor];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(
            &self.stream,
            &[IoSlice::new(request.as_bytes())],
            &mut control,
            SendFlags::empty(),
        )?;
        self.reply("getfd").map(drop)
    }

    /// Runs a command of the human monitor and returns what it prints.
    pub fn human(&mut self, line: &str) -> Result<String> {
        let printed = self.execute("human-monitor-command", json!({ "command-line": line }))?;
        Ok(printed.as_str().unwrap_or_default().trim().to_owned())
    }

    /// The text of the next command. The first must be preceded by a greeting.
    fn request(&mut self, command: &str, arguments: Value) -> Result<String> {
        self.commands += 1;
        if self.commands == 1 {
            self.execute("qmp_capabilities", json!({}))?;
            self.commands += 1;
        }
        Ok(json!({ "execute": command, "arguments": arguments, "id": self.commands }).to_string())
    }

    /// The result of `command`, which is the last that was sent.
    fn reply(&self, command: &str) -> Result<Value> {
        loop {
            let mut reply = match self.replies.recv_timeout(PATIENCE) {
                Ok(reply) if reply["id"] == self.commands => reply,
                Ok(_) => continue,
                Err(RecvTimeoutError::Timeout) => bail!("QEMU's monitor does not answer"),
                Err(RecvTimeoutError::Disconnected) => bail!("QEMU has closed its monitor"),
            };
            match reply.get("error") {
                Some(error) => bail!("QEMU refused {command}: {}", error["desc"]),
                None => return Ok(reply["return"].take()),
            }
        }
    }
}

/// Replies and events come on the same stream.
fn sort_messages(stream: impl BufRead, replies: &Sender<Value>, pauses: &Sender<()>) {
    for line in stream.lines().map_while(Result::ok) {
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        // Nobody listens once the machine has been stopped.
        if message.get("id").is_some() {
            let _ = replies.send(message);
        } else if message["event"] == "STOP" {
            let _ = pauses.send(());
        }
    }
}
