//! The process that stands for the application: it gets the signals, and its end is the guest's.
//!
//! That is the process that init has started, or the daemon that it has left in its place.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use ukl_protocol::{Boot, Exit};

use super::children::{self, Child};
use super::daemon::{self, Remains};
use super::reboot::{self, Request};
use crate::bytes::path;

/// It is 0 while there is no such process.
static PID: AtomicI32 = AtomicI32::new(0);

/// The signals that have come while there was none.
static PENDING: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Whether the process that is now the main one has been asked to stop.
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// How the application ended.
pub struct Ending {
    /// The last main process.
    pub pid: i32,
    pub exit: Exit,
    /// What the status alone does not tell the user.
    pub note: Option<String>,
}

pub fn pid() -> i32 {
    PID.load(Ordering::SeqCst)
}

/// Makes `child` the main process.
pub fn appoint(child: &Child) {
    let mut pending = pending();
    PID.store(child.pid, Ordering::SeqCst);
    for signal in pending.drain(..) {
        send(signal);
    }
}

/// Sends `signal` now, or as soon as there is a main process.
pub fn signal(signal: i32) {
    let mut pending = pending();
    if pid() == 0 { pending.push(signal) } else { send(signal) }
}

/// Waits for `child`, which has been appointed, and for each daemon that follows it.
pub fn wait(boot: &Boot, mut child: Child) -> Result<Ending> {
    // Any other is a daemon's. Without a terminal, all that init starts is in the kernel's own.
    let first_session = if boot.window.is_some() { child.pid } else { 0 };
    loop {
        let pid = child.pid;
        let exit = child.wait()?;
        PID.store(0, Ordering::SeqCst);

        if let Some(request) = reboot::requested() {
            return Ok(ending_for(request, pid));
        }
        let mut ending = Ending { pid, exit, note: None };
        if exit != Exit::Code(0) || IS_STOPPING.load(Ordering::SeqCst) {
            return Ok(ending);
        }
        match daemon::find(first_session, path(&boot.application)) {
            Remains::Daemon(daemon) => child = daemon,
            Remains::Others(names) => {
                ending.note = note_of_leftovers(&names);
                return Ok(ending);
            }
        }
        appoint(&child);
    }
}

/// A restart has the status that it has in a container, which `--restart on-failure` acts on.
fn ending_for(request: Request, pid: i32) -> Ending {
    let (exit, note) = match request {
        Request::PowerOff => (Exit::Code(0), "a process has powered the guest off"),
        Request::Restart => (Exit::Code(128 + libc::SIGHUP as u8), "a process has asked to reboot"),
    };
    Ending { pid, exit, note: Some(note.into()) }
}

fn note_of_leftovers(names: &[String]) -> Option<String> {
    let first = names.first()?;
    Some(format!(
        "the application has ended, so `{first}` and any other process in the background are \
         stopped. If that is the server, keep it in the foreground"
    ))
}

/// Sends `signal`, if there is a main process. A signal handler may call this.
pub fn send(signal: i32) {
    let pid = pid();
    if pid == 0 {
        return;
    }
    if matches!(signal, libc::SIGINT | libc::SIGTERM) {
        IS_STOPPING.store(true, Ordering::SeqCst);
    }
    children::kill(pid, signal);
}

fn pending() -> MutexGuard<'static, Vec<i32>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}
