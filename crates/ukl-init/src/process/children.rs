//! Starting processes, and reaping them and every orphan.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use ukl_protocol::Exit;

/// How long other processes get to end by themselves once the application has.
const GRACE: Duration = Duration::from_secs(2);

/// As a pid for `kill`, every process but init.
const EVERY_PROCESS: i32 = -1;

/// Makes `waitid` look for a child that has ended, and leave it to be reaped.
const PEEK: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::NOWAIT);

/// Who waits for each pid. Nothing is reaped while this is locked.
static WAITERS: Mutex<BTreeMap<i32, Sender<Exit>>> = Mutex::new(BTreeMap::new());
/// Wakes the reaper, which sleeps while there is no child.
static SPAWNED: Condvar = Condvar::new();

/// A process that we started.
pub struct Child {
    pub pid: i32,
    exit: Receiver<Exit>,
}

/// Who gets a signal.
#[derive(Clone, Copy)]
pub enum Recipient {
    Process,
    /// The process, and every other in the group that it leads.
    Group,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        static REAPER: Once = Once::new();
        REAPER.call_once(|| {
            thread::spawn(reap);
        });

        let mut waiters = waiters();
        let spawned = command.spawn();
        let program = command.get_program().display();
        let pid = spawned.with_context(|| format!("cannot start {program}"))?.id() as i32;
        let (sender, exit) = mpsc::channel();
        waiters.insert(pid, sender);
        SPAWNED.notify_one();
        Ok(Self { pid, exit })
    }

    pub fn wait(self) -> Result<Exit> {
        Ok(self.exit.recv()?)
    }
}

/// Signals a process that we started, unless it has ended.
pub fn signal(pid: i32, recipient: Recipient, signal: i32) {
    // The lock keeps the process from being reaped, and so its pid from being reused.
    let waiters = waiters();
    if waiters.contains_key(&pid) {
        match recipient {
            Recipient::Process => kill(pid, signal),
            Recipient::Group => kill(-pid, signal),
        }
    }
}

/// Signals every process but init.
pub fn signal_all(signal: i32) {
    kill(EVERY_PROCESS, signal);
}

/// Asks every process to end, then makes it.
pub fn end_all() {
    kill(EVERY_PROCESS, libc::SIGTERM);
    let deadline = Instant::now() + GRACE;
    while has_children() {
        if Instant::now() > deadline {
            kill(EVERY_PROCESS, libc::SIGKILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Reaps every child, for ever, and tells whoever waits for it how it ended.
fn reap() {
    loop {
        // Sleep without the lock until a child has ended, then reap it with the lock.
        let _ = waitid(WaitId::All, PEEK);
        let mut waiters = waiters();
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                if let Some(waiter) = waiters.remove(&pid.as_raw_pid()) {
                    let _ = waiter.send(exit_of(status));
                }
            }
            Err(Errno::CHILD) => {
                let _relocked = SPAWNED.wait(waiters);
            }
            _ => {}
        }
    }
}

fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.exit_status().unwrap_or_default() as u8),
    }
}

/// Whether any child is running, or has yet to be reaped.
fn has_children() -> bool {
    !matches!(waitid(WaitId::All, PEEK | WaitIdOptions::NOHANG), Err(Errno::CHILD))
}

fn waiters() -> MutexGuard<'static, BTreeMap<i32, Sender<Exit>>> {
    WAITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn kill(pid: i32, signal: i32) {
    // SAFETY: kill takes no pointer. It fails only if the process has already ended.
    unsafe { libc::kill(pid, signal) };
}
