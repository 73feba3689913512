//! The one way in which a boot ends, whatever has ended it.
//!
//! The volumes are synced, then the output is delivered, and only then is the machine stopped.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use signal_hook::consts::SIGKILL;
use ukl_protocol::{Exit, ToGuest, ToHost};

use super::console::Findings;
use super::input::Input;
use super::notice::Notice;
use super::{POLL, Session, State, output};
use crate::outcome::{KvmFailure, Unsynced};
use crate::{Failure, Outcome};

pub const OUTPUT_FAILED: &str = "cannot write the application's output";

/// The time that init gets to kill the application and sync the volumes.
const SYNC_LIMIT: Duration = Duration::from_secs(60);

/// The time that it gets if no data is at stake.
const KILL_LIMIT: Duration = Duration::from_secs(3);

/// How long the reader of a guest that has been stopped may stall, before the rest is dropped.
const READER_LIMIT: Duration = Duration::from_secs(3);

/// The time that a kernel gets to print its log as it panics.
const PANIC_LIMIT: Duration = Duration::from_secs(2);

impl Session {
    /// Sees the boot to its end, once serving it has given `served`.
    pub(super) fn end(mut self, served: Result<Exit>) -> Result<Outcome> {
        let exits = self.settings.counts_exits.then(|| self.handle.monitor.exits());
        if served.is_err() && self.is_alive {
            self.kill_application();
        }
        let was_stopped = served.is_err() || self.state == State::Stopping;
        let delivered = self.deliver_output(was_stopped);
        let findings = self.stop_machine();

        let error = match served.and_then(|exit| delivered.map(|()| exit)) {
            Ok(exit) => {
                return Ok(Outcome {
                    exit,
                    crash: self.crash.take(),
                    ran: self.ran,
                    exits: exits.transpose()?,
                    out_of_memory: findings.kernel.out_of_memory,
                    missing_library: self.port.output.missing_library(),
                    complaints: findings.kernel.complaints,
                    kernel_log: self.settings.kernel_log.clone(),
                });
            }
            Err(error) => self.explain(error, findings),
        };
        let error = if self.may_lose_data() { error.context(Unsynced) } else { error };
        let kernel_log = self.settings.kernel_log.display();
        Err(error.context(format!("the run failed; the kernel's log is {kernel_log}")))
    }

    /// No process has run in a guest that is still booting.
    fn may_lose_data(&self) -> bool {
        !self.settings.volumes.is_empty() && !self.is_synced && self.state != State::Booting
    }

    /// Has init end every process and sync the volumes. No signal cuts that short.
    fn kill_application(&mut self) {
        let order = match self.state {
            State::Booting if self.settings.volumes.is_empty() => return,
            _ if self.settings.knows_kill => ToGuest::Kill,
            State::Booting => return,
            _ => ToGuest::Signal(SIGKILL),
        };
        self.port.output.allow(output::ONCE_KILLED);
        self.port.tell_without_waiting(order);

        let limit = if self.may_lose_data() { SYNC_LIMIT } else { KILL_LIMIT };
        self.wait_while(limit, |session| session.is_alive);
    }

    /// Waits for the reader. A guest that has ended by itself waits for as long as that takes,
    /// unless it is then stopped.
    fn deliver_output(&mut self, was_stopped: bool) -> Result<()> {
        loop {
            let flushed = self.port.output.flush(POLL);
            while let Some(input) = self.receive(Duration::ZERO) {
                match input {
                    Input::OutputFailed(error) => return Err(error).context(OUTPUT_FAILED),
                    Input::Stop(signal) if flushed.is_err() => {
                        return Err(Failure::Forced(signal as u8).into());
                    }
                    Input::Kill(reason) if flushed.is_err() => return Err(reason.into()),
                    _ => {}
                }
            }
            match flushed {
                Ok(()) => return Ok(()),
                Err(stalled) if was_stopped && stalled > READER_LIMIT => {
                    let warning = "nothing reads the application's output, so its end is lost";
                    self.notify(Notice::Warning(warning.into()));
                    return Ok(());
                }
                Err(_) if was_stopped => {}
                Err(_) => drop(self.check_deadlines()?),
            }
        }
    }

    /// Returns what the kernel and the monitor have said.
    fn stop_machine(&mut self) -> LastWords {
        if self.is_quiet {
            self.extract_log();
        }
        let monitor = self.handle.monitor.stop();
        // The thread that reads the port must reach its end.
        self.port.output.allow(output::ONCE_KILLED);
        self.port.close_tunnels();
        if let Some(reader) = self.console.take() {
            let _ = reader.join();
        }
        LastWords { kernel: self.log.findings(), monitor }
    }

    /// Makes a kernel that is still booting quietly panic, so that it prints its log and shows where
    /// it was.
    fn extract_log(&mut self) {
        self.log.expect_nmi();
        if self.handle.monitor.send_nmi().is_ok() {
            self.wait_while(PANIC_LIMIT, |session| session.is_alive && session.is_quiet);
        }
    }

    fn wait_while(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + limit;
        while condition(self) {
            match self.receive(deadline.saturating_duration_since(Instant::now())) {
                Some(Input::Message(ToHost::Failed(why))) if !self.is_synced => {
                    self.notify(Notice::Warning(why));
                }
                Some(_) => {}
                None => return,
            }
        }
    }

    /// The true cause of `error`, by what the kernel and the monitor have said.
    fn explain(&self, error: Error, LastWords { kernel, monitor }: LastWords) -> Error {
        if error.is::<Failure>() && kernel.panic.is_none() {
            return error;
        }
        if let Some(what) = kernel.reboot {
            return anyhow!("a process has stopped the machine with reboot(2): {what}");
        }
        // A process that the OOM killer took earlier does not explain an oops.
        if kernel.out_of_memory && kernel.complaints.is_empty() {
            let memory = self.settings.memory;
            return anyhow!("the guest ran out of memory with {memory}; raise --memory");
        }
        if let Some(reason) = kernel.panic {
            let mut lines = vec![format!("the guest's kernel panicked: {reason}")];
            lines.extend(kernel.complaints);
            return anyhow!(lines.join("\n  "));
        }
        if monitor.is_empty() {
            return error;
        }
        let name = self.handle.monitor.name();
        let error = error.context(format!("{name} failed: {}", monitor.join("\n  ")));
        let is_of_kvm = |line: &&String| line.to_lowercase().contains("kvm");
        match monitor.iter().filter(|line| !line.contains("warning:")).find(is_of_kvm) {
            Some(line) if self.state == State::Booting => {
                error.context(KvmFailure { reason: line.clone() })
            }
            _ => error,
        }
    }
}

/// What a machine that has stopped has left to go by.
struct LastWords {
    kernel: Findings,
    /// The lines that the monitor printed.
    monitor: Vec<String>,
}
