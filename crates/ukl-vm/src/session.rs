//! A running guest, and how it ends.

use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, mem};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal};
use ukl_host::log::BoundedLog;
use ukl_host::process::Group;
use ukl_host::{files, interrupt};
use ukl_manifest::{Publish, Size};
use ukl_protocol::{Crash, Exit, Frame, Stream, ToGuest, ToHost, Tunnels};

use crate::console::{self, Findings};
use crate::monitor::Monitor;
use crate::streams::{self, Sender};
use crate::{Handle, Media, Ports, Spec, Streams, initramfs, ports, qemu};

/// A guest that has not reached init by now never will.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// How often an interruptible wait looks for Ctrl-C.
const POLL: Duration = Duration::from_millis(250);

/// After a timeout or a kill, the time that init gets to kill the application and sync the disks.
const SYNC_LIMIT: Duration = Duration::from_secs(3);

/// What the kernel needs beyond its image, to boot and start a small program.
const WORKING_MEMORY: u64 = 14 << 20;
const SMALL_WORKING_MEMORY: u64 = 2 << 20;

/// Something that happened while the guest ran.
#[derive(Debug)]
pub enum Event {
    /// The application is running, and the ports are open.
    Started,
    /// A first signal was passed on to the application.
    Stopping,
    /// Something is wrong, but the guest goes on.
    Warning(String),
}

/// How the application ended, by the guest's own report.
#[derive(Debug)]
pub struct Outcome {
    /// Its status.
    pub exit: Exit,
    /// Its state, if it crashed.
    pub crash: Option<Crash>,
    /// How long it ran, by the guest's clock.
    pub ran: Duration,
    /// Whether the kernel ran out of memory.
    pub out_of_memory: bool,
    /// The kernel's warnings and bug reports.
    pub complaints: Vec<String>,
}

/// A guest that was stopped from outside. Other errors have no type of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Its time ran out.
    Timeout(Duration),
    /// This signal came before the application had started, or after another.
    Forced(u8),
    /// [`Handle::kill`] was called.
    Killed,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout(limit) => write!(f, "the guest timed out after {limit:?}"),
            Self::Forced(signal) => write!(f, "the guest was stopped by force, on signal {signal}"),
            Self::Killed => write!(f, "the guest was killed"),
        }
    }
}

impl std::error::Error for Failure {}

pub(crate) enum Input {
    Guest(io::Result<ToHost>),
    PortClosed(io::Error),
    Qemu(String),
    Signal(i32),
    Kill,
    Attach(UnixStream),
}

/// A running guest. It is killed if this is dropped, or if the thread that started it ends.
pub struct Vm {
    qemu: Group,
    handle: Handle,
    inputs: Receiver<Input>,
    guest: Sender,
    tunnels: Tunnels,
    want_input: mpsc::Sender<()>,
    console: JoinHandle<Findings>,
    qemu_messages: JoinHandle<Vec<String>>,
    ports: Ports,
    interruptible: bool,
    started: Instant,
    timeout: Option<Duration>,
    boot_limit: Option<Duration>,
    memory: Size,
    log: PathBuf,
}

impl Vm {
    /// Boots `media`, with the files that `spec` adds.
    pub fn start(media: &Media, mut spec: Spec, streams: Streams) -> Result<Self> {
        spec.boot.volumes =
            spec.volumes.iter().map(|it| it.target().as_os_str().as_bytes().to_vec()).collect();
        spec.boot.interfaces.insert(0, ukl_protocol::user_network::interface());
        spec.boot.names = ukl_protocol::user_network::names();
        spec.boot.seed = vec![0; 64];
        rustix::rand::getrandom(&mut spec.boot.seed[..], rustix::rand::GetRandomFlags::empty())?;
        let initramfs = initramfs::pack(media, &spec.files, &spec.boot)?;
        check_memory(media, spec.memory, initramfs.metadata()?.len())?;

        let log = BoundedLog::open(&spec.log)?;
        let qemu = qemu::start(&spec, &media.kernel, &initramfs)?;
        let guest = Sender::new(qemu.port.try_clone()?);
        let (sender, inputs) = mpsc::channel();
        let (want_input, requests) = mpsc::channel();

        let tunnels = Tunnels::default();
        let (to_guest, to_us, ends) = (guest.clone(), sender.clone(), tunnels.clone());
        thread::spawn(move || {
            let deliver = |message| drop(to_us.send(Input::Guest(message)));
            let sinks = [streams.output, streams.error];
            let end = streams::drain(qemu.port, sinks, &to_guest, &ends, deliver);
            ends.close_all();
            to_us.send(Input::PortClosed(end))
        });
        let to_guest = guest.clone();
        thread::spawn(move || {
            streams::feed(streams.input, &requests, |it| {
                to_guest.send(&Frame::Data(Stream::Input, it))
            });
            to_guest.tell(ToGuest::CloseInput);
        });
        let to_us = sender.clone();
        let qemu_messages = thread::spawn(move || {
            let lines = BufReader::new(qemu.messages).lines().map_while(Result::ok);
            lines.inspect(|line| drop(to_us.send(Input::Qemu(line.clone())))).collect()
        });

        Ok(Self {
            qemu: qemu.process,
            handle: Handle::new(sender, Monitor::new(qemu.monitor)?),
            inputs,
            guest,
            tunnels,
            want_input,
            console: thread::spawn(move || console::record(qemu.console, log)),
            qemu_messages,
            ports: spec.ports,
            interruptible: false,
            started: Instant::now(),
            timeout: spec.timeout,
            boot_limit: spec.debugger.is_none().then_some(BOOT_LIMIT),
            memory: spec.memory,
            log: spec.log,
        })
    }

    /// The guest's published ports.
    pub fn ports(&self) -> Vec<Publish> {
        self.ports.mappings()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Makes [`Vm::wait`] stop the guest when [`interrupt::check`] fails, for a caller that does
    /// not pass signals on.
    pub fn interruptible(self) -> Self {
        Self { interruptible: true, ..self }
    }

    /// Serves the guest until it ends. Only the guest's own report counts as an outcome.
    pub fn wait(mut self, mut report: impl FnMut(Event)) -> Result<Outcome> {
        let served = self.serve(&mut report);
        drop(self.qemu);
        self.tunnels.close_all();
        let Findings { panic, complaints, out_of_memory } = self.console.join().unwrap_or_default();
        let messages = self.qemu_messages.join().unwrap_or_default();

        let error = match served {
            Ok(outcome) => return Ok(Outcome { out_of_memory, complaints, ..outcome }),
            Err(error) if error.is::<Failure>() && panic.is_none() => error,
            // A process that the OOM killer took earlier does not explain an oops.
            Err(_) if out_of_memory && complaints.is_empty() => {
                anyhow!("the guest ran out of memory with {}; raise --memory", self.memory)
            }
            Err(error) => match panic {
                Some(reason) => anyhow!(
                    [format!("the guest's kernel panicked: {reason}")]
                        .into_iter()
                        .chain(complaints)
                        .collect::<Vec<_>>()
                        .join("\n  ")
                ),
                None if messages.is_empty() => error,
                None => error.context(format!("QEMU failed: {}", messages.join("\n  "))),
            },
        };
        Err(error.context(format!("the run failed; the kernel's log is {}", self.log.display())))
    }

    fn serve(&mut self, report: &mut impl FnMut(Event)) -> Result<Outcome> {
        let (mut ready, mut running, mut signalled, mut crash) = (false, false, false, None);
        let (mut ran, mut errands, mut tunnel_numbers) = (Duration::ZERO, Vec::new(), 0..);
        loop {
            let limit = self.timeout.into_iter().chain(self.boot_limit.filter(|_| !ready)).min();
            let left =
                limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.started.elapsed()));
            let input =
                if left.is_zero() { None } else { self.inputs.recv_timeout(left.min(POLL)).ok() };
            if self.interruptible {
                interrupt::check()?;
            }
            match input {
                None if !left.is_zero() => {}
                None if limit == self.timeout => {
                    return Err(self.kill(running, Failure::Timeout(limit.unwrap_or_default())));
                }
                None => return Err(anyhow!("the guest did not boot within {BOOT_LIMIT:?}")),
                Some(Input::Guest(message)) => match message
                    .context("cannot write the application's output")?
                {
                    ToHost::Ready => {
                        ready = true;
                        self.publish(report)?;
                        let unix_nanos = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
                        self.guest.tell(ToGuest::Start { unix_nanos });
                    }
                    ToHost::Started => {
                        running = true;
                        report(Event::Started);
                    }
                    ToHost::WantInput => drop(self.want_input.send(())),
                    ToHost::Crashed(state) => crash = Some(state),
                    ToHost::Ran(nanos) => ran = Duration::from_nanos(nanos),
                    ToHost::Exited(exit) => {
                        let (out_of_memory, complaints) = Default::default();
                        return Ok(Outcome { exit, crash, ran, out_of_memory, complaints });
                    }
                    ToHost::Failed(why) => return Err(anyhow!("the guest's init failed: {why}")),
                },
                // Init starts the application as soon as it is ready, and then takes signals.
                Some(Input::Signal(signal)) if ready && !mem::replace(&mut signalled, true) => {
                    self.guest.tell(ToGuest::Signal(signal));
                    report(Event::Stopping);
                }
                Some(Input::Signal(signal)) => return Err(Failure::Forced(signal as u8).into()),
                Some(Input::Kill) => return Err(self.kill(running, Failure::Killed)),
                Some(Input::Attach(socket)) => errands.push(socket),
                // After this, KVM pauses the guest and waits for ever.
                Some(Input::Qemu(line)) => {
                    ensure!(!line.contains("KVM internal error"), "KVM cannot run this guest")
                }
                Some(Input::PortClosed(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(error).context("the guest's report is garbled");
                }
                Some(Input::PortClosed(_)) => {
                    let status = self.qemu.child().wait()?;
                    return Err(anyhow!(
                        "the machine stopped without a report from the guest (QEMU's {status})"
                    ));
                }
            }
            for (socket, number) in errands.extract_if(.., |_| running).zip(&mut tunnel_numbers) {
                let guest = self.guest.clone();
                self.tunnels
                    .open(number, socket, move |bytes| guest.send(&Frame::Tunnel(number, bytes)));
            }
        }
    }

    fn publish(&mut self, report: &mut impl FnMut(Event)) -> Result<()> {
        let ports = mem::take(&mut self.ports);
        let listeners: Vec<_> =
            ports.mappings().iter().filter(|it| !it.udp).map(|it| it.host).collect();
        ports.open(&mut self.handle.monitor())?;
        if !listeners.is_empty()
            && let Err(error) =
                ports::raise_backlogs(Pid::from_child(self.qemu.child()), &listeners)
        {
            report(Event::Warning(format!(
                "bursts of connections may stall: cannot raise QEMU's backlog: {error:#}"
            )));
        }
        Ok(())
    }

    /// Gives a guest that is still alive the chance to sync its volumes.
    fn kill(&self, running: bool, why: Failure) -> anyhow::Error {
        if running {
            self.guest.tell(ToGuest::Signal(Signal::KILL.as_raw()));
            let deadline = Instant::now() + SYNC_LIMIT;
            while let Ok(input) =
                self.inputs.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                if matches!(input, Input::Guest(Ok(ToHost::Exited(_))) | Input::PortClosed(_)) {
                    break;
                }
            }
        }
        why.into()
    }
}

/// With far too little memory, the kernel dies before it can say so.
fn check_memory(media: &Media, memory: Size, initramfs: u64) -> Result<()> {
    let (path, working) =
        (&media.kernel, if media.small { SMALL_WORKING_MEMORY } else { WORKING_MEMORY });
    let kernel = files::read(path)?;
    let image = match ukl_elf::load_end(&kernel) {
        // It is compressed, and will grow.
        Err(ukl_elf::Error::NotElf) => 4 * kernel.len() as u64,
        other => other.with_context(|| format!("cannot boot {}", path.display()))?,
    };
    // The archive and its files are in memory together, and the root may take only half of it.
    let needed = Size::mebibytes((image + working + 3 * initramfs).div_ceil(1 << 20));
    ensure!(
        memory >= needed,
        "{memory} is too little memory: this guest needs at least {needed}; raise --memory"
    );
    Ok(())
}
