//! Seeing a guest through: passing signals on, and booting it again.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Error, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use ukl_bundle::Bundle;
use ukl_host::interrupt;
use ukl_manifest::Restart;

use crate::outcome::KvmFailure;
use crate::session::{OnInterrupt, Session};
use crate::{Event, Failure, Guest, Handle, Outcome, Streams, exit_status};

/// The pause before a restart doubles from the shortest to the longest. A boot that outlasts the
/// longest starts it over.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Runs a guest's boots, one at a time. A clone can stop the guest from another thread, whichever
/// boot it is in.
#[derive(Clone)]
pub struct Supervisor {
    shared: Arc<Shared>,
    on_interrupt: OnInterrupt,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Told of a request to stop, and of the end of a save.
    changed: Condvar,
}

#[derive(Default)]
struct State {
    current_boot: Option<Handle>,
    stopping: bool,
    /// The saves that are under way. One of them may be what has ended the boot.
    saves: usize,
}

impl Supervisor {
    /// One that passes the signals that this process gets on to the application.
    pub fn passing_signals() -> Result<Self> {
        let mut signals = Signals::new(
            interrupt::SIGNALS.into_iter().chain(interrupt::others()).chain([SIGWINCH]),
        )?;
        interrupt::check()?;
        let supervisor = Self::ignoring_signals();
        let relay = supervisor.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                relay.pass_on(signal);
            }
        });
        Ok(supervisor)
    }

    /// One that leaves signals to another program on the terminal, such as gdb.
    pub fn ignoring_signals() -> Self {
        Self { shared: Arc::default(), on_interrupt: OnInterrupt::Continue }
    }

    /// One that stops the machine and fails when this process gets a signal.
    pub fn abandoning_on_signals() -> Self {
        Self { shared: Arc::default(), on_interrupt: OnInterrupt::Abandon }
    }

    /// Runs one boot of `bundle` to its end.
    pub fn boot(
        &self,
        guest: &mut Guest,
        bundle: &Bundle,
        streams: Streams,
        mut tell: impl FnMut(Event),
    ) -> Result<Outcome> {
        self.attend(guest.boot(bundle, streams)?, &mut tell)
    }

    /// Runs one boot, with `work` on another thread, and returns when both have ended.
    pub fn boot_beside<T: Send>(
        &self,
        guest: &mut Guest,
        bundle: &Bundle,
        streams: Streams,
        mut tell: impl FnMut(Event),
        work: impl FnOnce(&Handle) -> T + Send,
    ) -> Result<(Outcome, T)> {
        let session = guest.boot(bundle, streams)?;
        let handle = session.handle();
        thread::scope(|scope| {
            let worker = scope.spawn(|| work(&handle));
            let outcome = self.attend(session, &mut tell);
            let result = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
            Ok((outcome?, result))
        })
    }

    /// Boots for as long as the plan's restart policy says, and returns the last status. A guest
    /// that has never started its application is not tried again.
    pub fn keep_running(
        &self,
        guest: &mut Guest,
        bundle: &Bundle,
        new_streams: impl Fn() -> Result<Streams>,
        mut tell: impl FnMut(Event),
    ) -> Result<u8> {
        let mut pause = SHORTEST_PAUSE;
        let mut has_started = false;
        loop {
            let began = Instant::now();
            let result = self.boot(guest, bundle, new_streams()?, |event| {
                has_started |= matches!(event, Event::Started(_));
                tell(event);
            });
            if let Some(KvmFailure { reason }) = result.as_ref().err().and_then(Error::downcast_ref)
                && guest.give_up_kvm()
            {
                tell(Event::Emulating(reason));
                continue;
            }
            let result = result.map(|outcome| outcome.exit.status());

            let wants_restart = match guest.plan().restart {
                Restart::Never => false,
                Restart::OnFailure => !matches!(result, Ok(0)),
                Restart::Always => true,
            };
            if !wants_restart || !has_started || self.is_stopping() {
                return result;
            }

            let status = status_of(result, &mut tell);
            if began.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            tell(Event::Restarting { status, pause });
            self.sleep_unless_stopped(pause);
            if self.is_stopping() {
                return Ok(status);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Ends the restarts, and sends SIGTERM unless the guest is being stopped already: a second
    /// signal would force the stop.
    pub(crate) fn terminate(&self) {
        let mut state = self.state();
        if let Some(boot) = &state.current_boot
            && !state.stopping
        {
            boot.signal(SIGTERM);
        }
        self.end_restarts(&mut state);
    }

    /// Ends the restarts, and gives `how` the current boot, if there is one.
    pub(crate) fn stop(&self, how: impl FnOnce(&Handle)) {
        let mut state = self.state();
        if let Some(boot) = &state.current_boot {
            how(boot);
        }
        self.end_restarts(&mut state);
    }

    /// Sends the application `signal`, as it is. SIGKILL ends the restarts too.
    pub(crate) fn send(&self, signal: i32) {
        if signal == SIGKILL {
            self.stop(|boot| boot.kill_for(Failure::Forced(SIGKILL as u8)));
        } else if let Some(boot) = self.current_boot() {
            boot.relay(signal);
        }
    }

    /// Saves the current boot in the folder `dir`. With `then_stop`, the guest ends there.
    pub(crate) fn save(&self, dir: PathBuf, then_stop: bool) -> Result<()> {
        let boot = self.current_boot().context("it is between two boots")?;
        self.state().saves += 1;
        let saved = boot.save(dir, then_stop);

        let mut state = self.state();
        state.saves -= 1;
        state.stopping |= then_stop && saved.is_ok();
        self.shared.changed.notify_all();
        saved
    }

    pub(crate) fn current_boot(&self) -> Option<Handle> {
        self.state().current_boot.clone()
    }

    fn pass_on(&self, signal: i32) {
        match signal {
            SIGINT | SIGTERM => self.stop(|boot| boot.signal(signal)),
            // Servers take it as "reload", but here it means that the terminal has gone.
            SIGHUP => self.terminate(),
            SIGWINCH => self.current_boot().iter().for_each(Handle::resize),
            _ => self.current_boot().iter().for_each(|boot| boot.relay(signal)),
        }
    }

    fn attend(&self, session: Session, tell: &mut dyn FnMut(Event)) -> Result<Outcome> {
        self.state().current_boot = Some(session.handle());
        if self.is_stopping() {
            session.handle().kill();
        }
        let outcome = session.wait(self.on_interrupt, tell);
        self.state().current_boot = None;
        drop(self.shared.changed.wait_while(self.state(), |state| state.saves > 0));

        let outcome = outcome?;
        tell(Event::Ended(&outcome));
        Ok(outcome)
    }

    fn end_restarts(&self, state: &mut State) {
        state.stopping = true;
        self.shared.changed.notify_all();
    }

    fn sleep_unless_stopped(&self, pause: Duration) {
        drop(self.shared.changed.wait_timeout_while(self.state(), pause, |state| !state.stopping));
    }

    fn is_stopping(&self) -> bool {
        self.state().stopping
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The exit status for `result`. An error is told as an event, since it goes no further.
pub(crate) fn status_of(result: Result<u8>, mut tell: impl FnMut(Event)) -> u8 {
    result.unwrap_or_else(|error| {
        tell(Event::Failed(&error));
        exit_status(&error)
    })
}
