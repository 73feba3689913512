//! Acts on what the host sends while the application runs.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use ukl_protocol::{Frame, Stream, ToGuest, ToHost, Tunnels};

use super::host::Host;
use super::timekeeper::Timekeeper;
use crate::agent::Agent;
use crate::process::streams::Input;
use crate::process::{children, main_process};
use crate::system::{kernel, peers};

/// Set, by stream, when the host can no longer deliver it.
static CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

pub fn is_closed(stream: Stream) -> bool {
    CLOSED[stream as usize].load(Ordering::Relaxed)
}

pub struct Listener {
    host: Host,
    agent: Arc<Agent>,
    timekeeper: Timekeeper,
    /// One for each agent connection.
    tunnels: Tunnels,
    /// Whether the processes are stopped, and wait only for the host's time.
    is_thawing: bool,
}

impl Listener {
    pub fn new(host: Host, agent: Agent, timekeeper: Timekeeper) -> Self {
        let agent = Arc::new(agent);
        Self { host, agent, timekeeper, tunnels: Tunnels::default(), is_thawing: false }
    }

    pub fn listen(mut self, input: File) {
        let host = self.host.clone();
        let mut input = Input::feed(input, move || host.tell(ToHost::WantInput));
        while let Ok(frame) = self.host.receive() {
            match frame {
                Frame::Data(_, chunk) => input.write(chunk),
                Frame::Message(message) => self.obey(message, &mut input),
                Frame::Tunnel(number, bytes) => {
                    // The first bytes of a tunnel open it.
                    if !self.tunnels.is_open(number) && !bytes.is_empty() {
                        self.connect_to_agent(number);
                    }
                    self.tunnels.deliver(number, &bytes);
                }
            }
        }
    }

    fn obey(&mut self, message: ToGuest, input: &mut Input) {
        match message {
            ToGuest::CloseInput => input.close(),
            ToGuest::CloseOutput(stream) => CLOSED[stream as usize].store(true, Ordering::Relaxed),
            ToGuest::Signal(signal) => main_process::signal(signal),
            ToGuest::Resize(window) => input.resize(window),
            ToGuest::Kill => children::kill_all(),
            ToGuest::Peers(peers) => {
                if let Err(error) = peers::record(&peers) {
                    eprintln!("ukl: {error:#}");
                }
            }
            ToGuest::Freeze => {
                if let Err(error) = self.freeze() {
                    self.host.tell(ToHost::Failed(format!("{error:#}")));
                }
            }
            ToGuest::Time { unix_nanos } => self.take_time(unix_nanos),
            ToGuest::Start { .. } | ToGuest::Thaw { .. } => {}
        }
    }

    /// The machine is saved in the middle of this, so each copy does the second half for itself.
    /// No process runs until then, or two copies could draw the same random bytes.
    fn freeze(&mut self) -> Result<()> {
        children::signal_all(libc::SIGSTOP);
        rustix::fs::sync();

        let answer = self.host.tell_and_keep_silent(ToHost::Frozen)?;
        let Frame::Message(ToGuest::Thaw { seed, is_copy }) = answer else {
            bail!("the host did not follow Freeze with Thaw");
        };
        kernel::add_entropy(&seed).and_then(|()| kernel::reseed()).context("cannot reseed")?;
        if is_copy {
            self.tunnels.close_all();
        }
        self.is_thawing = true;
        self.timekeeper.expect_answer();
        self.host.tell(ToHost::WantTime);
        Ok(())
    }

    fn take_time(&mut self, unix_nanos: u64) {
        self.timekeeper.take_answer(unix_nanos);
        if mem::take(&mut self.is_thawing) {
            children::signal_all(libc::SIGCONT);
            self.host.tell(ToHost::Thawed);
        }
    }

    /// Opens a tunnel, with a thread of the agent at its end.
    fn connect_to_agent(&self, number: u32) {
        let host = self.host.clone();
        let send = move |bytes| host.send(&Frame::Tunnel(number, bytes));
        let Ok((tunnel_end, agent_end)) = UnixStream::pair() else {
            // A kernel may have no sockets. Sending no bytes closes the host's end.
            send(Vec::new());
            return;
        };
        self.tunnels.open(number, tunnel_end, send);
        let agent = self.agent.clone();
        thread::spawn(move || agent.serve(agent_end));
    }
}
