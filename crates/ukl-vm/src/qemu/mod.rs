//! QEMU's `microvm`, as a [`Monitor`].

mod backlog;
mod exits;
mod files;
mod limits;
mod options;
mod qmp;
mod save;

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal};
use serde_json::json;
use ukl_host::interrupt;
use ukl_host::process::Group;

pub use self::files::runtime_files;
pub use self::limits::{FREE_SLOTS, check_size};
use self::options::{CABLE_ID, Channels, USER_NETWORK_ID};
use self::qmp::Qmp;
use crate::{Accel, Exits, Forward, Machine, Monitor, Started};

/// The monitor's program.
pub const PROGRAM: &str = "qemu-system-x86_64";

struct Qemu {
    pid: Pid,
    qmp: Arc<Mutex<Qmp>>,
    /// Gone once the machine has been stopped.
    process: Mutex<Option<Process>>,
}

struct Process {
    group: Group,
    /// The thread that collects what QEMU prints.
    messages: JoinHandle<Vec<String>>,
}

/// Starts `machine`. If it comes to a halt that QEMU would wait in for ever, `on_stuck` is told why.
pub fn start(
    machine: &Machine,
    on_stuck: impl Fn(anyhow::Error) + Send + 'static,
) -> Result<Started> {
    let (console, their_console) = UnixStream::pair()?;
    let (port, their_port) = UnixStream::pair()?;
    let (qmp, their_qmp) = UnixStream::pair()?;
    let channels = Channels { console: their_console, port: their_port, qmp: their_qmp };
    let mut command = options::command_for(machine, channels)?;

    let (output, output_writer) = io::pipe()?;
    command.stdout(output_writer.try_clone()?).stderr(output_writer);
    interrupt::shield(&mut command);
    let mut group = Group::spawn(&mut command, Signal::KILL)?;
    let messages = thread::spawn(move || collect_messages(output));

    let (pause_sender, pauses) = mpsc::channel();
    let qmp = Arc::new(Mutex::new(Qmp::new(qmp, pause_sender)?));
    if machine.execution.accel == Accel::Kvm {
        let qmp = Arc::clone(&qmp);
        thread::spawn(move || watch_kvm(&qmp, &pauses, on_stuck));
    }

    let qemu = Qemu {
        pid: Pid::from_child(group.child()),
        qmp,
        process: Mutex::new(Some(Process { group, messages })),
    };
    Ok(Started { monitor: Arc::new(qemu), console, port })
}

fn collect_messages(output: PipeReader) -> Vec<String> {
    BufReader::new(output).lines().map_while(Result::ok).collect()
}

/// Whatever goes wrong in KVM, QEMU pauses the machine, and waits for someone to look at it.
fn watch_kvm(qmp: &Mutex<Qmp>, pauses: &Receiver<()>, on_stuck: impl Fn(anyhow::Error)) {
    loop {
        let state = lock(qmp).execute("query-status", json!({})).unwrap_or_default();
        if state["status"] == "internal-error" {
            return on_stuck(anyhow!("KVM cannot run this guest"));
        }
        if pauses.recv().is_err() {
            return;
        }
    }
}

impl Monitor for Qemu {
    fn name(&self) -> &'static str {
        "QEMU"
    }

    fn forward(&self, Forward { host, guest, udp }: Forward) -> Result<Option<String>> {
        let protocol = if udp { "udp" } else { "tcp" };
        let request = format!("hostfwd_add {USER_NETWORK_ID} {protocol}:{host}-{guest}");
        let refusal = lock(&self.qmp).human(&request)?;
        ensure!(refusal.is_empty(), "cannot publish on {host}, which is now in use: {refusal}");
        if udp {
            return Ok(None);
        }
        let warning = |error| {
            format!("bursts of connections may stall: cannot raise QEMU's backlog: {error:#}")
        };
        Ok(backlog::raise(self.pid, host).err().map(warning))
    }

    fn instructions(&self) -> Result<u64> {
        let state = lock(&self.qmp).execute("query-replay", json!({}))?;
        state["icount"].as_u64().context("QEMU is not counting instructions")
    }

    fn set_link(&self, is_up: bool) -> Result<()> {
        lock(&self.qmp).execute("set_link", json!({ "name": CABLE_ID, "up": is_up }))?;
        Ok(())
    }

    fn send_nmi(&self) -> Result<()> {
        lock(&self.qmp).execute("inject-nmi", json!({})).map(drop)
    }

    fn exits(&self) -> Result<Exits> {
        exits::read(&mut lock(&self.qmp))
    }

    fn save(&self, file: &File) -> Result<()> {
        save::write(&mut lock(&self.qmp), file)
    }

    fn unpause(&self) -> Result<()> {
        lock(&self.qmp).execute("cont", json!({})).map(drop)
    }

    fn wait(&self) -> Result<ExitStatus> {
        let mut process = lock(&self.process);
        let process = process.as_mut().context("the machine has been stopped")?;
        Ok(process.group.child().wait()?)
    }

    fn stop(&self) -> Vec<String> {
        let Some(Process { group, messages }) = lock(&self.process).take() else {
            return Vec::new();
        };
        drop(group);
        messages.join().unwrap_or_default()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
