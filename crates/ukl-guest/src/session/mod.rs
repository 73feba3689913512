//! One boot of a guest: the conversation with its init, from the start of the machine to its end.

mod console;
mod handle;
mod input;
mod port;
mod snapshot;

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Error, Result, anyhow, bail};
use signal_hook::consts::SIGKILL;
use ukl_bundle::snapshot::Hardware;
use ukl_bundle::volume::Volume;
use ukl_host::interrupt;
use ukl_host::log::BoundedLog;
use ukl_manifest::Size;
use ukl_protocol::{Crash, Exit, Peers, ToGuest, ToHost};
use ukl_vm::Machine;

pub use self::console::is_complaint;
use self::console::{Findings, Recorder};
pub use self::handle::Handle;
use self::input::Input;
use self::port::Port;
use crate::outcome::KvmFailure;
use crate::ports::Ports;
use crate::{Event, Failure, Outcome, Streams};

/// A guest that has not reached init by now never will.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// How often a session looks at the time, and for Ctrl-C.
const POLL: Duration = Duration::from_millis(250);

/// After a timeout or a kill, the time that init gets to kill the application and sync the disks.
const SYNC_LIMIT: Duration = Duration::from_secs(3);

/// The time that a kernel gets to print its log as it panics.
const PANIC_LIMIT: Duration = Duration::from_secs(2);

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
    /// The kernel's complaints that the caller has yet to be told of.
    complaints: Receiver<String>,
    /// Connections to the guest agent that wait for the application to start.
    waiting_connections: Vec<UnixStream>,
    /// News of the private network that waits for init to be ready.
    waiting_peers: Option<Peers>,
    /// These two come from init just before its last message.
    crash: Option<Crash>,
    ran: Duration,
}

impl Session {
    /// Starts `machine`, with the application on `streams`.
    pub fn start(machine: &Machine, settings: Settings, streams: Streams) -> Result<Self> {
        let (input_sender, inputs) = mpsc::channel();
        let (complaint_sender, complaints) = mpsc::channel();
        let log = Recorder::new(BoundedLog::open(&settings.kernel_log)?, complaint_sender);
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
            complaints,
            waiting_connections: Vec::new(),
            waiting_peers: None,
            crash: None,
            ran: Duration::ZERO,
        })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves the guest until it ends. Only the guest's own report counts as an outcome.
    pub fn wait(
        mut self,
        on_interrupt: OnInterrupt,
        tell: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let served = self.serve(on_interrupt, tell);
        let exits = self.settings.counts_exits.then(|| self.handle.monitor.exits());
        if self.is_quiet {
            self.extract_log();
        }
        let monitor_messages = self.handle.monitor.stop();
        self.port.close_tunnels();
        if let Some(reader) = self.console.take() {
            let _ = reader.join();
        }
        let findings = self.log.findings();
        self.pass_complaints(tell);

        let kernel_log = self.settings.kernel_log.clone();
        match served {
            Ok(exit) => Ok(Outcome {
                exit,
                crash: self.crash.take(),
                ran: self.ran,
                exits: exits.transpose()?,
                out_of_memory: findings.out_of_memory,
                complaints: findings.complaints,
                kernel_log,
            }),
            Err(error) => {
                let context =
                    format!("the run failed; the kernel's log is {}", kernel_log.display());
                Err(self.explain(error, findings, &monitor_messages).context(context))
            }
        }
    }

    fn serve(&mut self, on_interrupt: OnInterrupt, tell: &mut dyn FnMut(Event)) -> Result<Exit> {
        loop {
            let time_left = self.check_deadlines()?;
            let receive = || self.inputs.recv_timeout(time_left.min(POLL)).ok();
            let input = self.put_off.pop_front().or_else(receive);
            self.pass_complaints(tell);
            if on_interrupt == OnInterrupt::Abandon {
                interrupt::check()?;
            }
            let Some(input) = input else { continue };

            match input {
                Input::Message(ToHost::Log(text)) => {
                    self.is_quiet = false;
                    self.log.copy(text.as_bytes());
                }
                Input::Message(ToHost::WantTime) => {
                    self.port.tell(ToGuest::Time { unix_nanos: unix_nanos()? });
                }
                Input::Message(ToHost::Ready) => self.start_application(tell)?,
                Input::Message(ToHost::Started) => self.note_start(tell),
                Input::Message(ToHost::Thawed) if self.state == State::Resuming => {
                    self.open_ports(tell)?;
                    self.note_start(tell);
                }
                Input::Message(ToHost::Frozen | ToHost::Thawed) => {}
                Input::Message(ToHost::WantInput) => self.port.send_input(),
                Input::Message(ToHost::Crashed(crash)) => self.crash = Some(crash),
                Input::Message(ToHost::Ran(nanos)) => self.ran = Duration::from_nanos(nanos),
                Input::Message(ToHost::Exited(exit)) => return Ok(exit),
                Input::Message(ToHost::Failed(why)) => bail!("the guest's init failed: {why}"),
                Input::Signal(signal) => self.pass_signal(signal, tell)?,
                Input::Kill => return Err(self.kill(Failure::Killed)),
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
                Input::OutputFailed(error) => {
                    return Err(error).context("cannot write the application's output");
                }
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

    /// A server may never end, and a run may end with no outcome, so these do not wait for one.
    fn pass_complaints(&self, tell: &mut dyn FnMut(Event)) {
        let log = self.settings.kernel_log.display();
        for complaint in self.complaints.try_iter() {
            let text = format!("the guest's kernel reported: {complaint}\nIts log is {log}");
            tell(Event::Warning(&text));
        }
    }

    /// Fails if a deadline has passed. Otherwise returns the time until the next.
    fn check_deadlines(&self) -> Result<Duration> {
        let elapsed = self.began.elapsed();
        let timeout = self.settings.timeout.unwrap_or(Duration::MAX);
        if elapsed >= timeout {
            return Err(self.kill(Failure::Timeout(timeout)));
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
    fn open_ports(&mut self, tell: &mut dyn FnMut(Event)) -> Result<()> {
        if let Some(warning) = self.settings.ports.open(&*self.handle.monitor)? {
            tell(Event::Warning(&warning));
        }
        Ok(())
    }

    fn start_application(&mut self, tell: &mut dyn FnMut(Event)) -> Result<()> {
        self.state = State::Starting;
        self.open_ports(tell)?;
        self.port.tell(ToGuest::Start { unix_nanos: unix_nanos()? });
        if let Some(peers) = self.waiting_peers.take() {
            self.port.tell(ToGuest::Peers(peers));
        }
        Ok(())
    }

    fn note_start(&mut self, tell: &mut dyn FnMut(Event)) {
        self.state = match self.state {
            State::StoppingEarly => State::Stopping,
            _ => State::Running,
        };
        tell(Event::Started(&self.settings.ports.mappings()));
        for socket in self.waiting_connections.drain(..) {
            self.port.open_tunnel(socket);
        }
    }

    /// Only a first signal is passed on, and only once init can take it. Any other ends the run.
    fn pass_signal(&mut self, signal: i32, tell: &mut dyn FnMut(Event)) -> Result<()> {
        self.state = match self.state {
            State::Starting => State::StoppingEarly,
            State::Running => State::Stopping,
            State::Booting | State::Resuming | State::StoppingEarly | State::Stopping => {
                return Err(Failure::Forced(signal as u8).into());
            }
        };
        self.port.tell(ToGuest::Signal(signal));
        tell(Event::Stopping);
        Ok(())
    }

    /// Gives a guest that is still alive the chance to sync its volumes. Returns `why`.
    fn kill(&self, why: Failure) -> Error {
        if self.state.has_application() {
            self.port.tell(ToGuest::Signal(SIGKILL));
            self.await_end(SYNC_LIMIT);
        }
        why.into()
    }

    /// Makes a kernel that is still booting quietly panic, so that it prints its log and shows where
    /// it was.
    fn extract_log(&self) {
        self.log.expect_nmi();
        if self.handle.monitor.send_nmi().is_ok() {
            self.await_end(PANIC_LIMIT);
        }
    }

    fn await_end(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        while let Ok(input) = self.inputs.recv_timeout(time_left()) {
            match input {
                Input::Message(ToHost::Log(text)) => return self.log.copy(text.as_bytes()),
                Input::Message(ToHost::Exited(_)) | Input::PortClosed(_) => return,
                _ => {}
            }
        }
    }

    /// The true cause of `error`, by what the kernel and the monitor have said.
    fn explain(&self, error: Error, findings: Findings, monitor_messages: &[String]) -> Error {
        if error.is::<Failure>() && findings.panic.is_none() {
            return error;
        }
        // A process that the OOM killer took earlier does not explain an oops.
        if findings.out_of_memory && findings.complaints.is_empty() {
            let memory = self.settings.memory;
            return anyhow!("the guest ran out of memory with {memory}; raise --memory");
        }
        if let Some(reason) = findings.panic {
            let mut lines = vec![format!("the guest's kernel panicked: {reason}")];
            lines.extend(findings.complaints);
            return anyhow!(lines.join("\n  "));
        }
        if monitor_messages.is_empty() {
            return error;
        }
        let monitor = self.handle.monitor.name();
        let error = error.context(format!("{monitor} failed: {}", monitor_messages.join("\n  ")));
        let is_of_kvm = |line: &&String| line.to_lowercase().contains("kvm");
        match monitor_messages.iter().filter(|line| !line.contains("warning:")).find(is_of_kvm) {
            Some(line) if self.state == State::Booting => {
                error.context(KvmFailure { reason: line.clone() })
            }
            _ => error,
        }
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
