//! A process's standard streams, and the threads that carry their bytes to and from init.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use ukl_protocol::Stream;

const CHUNK_SIZE: usize = 16 << 10;

/// Both ends of the three streams of a process that is about to start.
pub struct Streams {
    pub child: ChildEnds,
    pub input: PipeWriter,
    pub outputs: Outputs,
}

/// What the process takes its standard output to be.
#[derive(Clone, Copy)]
pub enum OutputKind {
    Pipe,
    Terminal,
}

/// The ends that the process gets.
pub struct ChildEnds {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// The ends from which init reads what the process writes.
pub struct Outputs {
    stdout: File,
    stderr: File,
}

/// The threads that read the [`Outputs`].
pub struct Pumps([JoinHandle<()>; 2]);

/// A process's standard input. A thread of its own writes to it, so that unread input delays
/// nothing else.
pub struct Input {
    /// The way to that thread, until the input is closed.
    chunks: Option<Sender<Vec<u8>>>,
}

impl Streams {
    pub fn open(output_kind: OutputKind) -> io::Result<Self> {
        let (stdin, input) = io::pipe()?;
        let (stdout_reader, stdout) = match output_kind {
            OutputKind::Pipe => pipe()?,
            OutputKind::Terminal => terminal()?,
        };
        let (stderr_reader, stderr) = pipe()?;
        Ok(Self {
            child: ChildEnds { stdin: stdin.into(), stdout, stderr },
            input,
            outputs: Outputs { stdout: stdout_reader, stderr: stderr_reader },
        })
    }
}

impl ChildEnds {
    /// Lets `user` open them again, as /dev/stdout does. Only the process itself can reach a pipe
    /// in that way, so those are open to whichever user it becomes.
    pub fn give_to(&self, user: Option<u32>) -> io::Result<()> {
        for end in [&self.stdin, &self.stdout, &self.stderr] {
            if end.is_terminal() {
                fchown(end, user, None)?;
            } else {
                rustix::fs::fchmod(end, 0o666.into())?;
            }
        }
        Ok(())
    }

    /// `command` holds them open until it is dropped, and until then the outputs cannot end.
    pub fn attach_to(self, command: &mut Command) {
        command.stdin(self.stdin).stdout(self.stdout).stderr(self.stderr);
    }
}

impl Outputs {
    /// Gives each stream's chunks to `send`, on a thread for each, until the stream ends or `send`
    /// breaks. That closes the stream, which gives its writers SIGPIPE.
    pub fn pump(
        self,
        send: impl Fn(Stream, Vec<u8>) -> ControlFlow<()> + Clone + Send + 'static,
    ) -> Pumps {
        let start = |stream, reader| {
            let send = send.clone();
            thread::spawn(move || pump(reader, |chunk| send(stream, chunk)))
        };
        Pumps([start(Stream::Output, self.stdout), start(Stream::Error, self.stderr)])
    }
}

impl Pumps {
    /// Waits until both streams have ended.
    pub fn join(self) {
        for thread in self.0 {
            let _ = thread.join();
        }
    }
}

impl Input {
    /// Calls `want_more` at once, and again each time that the pipe has taken a chunk.
    pub fn feed(mut pipe: PipeWriter, want_more: impl Fn() + Send + 'static) -> Self {
        let (chunks, queue) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || {
            want_more();
            for chunk in queue {
                if pipe.write_all(&chunk).is_err() {
                    return;
                }
                want_more();
            }
        });
        Self { chunks: Some(chunks) }
    }

    /// Queues a chunk. It is lost if either end has closed the input.
    pub fn write(&self, chunk: Vec<u8>) {
        if let Some(chunks) = &self.chunks {
            let _ = chunks.send(chunk);
        }
    }

    /// Ends the input, after the chunks that are queued.
    pub fn close(&mut self) {
        self.chunks = None;
    }
}

fn pump(mut reader: File, send: impl Fn(Vec<u8>) -> ControlFlow<()>) {
    let mut buffer = vec![0; CHUNK_SIZE];
    loop {
        let count = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(count) => count,
        };
        if send(buffer[..count].to_vec()).is_break() {
            return;
        }
    }
}

/// A pipe's reading and writing ends.
fn pipe() -> io::Result<(File, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), writer.into()))
}

/// The same ends of a pseudo-terminal that passes bytes unchanged.
fn terminal() -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let peer = ioctl_tiocgptpeer(&master, flags)?;
    let mut settings = tcgetattr(&peer)?;
    settings.make_raw();
    tcsetattr(&peer, OptionalActions::Now, &settings)?;
    Ok((master.into(), peer))
}
