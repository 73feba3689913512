//! Requests to the guest agent, which is init, while the application runs.

use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, bail};
use signal_hook::consts::SIGWINCH;
use signal_hook::iterator::Signals;
use ukl_image::{Data, FileCopy};
use ukl_protocol::{Bytes, Exit, Frame, Reply, Request, Stream};

use crate::sender::Sender;
use crate::{Counters, Streams, Usage, terminal};

const FILE_CHUNK: u64 = 64 << 10;

/// One connection to the guest agent.
pub struct Agent {
    requests: Sender<Request>,
    replies: BufReader<UnixStream>,
}

impl Agent {
    /// Talks through `socket`, whose other end a session tunnels to init.
    pub(crate) fn new(socket: UnixStream) -> Result<Self> {
        Ok(Self { requests: Sender::new(socket.try_clone()?), replies: BufReader::new(socket) })
    }

    /// Returns once the guest's TCP `port` accepts connections.
    pub fn await_port(&mut self, port: u16) -> Result<()> {
        self.requests.tell(Request::AwaitPort(port));
        self.receive().with_context(|| format!("nothing listens on the guest's port {port}"))?;
        Ok(())
    }

    /// Begins sampling every CPU `hertz` times a second.
    pub fn start_sampling(&mut self, hertz: u32) -> Result<()> {
        self.requests.tell(Request::Sample(hertz));
        self.receive()?;
        Ok(())
    }

    /// The kernel's counters, as they are now.
    pub fn counters(&mut self) -> Result<Counters> {
        self.requests.tell(Request::Counters);
        match self.receive()? {
            Frame::Message(Reply::Counters(text)) => Ok(Counters::parse(&text)),
            other => bail!("the guest's reply makes no sense: {other:?}"),
        }
    }

    /// What the guest has used since it booted.
    pub(crate) fn usage(&mut self) -> Result<Usage> {
        self.requests.tell(Request::Usage);
        match self.receive()? {
            Frame::Message(Reply::Usage { cpu, memory, network }) => {
                Ok(Usage::parse(&cpu, &memory, &network))
            }
            other => bail!("the guest's reply makes no sense: {other:?}"),
        }
    }

    /// The next of perf's records, or of the maps that they need. It is `None` once the guest has ended.
    pub(crate) fn sampled(&mut self) -> Option<Frame<Reply>> {
        self.receive().ok()
    }

    /// Whether [`Agent::exec`] would find `program`.
    pub(crate) fn has_program(&mut self, program: &[u8]) -> Result<bool> {
        self.requests.tell(Request::Find(program.to_vec()));
        Ok(self.receive()? == Frame::Message(Reply::Ready))
    }

    /// Copies a file into the guest, unless it has one at that path. A failure there shows in the
    /// next request.
    pub(crate) fn put(&self, file: &FileCopy) -> Result<()> {
        let data = Data::on_host(file.host.clone(), file.host.metadata()?.len());
        self.tell(Request::Put(file.guest.as_os_str().as_bytes().to_vec()));
        self.send_file(&data)
    }

    /// Sends a file's content, and the empty frame that ends it.
    pub(crate) fn send_file(&self, data: &Data) -> Result<()> {
        let mut content = data.open()?;
        loop {
            let mut chunk = Vec::new();
            let length = (&mut content).take(FILE_CHUNK).read_to_end(&mut chunk)?;
            self.requests.send(&Frame::Data(Stream::Input, chunk));
            if length == 0 {
                return Ok(());
            }
        }
    }

    pub(crate) fn tell(&self, request: Request) {
        self.requests.tell(request);
    }

    /// Runs an ordinary process in the guest, on `streams`. With `tty`, it has a terminal as large as
    /// the user's.
    pub(crate) fn exec(mut self, command: Vec<Bytes>, tty: bool, streams: Streams) -> Result<Exit> {
        if tty {
            let mut changes = Signals::new([SIGWINCH])?;
            self.tell(Request::ExecOnTerminal(command, terminal::window()));
            let requests = self.requests.clone();
            thread::spawn(move || {
                changes.forever().for_each(|_| requests.tell(Request::Resize(terminal::window())))
            });
        } else {
            self.tell(Request::Exec(command));
        }
        let (source, mut sinks) = streams.split();
        let (ask_for_input, input_requests) = mpsc::channel();
        let requests = self.requests.clone();
        thread::spawn(move || {
            source.feed(&input_requests, |chunk| requests.send(&Frame::Data(Stream::Input, chunk)));
            requests.tell(Request::CloseInput);
        });

        loop {
            match self.receive()? {
                Frame::Data(stream, bytes) => {
                    sinks.write(stream, &bytes).context("cannot write the command's output")?;
                    self.requests.tell(Request::WantOutput);
                }
                Frame::Message(Reply::WantInput) => {
                    // Nobody listens once the input has ended.
                    let _ = ask_for_input.send(());
                }
                Frame::Message(Reply::Exited(exit)) => return Ok(exit),
                other => bail!("the guest's reply makes no sense: {other:?}"),
            }
        }
    }

    pub(crate) fn receive(&mut self) -> Result<Frame<Reply>> {
        match Frame::read_from(&mut self.replies) {
            Ok(Frame::Message(Reply::Failed(why))) => bail!(why),
            Ok(frame) => Ok(frame),
            Err(_) => bail!("the guest has ended"),
        }
    }
}
