//! One boot of a guest: the conversation with its init, from the start of the machine to its end.

mod console;
mod ending;
mod handle;
mod input;
mod notice;
mod output;
mod port;
mod snapshot;

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{io, panic};

use anyhow::{Context, Result, bail};
use signal_hook::consts::SIGTERM;
use ukl_bundle::snapshot::Hardware;
use ukl_bundle::volume::Volume;
use ukl_host::interrupt;
use ukl_host::log::BoundedLog;
use ukl_manifest::{Signal, Size};
use ukl_protocol::{Crash, Exit, Peers, ToGuest, ToHost};
use ukl_vm::Machine;

use self::console::Recorder;
pub use self::console::is_complaint;
pub use self::handle::Handle;
use self::input::Input;
use self::notice::Notice;
use self::port::Port;
use crate::ports::Ports;
use crate::{Event, Failure, Outcome, Streams, terminal};

/// A guest that has not reached init by now never will.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// How often a session looks at the time, and for Ctrl-C.
const POLL: Duration = Duration::from_millis(250);

/// What a session needs besides its machine.
pub struct Settings {
    pub ports: Ports,
    pub timeout: Option<Duration>,
    /// For the message if it runs out.
    pub memory: Size,
    pub kernel_log: PathBuf,
    /// What a snapshot would record, or why there can be none.
    pub hardware: Result<Hardware, &'static str>,
    pub volumes: Arc<[Volume]>,
    /// Whether the outcome should have the count of VM exits.
    pub counts_exits: bool,
    /// Whether init is of a release that has [`ToGuest::Kill`].
    pub knows_kill: bool,
    /// What the application gets in place of SIGTERM.
    pub stop_signal: Option<Signal>,
    /// Whether the application's terminal follows the size of the user's.
    pub has_tty: bool,
}

/// What a session does when this process gets Ctrl-C or SIGTERM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnInterrupt {
    /// Nothing: the caller passes signals on, or leaves them to another program.
    #[default]
    Continue,
    /// It stops the machine, and fails.
    Abandon,
}

/// How far the guest has come.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// The kernel is booting, or init is setting up the network and the volumes.
    Booting,
    /// The machine is loading a snapshot, or its processes have yet to go on.
    Resuming,
    /// Init has been told to start the application. From here on it takes signals.
    Starting,
    /// A signal was passed on before the application had started.
    StoppingEarly,
    /// The application is running.
    Running,
    /// A signal was passed on to the running application.
    Stopping,
}

impl State {
    fn has_application(self) -> bool {
        matches!(self, Self::Running | Self::Stopping)
    }
}

/// A running guest. It is killed if this is dropped, or if the thread that started it ends.
pub struct Session {
    settings: Settings,
    state: State,
    began: Instant,
    /// None while a debugger holds the machine.
    boot_limit: Option<Duration>,
    handle: Handle,
    inputs: Receiver<Input>,
    /// Inputs that came while a snapshot was being taken.
    put_off: VecDeque<Input>,
    port: Port,
    /// Whether the kernel is keeping its log to itself.
    is_quiet: bool,
    log: Recorder,
    /// The thread that copies the serial console to the log.
    console: Option<JoinHandle<()>>,
    notices: Sender<Notice>,
    /// The caller's end of those, until it waits.
    untold: Option<Receiver<Notice>>,
    /// Connections to the guest agent that wait for the application to start.
    waiting_connections: Vec<UnixStream>,
    /// News of the private network that waits for init to be ready.
    waiting_peers: Option<Peers>,
    /// Whether init can still be reached.
    is_alive: bool,
    /// These come from init just before its last message.
    is_synced: bool,
    crash: Option<Crash>,
    ran: Duration,
}

impl Session {
    /// Starts `machine`, with the application on `streams`.
    pub fn start(machine: &Machine, settings: Settings, streams: Streams) -> Result<Self> {
        let (input_sender, inputs) = mpsc::channel();
        let (notices, untold) = mpsc::channel();
        let file = BoundedLog::open(&settings.kernel_log)?;
        let log = Recorder::new(file, notices.clone(), input_sender.clone());
        let stuck_sender = input_sender.clone();
        let started = ukl_vm::start(machine, move |why| {
            let _ = stuck_sender.send(Input::Stuck(why));
        })?;

        Ok(Self {
            settings,
            state: State::Booting,
            began: Instant::now(),
            boot_limit: machine.execution.debugger.is_none().then_some(BOOT_LIMIT),
            port: Port::open(started.port, streams, input_sender.clone())?,
            handle: Handle { inputs: input_sender, monitor: started.monitor },
            inputs,
            put_off: VecDeque::new(),
            is_quiet: machine.quiet,
            log: log.clone(),
            console: Some(thread::spawn(move || log.copy(started.console))),
            notices,
            untold: Some(untold),
            waiting_connections: Vec::new(),
            waiting_peers: None,
            is_alive: true,
            is_synced: false,
            crash: None,
            ran: Duration::ZERO,
        })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Adds to what the caller will be told.
    pub fn warn(&self, warning: String) {
        self.notify(Notice::Warning(warning));
    }

    /// Serves the guest until it ends. Only the guest's own report counts as an outcome.
    pub fn wait(
        mut self,
        on_interrupt: OnInterrupt,
        tell: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let notices = self.untold.take();
        let kernel_log = self.settings.kernel_log.clone();
        // `tell` may block on a stream that nobody reads, and the guest's end must not wait for it.
        thread::scope(|scope| {
            let server = scope.spawn(move || {
                let served = self.serve(on_interrupt);
                self.end(served)
            });
            for notice in notices.iter().flatten() {
                notice.tell(&kernel_log, tell);
            }
            server.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }

    /// Returns at init's last message, or at the first reason to end the guest.
    fn serve(&mut self, on_interrupt: OnInterrupt) -> Result<Exit> {
        loop {
            let time_left = self.check_deadlines()?;
            if on_interrupt == OnInterrupt::Abandon {
                interrupt::check()?;
            }
            let Some(input) = self.receive(time_left.min(POLL)) else { continue };

            match input {
                Input::Message(ToHost::WantTime) => {
                    self.port.tell(ToGuest::Time { unix_nanos: unix_nanos()? });
                }
                Input::Message(ToHost::Ready) => self.start_application()?,
                Input::Message(ToHost::Started) => self.note_start(),
                Input::Message(ToHost::Thawed) if self.state == State::Resuming => {
                    self.open_ports()?;
                    self.note_start();
                }
                Input::Message(ToHost::Log(_) | ToHost::Synced) => {}
                Input::Message(ToHost::Frozen | ToHost::Thawed) => {}
                Input::Message(ToHost::Healthy) => self.notify(Notice::Health(None)),
                Input::Message(ToHost::Unhealthy(why)) => self.notify(Notice::Health(Some(why))),
                Input::Message(ToHost::Note(text)) => self.notify(Notice::Note(text)),
                Input::Message(ToHost::WantInput) => self.port.send_input(),
                Input::Message(ToHost::Crashed(crash)) => self.crash = Some(crash),
                Input::Message(ToHost::Ran(nanos)) => self.ran = Duration::from_nanos(nanos),
                Input::Message(ToHost::Exited(exit)) => return Ok(exit),
                Input::Message(ToHost::Failed(why)) => bail!("the guest's init failed: {why}"),
                Input::Stop(signal) => self.ask_to_stop(signal)?,
                Input::Signal(signal) if self.state.has_application() => {
                    self.port.tell(ToGuest::Signal(signal));
                }
                Input::Resize if self.settings.has_tty && self.state != State::Booting => {
                    self.port.tell(ToGuest::Resize(terminal::window()));
                }
                Input::Signal(_) | Input::Resize => {}
                Input::Kill(reason) => return Err(reason.into()),
                Input::Halted => bail!("the machine has halted"),
                Input::Save(order) => {
                    if self.save(order)? {
                        return Ok(Exit::Code(0));
                    }
                }
                Input::Peers(peers) if self.state == State::Booting => {
                    self.waiting_peers = Some(peers);
                }
                Input::Peers(peers) => self.port.tell(ToGuest::Peers(peers)),
                Input::Attach(socket) if self.state.has_application() => {
                    self.port.open_tunnel(socket)
                }
                Input::Attach(socket) => self.waiting_connections.push(socket),
                Input::OutputFailed(error) => return Err(error).context(ending::OUTPUT_FAILED),
                Input::Stuck(why) => return Err(why),
                Input::PortClosed(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(error).context("the guest's report is garbled");
                }
                Input::PortClosed(_) => {
                    let status = self.handle.monitor.wait()?;
                    let monitor = self.handle.monitor.name();
                    bail!(
                        "the machine stopped without a report from the guest ({monitor}'s {status})"
                    );
                }
            }
        }
    }

    /// The next input. What it says of the guest's state is noted here, whoever has waited for it.
    fn receive(&mut self, limit: Duration) -> Option<Input> {
        let input = self.put_off.pop_front().or_else(|| self.inputs.recv_timeout(limit).ok())?;
        match &input {
            Input::Message(ToHost::Log(text)) => {
                self.is_quiet = false;
                self.log.copy(text.as_bytes());
            }
            Input::Message(ToHost::Synced) => self.is_synced = true,
            Input::Message(ToHost::Exited(_)) => (self.is_synced, self.is_alive) = (true, false),
            Input::Message(ToHost::Failed(_))
            | Input::PortClosed(_)
            | Input::Stuck(_)
            | Input::Halted => self.is_alive = false,
            _ => {}
        }
        Some(input)
    }

    /// Nobody listens to a session that is dropped without being waited for.
    fn notify(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }

    /// Fails if a deadline has passed. Otherwise returns the time until the next.
    fn check_deadlines(&self) -> Result<Duration> {
        let elapsed = self.began.elapsed();
        let timeout = self.settings.timeout.unwrap_or(Duration::MAX);
        if elapsed >= timeout {
            return Err(Failure::Timeout(timeout).into());
        }
        let boot_limit = match (self.state, self.boot_limit) {
            (State::Booting | State::Resuming, Some(limit)) => limit,
            _ => Duration::MAX,
        };
        if elapsed >= boot_limit {
            bail!("the guest did not boot within {boot_limit:?}");
        }
        Ok(timeout.min(boot_limit) - elapsed)
    }

    /// The guest's network must be up.
    fn open_ports(&mut self) -> Result<()> {
        if let Some(warning) = self.settings.ports.open(&*self.handle.monitor)? {
            self.notify(Notice::Warning(warning));
        }
        Ok(())
    }

    fn start_application(&mut self) -> Result<()> {
        self.state = State::Starting;
        self.open_ports()?;
        self.port.tell(ToGuest::Start { unix_nanos: unix_nanos()? });
        if let Some(peers) = self.waiting_peers.take() {
            self.port.tell(ToGuest::Peers(peers));
        }
        Ok(())
    }

    fn note_start(&mut self) {
        self.state = match self.state {
            State::StoppingEarly => State::Stopping,
            _ => State::Running,
        };
        self.notify(Notice::Started(self.settings.ports.mappings()));
        for socket in self.waiting_connections.drain(..) {
            self.port.open_tunnel(socket);
        }
    }

    /// Only a first signal is passed on, and only once init can take it. Any other ends the run.
    fn ask_to_stop(&mut self, signal: i32) -> Result<()> {
        self.state = match self.state {
            State::Starting => State::StoppingEarly,
            State::Running => State::Stopping,
            State::Booting | State::Resuming | State::StoppingEarly | State::Stopping => {
                return Err(Failure::Forced(signal as u8).into());
            }
        };
        self.port.output.allow(output::WHILE_STOPPING);
        let chosen = self.settings.stop_signal.filter(|_| signal == SIGTERM);
        self.port.tell(ToGuest::Signal(chosen.map_or(signal, |chosen| chosen.0)));
        self.notify(Notice::Stopping);
        Ok(())
    }
}

impl Drop for Session {
    /// Handles share the monitor, and may outlive the session.
    fn drop(&mut self) {
        self.handle.monitor.stop();
    }
}

fn unix_nanos() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64)
}
