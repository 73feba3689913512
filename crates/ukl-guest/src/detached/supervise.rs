//! The process that stays with a detached guest.
//!
//! It is this program, run again. It builds and boots in the foreground, where its progress and
//! errors show, and leaves the terminal once the application has started.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Error, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use signal_hook::iterator::Signals;
use ukl_bundle::Bundle;
use ukl_bundle::invocation::{self, Invocation};
use ukl_bundle::state::{self, Health, Phase, State};
use ukl_host::log::BoundedLog;
use ukl_host::{interrupt, this_program};

use super::operate::stop;
use super::record::{Claim, KERNEL_LOG, OUTPUT_LOG, Order};
use super::snapshot;
use crate::outcome::Unsynced;
use crate::supervisor::status_of;
use crate::{Event, FAILED, Failure, Guest, Name, Streams, Supervisor};

const SUPERVISOR_VARIABLE: &str = "UKL_SUPERVISOR";
/// Its value if the guest has run before.
const AGAIN: &str = "again";

/// Whether this process is the one that [`start_supervisor`] started.
pub fn is_supervisor() -> bool {
    env::var_os(SUPERVISOR_VARIABLE).is_some()
}

/// Runs this program again, with the same arguments, as a supervisor. Returns 0 once that has left
/// the terminal, or else its status.
pub fn start_supervisor() -> Result<u8> {
    launch(
        Command::new(this_program::path()?)
            .args(env::args_os().skip(1))
            .env(SUPERVISOR_VARIABLE, "1"),
    )
}

/// Whether this process is a supervisor that is to boot the bundle that its guest has kept.
pub fn is_starting_again() -> bool {
    env::var_os(SUPERVISOR_VARIABLE).is_some_and(|value| value == AGAIN)
}

/// Runs a guest that has stopped again, by the command that made it. One that is running is left so.
pub fn start(name: &Name) -> Result<u8> {
    if name.is_running()? {
        return Ok(0);
    }
    let Invocation { args, folder, variables, .. } = invocation_of(name)?;
    launch(
        Command::new(this_program::path()?)
            .args(args)
            .current_dir(folder)
            .envs(variables)
            .env(SUPERVISOR_VARIABLE, AGAIN),
    )
}

/// Stops a guest if it is running, by force after `timeout`, and starts it again.
pub fn restart(name: &Name, timeout: Duration) -> Result<u8> {
    invocation_of(name)?;
    let has_only_timed_out =
        |error: &anyhow::Error| error.is::<Failure>() && !error.is::<Unsynced>();
    if name.is_running()?
        && let Err(error) = stop(name, timeout)
        && !has_only_timed_out(&error)
    {
        return Err(error);
    }
    start(name)
}

/// The command that made the guest, if it can be run again.
fn invocation_of(name: &Name) -> Result<Invocation> {
    let folder = name.folder()?;
    if !folder.join(invocation::FILE_NAME).exists() {
        // This names a guest that does not exist.
        name.state()?;
        bail!("{name} is from a snapshot or from an earlier release, so it needs `run` again");
    }
    let invocation = Invocation::read(&folder)?;
    let folder = Path::new(&invocation.folder);
    ensure!(folder.is_dir(), "{name} was started in {}, which is gone", folder.display());
    for secret in invocation.secrets.iter().map(|secret| folder.join(secret)) {
        let is_stream =
            ["/dev/fd", "/dev/stdin", "/proc"].iter().any(|top| secret.starts_with(top));
        ensure!(
            secret.is_file() && !is_stream,
            "the secret {} cannot be read again, so {name} needs a new `run`",
            secret.display()
        );
    }
    Ok(invocation)
}

fn launch(command: &mut Command) -> Result<u8> {
    let mut signals = Signals::new(interrupt::SIGNALS)?;
    let (mut report_reader, report_writer) = io::pipe()?;
    let mut supervisor =
        command.stdout(report_writer).spawn().context("cannot start the supervisor")?;
    // The command holds the pipe open until this replaces it.
    command.stdout(Stdio::null());

    let pid = Pid::from_child(&supervisor);
    thread::spawn(move || {
        if signals.forever().next().is_some() {
            let _ = kill_process(pid, Signal::TERM);
        }
    });

    // It writes to its standard output only as it leaves.
    let mut report = Vec::new();
    report_reader.read_to_end(&mut report)?;
    if report.is_empty() {
        Ok(supervisor.wait()?.code().map_or(FAILED, |code| code as u8))
    } else {
        Ok(0)
    }
}

/// Keeps `guest` running, and its record up to date. Returns its last status.
///
/// `bundle` is the copy that [`Claim::keep`] made. What `tell` prints to standard error goes to the
/// terminal until the application starts, and after that to the guest's log.
pub fn supervise(
    claim: Claim,
    mut guest: Guest,
    bundle: &Bundle,
    mut tell: impl FnMut(Event),
) -> Result<u8> {
    let name = claim.name();
    let folder = name.folder()?;
    let supervisor = Supervisor::passing_signals()?;
    serve_orders(claim.listen()?, supervisor.clone());
    let output = OutputLog::open(&folder.join(OUTPUT_LOG))?;
    guest.continue_kernel_log(folder.join(KERNEL_LOG));

    let first_health = guest.plan().health.is_some().then_some(Health::Starting);
    let mut state = State {
        version: state::VERSION,
        app: bundle.name.clone(),
        mode: bundle.mode,
        ports: guest.ports(),
        pid: process::id(),
        restarts: 0,
        phase: Phase::Booting,
        unsynced: false,
        program: None,
        health: first_health,
    };
    state.write(&folder)?;
    setsid()?;

    let mut on_terminal = true;
    let new_streams = || output.streams();
    let result = supervisor.keep_running(&mut guest, bundle, new_streams, |event| {
        tell(event);
        match event {
            Event::Started(_) => state.phase = Phase::Running,
            Event::Runs(program) => state.program = Some(program.clone()),
            Event::Healthy => state.health = Some(Health::Healthy),
            Event::Unhealthy(_) => state.health = Some(Health::Unhealthy),
            Event::Restarting { .. } => {
                state.health = first_health;
                state.phase = Phase::Booting;
                state.restarts += 1;
            }
            _ => return,
        }
        // Neither failure is a reason to stop the guest.
        let _ = state.write(&folder);
        if on_terminal && state.phase == Phase::Running {
            on_terminal = false;
            let _ = output.leave_terminal();
        }
    });
    state.unsynced = result.as_ref().is_err_and(Error::is::<Unsynced>);
    let result =
        result.with_context(|| format!("{name} has stopped; `logs {name}` has its output"));
    let status = status_of(result, tell);

    // The volumes are free, and the log is whole, before the name is.
    drop(guest);
    output.close();
    state.health = None;
    state.phase = Phase::Exited(status);
    state.write(&folder)?;
    Ok(status)
}

/// The guest's log. All writers share a pipe to one thread, so that it can move a full file aside.
struct OutputLog {
    pipe: PipeWriter,
    copier: JoinHandle<()>,
    null: File,
}

impl OutputLog {
    fn open(path: &Path) -> Result<Self> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let mut log = BoundedLog::open(path)?;
        let (mut reader, pipe) = io::pipe()?;
        let copier = thread::spawn(move || {
            // A full disk must not block the application.
            while io::copy(&mut reader, &mut log).is_err() {}
        });
        Ok(Self { pipe, copier, null })
    }

    /// The streams for one boot.
    fn streams(&self) -> Result<Streams> {
        Ok(Streams {
            input: Box::new(io::empty()),
            output: Box::new(self.pipe.try_clone()?),
            error: Box::new(self.pipe.try_clone()?),
        })
    }

    /// Lets [`start_supervisor`] return, and sends our own messages to the log from now on.
    fn leave_terminal(&self) -> io::Result<()> {
        // Whoever started us may have gone already.
        let _ = writeln!(io::stdout(), "started");
        dup2_stdin(&self.null)?;
        dup2_stderr(&self.pipe)?;
        Ok(dup2_stdout(&self.null)?)
    }

    /// Returns once all that was written is in the file.
    fn close(self) {
        drop(self.pipe);
        let _ = dup2_stderr(&self.null);
        let _ = self.copier.join();
    }
}

fn serve_orders(listener: UnixListener, supervisor: Supervisor) {
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let supervisor = supervisor.clone();
            thread::spawn(move || obey(&supervisor, socket));
        }
    });
}

fn obey(supervisor: &Supervisor, mut socket: UnixStream) {
    match Order::read(&mut socket) {
        Some(Order::Agent) => {
            if let Some(boot) = supervisor.current_boot() {
                boot.attach(socket);
            }
        }
        Some(Order::Stop) => supervisor.terminate(),
        Some(Order::Kill) => supervisor.stop(|boot| boot.kill_for(Failure::SlowToStop)),
        Some(Order::Save) => snapshot::serve(supervisor, socket, false),
        Some(Order::SaveAndStop) => snapshot::serve(supervisor, socket, true),
        Some(Order::Signal) => {
            let mut signal = [0];
            if socket.read_exact(&mut signal).is_ok() {
                // The answer comes first, since the signal may be the end of this process.
                let _ = socket.write_all(&signal);
                supervisor.send(signal[0].into());
            }
        }
        None => {}
    }
}
