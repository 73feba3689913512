//! Starting processes, and reaping them and every orphan.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use ukl_protocol::Exit;

use super::lineage::Lineage;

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

/// Once this is set, no process may live.
static DOOMED: AtomicBool = AtomicBool::new(false);

/// A process that we started, or have adopted.
pub struct Child {
    pub pid: i32,
    exit: Receiver<Exit>,
}

impl Child {
    /// Starts an ordinary process.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_as(Lineage::Ordinary, command)
    }

    pub fn spawn_as(lineage: Lineage, command: &mut Command) -> Result<Self> {
        static REAPER: Once = Once::new();
        REAPER.call_once(|| {
            thread::spawn(reap);
        });

        let mut waiters = waiters();
        lineage.pass_on()?;
        let spawned = command.spawn();
        let pid = spawned.with_context(|| why_not(command.get_program()))?.id() as i32;
        let (sender, exit) = mpsc::channel();
        waiters.insert(pid, sender);
        SPAWNED.notify_one();
        if DOOMED.load(Ordering::SeqCst) {
            kill_all();
        }
        Ok(Self { pid, exit })
    }

    /// Waits for the orphan `pid` from now on, unless it has been reaped already.
    pub fn adopt(pid: i32) -> Option<Self> {
        let mut waiters = waiters();
        waitid(WaitId::Pid(Pid::from_raw(pid)?), PEEK | WaitIdOptions::NOHANG).ok()?;
        let (sender, exit) = mpsc::channel();
        waiters.insert(pid, sender);
        Some(Self { pid, exit })
    }

    pub fn wait(self) -> Result<Exit> {
        Ok(self.exit.recv()?)
    }

    /// How it has ended, unless that takes longer than `limit`.
    pub fn wait_for(&self, limit: Duration) -> Option<Exit> {
        self.exit.recv_timeout(limit).ok()
    }
}

/// Signals the process group that a child of ours leads, unless the child has ended.
pub fn signal_group(pid: i32, signal: i32) {
    // The lock keeps the process from being reaped, and so its pid from being reused.
    let waiters = waiters();
    if waiters.contains_key(&pid) {
        kill(-pid, signal);
    }
}

/// Signals every process but init.
pub fn signal_all(signal: i32) {
    kill(EVERY_PROCESS, signal);
}

/// Kills every process, and any that is started later. A signal handler may call this.
pub fn kill_all() {
    DOOMED.store(true, Ordering::SeqCst);
    kill(EVERY_PROCESS, libc::SIGKILL);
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

/// Linux gives the same error for a script that is missing, and for one whose interpreter is.
fn why_not(program: &OsStr) -> String {
    let mut start = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let interpreter = start.strip_prefix("#!").and_then(|line| line.split_whitespace().next());

    let program = program.display();
    match interpreter.filter(|interpreter| !Path::new(interpreter).exists()) {
        Some(interpreter) => {
            format!("cannot start {program} without its interpreter, {interpreter}")
        }
        None => format!("cannot start {program}"),
    }
}

fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.exit_status().unwrap_or_default() as u8),
    }
}

/// Whether any child is running, or has yet to be reaped.
pub fn has_children() -> bool {
    !matches!(waitid(WaitId::All, PEEK | WaitIdOptions::NOHANG), Err(Errno::CHILD))
}

fn waiters() -> MutexGuard<'static, BTreeMap<i32, Sender<Exit>>> {
    WAITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: kill takes no pointer. It fails only if the process has already ended.
    unsafe { libc::kill(pid, signal) };
}
