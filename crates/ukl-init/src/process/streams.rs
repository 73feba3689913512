//! A process's standard streams, and the threads that carry their bytes to and from init.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use ukl_protocol::{Stream, Window};

const CHUNK_SIZE: usize = 16 << 10;

/// Ctrl-D.
const END_OF_FILE: u8 = 4;

/// Both ends of the three streams of a process that is about to start.
pub struct Streams {
    pub child: ChildEnds,
    /// For [`Kind::Terminal`], this is the terminal's master.
    pub input: File,
    pub outputs: Outputs,
}

/// What the process takes its streams to be.
#[derive(Clone, Copy)]
pub enum Kind {
    Pipes,
    /// Standard output alone is a terminal, which passes bytes unchanged.
    FlushedByLine,
    /// They are all one terminal, which the process controls.
    Terminal(Window),
}

/// The ends that the process gets.
pub struct ChildEnds {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// Whether the process leads a session on them, and not only a process group.
    pub is_controlling: bool,
}

/// The ends from which init reads what the process writes.
pub struct Outputs(Vec<(Stream, File)>);

/// The threads that read the [`Outputs`].
pub struct Pumps(Vec<JoinHandle<()>>);

/// A process's standard input. A thread of its own writes to it, so that unread input delays
/// nothing else.
pub struct Input {
    /// The way to that thread, until the input is closed.
    chunks: Option<Sender<Vec<u8>>>,
    /// The master, if it is a terminal.
    terminal: Option<File>,
    /// Whether the last byte so far has left a line unfinished.
    is_in_line: bool,
}

impl Streams {
    pub fn open(kind: Kind) -> io::Result<Self> {
        let (stdout_reader, stdout) = match kind {
            Kind::Pipes => pipe()?,
            Kind::FlushedByLine => raw_terminal()?,
            Kind::Terminal(window) => return Self::on_terminal(window),
        };
        let (stdin, input) = pipe()?;
        let (stderr_reader, stderr) = pipe()?;
        Ok(Self {
            child: ChildEnds { stdin: stdin.into(), stdout, stderr, is_controlling: false },
            input: input.into(),
            outputs: Outputs(vec![(Stream::Output, stdout_reader), (Stream::Error, stderr_reader)]),
        })
    }

    fn on_terminal(window: Window) -> io::Result<Self> {
        let (master, peer) = terminal()?;
        resize(&master, window);
        let (stdin, stdout) = (peer.try_clone()?, peer.try_clone()?);
        Ok(Self {
            child: ChildEnds { stdin, stdout, stderr: peer, is_controlling: true },
            input: master.try_clone()?,
            outputs: Outputs(vec![(Stream::Output, master)]),
        })
    }
}

impl ChildEnds {
    /// Lets `user` open them again, as /dev/stdout does, and any user that the process becomes. No
    /// other process can reach a pipe in that way, and none can read from a terminal.
    pub fn give_to(&self, user: Option<u32>) -> io::Result<()> {
        for end in [&self.stdin, &self.stdout, &self.stderr] {
            fchown(end, user, None)?;
            rustix::fs::fchmod(end, if end.is_terminal() { 0o622 } else { 0o666 }.into())?;
        }
        Ok(())
    }

    /// `command` holds them open until it is dropped, and until then the outputs cannot end.
    pub fn attach_to(self, command: &mut Command) {
        command.stdin(self.stdin).stdout(self.stdout).stderr(self.stderr);
        if !self.is_controlling {
            command.process_group(0);
            return;
        }
        let take_terminal = || {
            setsid()?;
            Ok(ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(take_terminal) };
    }
}

impl Outputs {
    /// Gives each stream's chunks to `send`, on a thread for each, until the stream ends or `send`
    /// breaks. That closes the stream, which gives its writers SIGPIPE.
    pub fn pump(
        self,
        send: impl Fn(Stream, Vec<u8>) -> ControlFlow<()> + Clone + Send + 'static,
    ) -> Pumps {
        let start = |(stream, reader)| {
            let send = send.clone();
            thread::spawn(move || pump(reader, |chunk| send(stream, chunk)))
        };
        Pumps(self.0.into_iter().map(start).collect())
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
    pub fn feed(mut pipe: File, want_more: impl Fn() + Send + 'static) -> Self {
        let terminal = pipe.is_terminal().then(|| pipe.try_clone().ok()).flatten();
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
        Self { chunks: Some(chunks), terminal, is_in_line: false }
    }

    /// Queues a chunk. It is lost if either end has closed the input.
    pub fn write(&mut self, chunk: Vec<u8>) {
        self.is_in_line = chunk.last().map_or(self.is_in_line, |byte| !b"\r\n".contains(byte));
        if let Some(chunks) = &self.chunks {
            let _ = chunks.send(chunk);
        }
    }

    /// Ends the input, after the chunks that are queued.
    pub fn close(&mut self) {
        if self.terminal.is_some() {
            // Within a line, the first only sends that line.
            self.write(vec![END_OF_FILE; 1 + usize::from(self.is_in_line)]);
        }
        self.chunks = None;
    }

    /// Gives a terminal its new size, which sends its processes SIGWINCH.
    pub fn resize(&self, window: Window) {
        self.terminal.iter().for_each(|master| resize(master, window));
    }
}

fn resize(master: &File, Window { rows, columns }: Window) {
    let _ =
        tcsetwinsize(master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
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

/// The same ends of a pseudo-terminal.
fn terminal() -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let peer = ioctl_tiocgptpeer(&master, flags)?;
    Ok((master.into(), peer))
}

/// Those of one that passes bytes unchanged.
fn raw_terminal() -> io::Result<(File, OwnedFd)> {
    let (master, peer) = terminal()?;
    let mut settings = tcgetattr(&peer)?;
    settings.make_raw();
    tcsetattr(&peer, OptionalActions::Now, &settings)?;
    Ok((master, peer))
}
