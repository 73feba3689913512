//! What another process can do with a detached guest.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ukl_bundle::state::{Phase, State};
use ukl_host::{files, interrupt, log};
use ukl_image::program_files;

use super::record::{Claim, KERNEL_LOG, OUTPUT_LOG, Order};
use crate::outcome::{TIMED_OUT, Unsynced};
use crate::ports::guest_tcp_ports;
use crate::{Agent, Counters, FAILED, Failure, Name, Streams, Usage, fast_paths};

const POLL: Duration = Duration::from_millis(20);

/// A monitoring system should hear that a guest is stuck, and not wait for it.
const STATS_LIMIT: Duration = Duration::from_secs(30);

/// One of a guest's logs.
#[derive(Clone, Copy, Debug)]
pub enum Log {
    /// The application's output and errors, and what the supervisor has said.
    Output,
    /// The kernel's.
    Kernel,
}

/// How a running guest is doing.
pub struct Statistics {
    /// What it has used.
    pub usage: Usage,
    /// Which paths its calls and packets have taken.
    pub counters: Counters,
    /// Which fast paths none of them can take, and why.
    pub paths_off: Vec<String>,
}

/// The guest's totals since its last boot.
pub fn stats(name: Name) -> Result<Statistics> {
    abandon_after(STATS_LIMIT, move || {
        let mut agent = connect_agent(&name)?;
        let bundle = name.current_bundle()?;
        let paths_off = fast_paths::reasons_for_being_off(&bundle)?;
        Ok(Statistics { usage: agent.usage()?, counters: agent.counters()?, paths_off })
    })
}

/// Returns once the guest's TCP `ports` accept connections, and the host's command `probe`, if
/// there is one, succeeds. Without any ports, it waits for those that are published.
pub fn wait(
    name: Name,
    mut ports: Vec<u16>,
    probe: Vec<OsString>,
    timeout: Duration,
) -> Result<()> {
    if ports.is_empty() {
        ports = guest_tcp_ports(&name.state()?.ports);
    }
    abandon_after(timeout, move || {
        while !answers(&name, &ports, &probe)? {
            thread::sleep(5 * POLL);
        }
        Ok(())
    })
}

fn answers(name: &Name, ports: &[u16], probe: &[OsString]) -> Result<bool> {
    let mut agent = connect_agent(name)?;
    if name.state()?.phase != Phase::Running {
        return Ok(false);
    }
    // An error means that this boot has ended. Another may follow.
    if ports.iter().any(|&port| agent.await_port(port).is_err()) {
        return Ok(false);
    }
    let Some((program, args)) = probe.split_first() else { return Ok(true) };
    let status =
        Command::new(program).args(args).stdout(Stdio::null()).stderr(Stdio::null()).status();
    Ok(status.with_context(|| format!("cannot run {}", program.display()))?.success())
}

/// Runs `command` as an ordinary process in the guest, and returns its status. A program that the
/// guest lacks is copied from the host.
pub fn exec(name: Name, command: Vec<OsString>, streams: Streams) -> Result<u8> {
    let program = command.first().context("there is no command")?.to_string_lossy().into_owned();
    let words: Vec<_> = command.into_iter().map(OsString::into_vec).collect();
    abandon_after(Duration::MAX, move || {
        let mut agent = connect_agent(&name)?;
        if !agent.has_program(&words[0])? {
            let missing = || format!("{name} has no program `{program}`");
            for file in program_files(&program).with_context(missing)? {
                agent.put(&file)?;
            }
        }
        Ok(agent.exec(words, streams)?.status())
    })
}

/// Writes a log to `out`. With `follow`, it goes on until the guest stops. A reader that has seen
/// enough is no error.
pub fn logs(name: &Name, which: Log, follow: bool, out: &mut dyn Write) -> Result<()> {
    if !name.is_running()? {
        // This names a guest that does not exist.
        name.state()?;
    }
    let path = name.folder()?.join(match which {
        Log::Output => OUTPUT_LOG,
        Log::Kernel => KERNEL_LOG,
    });
    let mut current =
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    if let Ok(mut older) = File::open(log::older(&path)) {
        copy_rest(&mut older, out)?;
    }

    loop {
        // Both are found out before the copy, so that nothing written meanwhile is missed.
        let expects_more = follow && name.is_running()?;
        let successor = successor_of(&current, &path);
        let is_still_read = copy_rest(&mut current, out)?;
        match successor {
            Some(newer) if is_still_read => current = newer,
            None if is_still_read && expects_more => thread::sleep(POLL),
            _ => return Ok(()),
        }
        interrupt::check()?;
    }
}

/// Returns whether `out` still has a reader.
fn copy_rest(file: &mut File, out: &mut dyn Write) -> io::Result<bool> {
    match io::copy(file, out).and_then(|_| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error),
    }
}

/// The file that is now at `path`, if `current` has filled and been moved aside.
fn successor_of(current: &File, path: &Path) -> Option<File> {
    let newest = File::open(path).ok()?;
    let is_another = newest.metadata().ok()?.ino() != current.metadata().ok()?.ino();
    is_another.then_some(newest)
}

/// Sends SIGTERM, and returns once the guest's volumes are synced. After `timeout`, it kills the
/// application and fails.
pub fn stop(name: &Name, timeout: Duration) -> Result<()> {
    if !name.is_running()? && matches!(name.state()?.phase, Phase::Exited(_)) {
        return Ok(());
    }
    name.connect(Order::Stop)?;
    let began = Instant::now();
    let mut killed = false;
    while name.is_running()? {
        interrupt::check()?;
        if began.elapsed() > timeout && !killed {
            killed = name.connect(Order::Kill).is_ok();
        }
        thread::sleep(POLL);
    }

    let State { phase, unsynced, .. } = name.state()?;
    // The application may have ended by itself just before the order came. The supervisor of an
    // earlier release records a kill as a failure.
    let error = if killed && matches!(phase, Phase::Exited(TIMED_OUT | FAILED)) {
        anyhow!(Failure::Timeout(timeout)).context(format!("{name} did not stop, and was killed"))
    } else if unsynced || matches!(phase, Phase::Lost | Phase::Exited(FAILED)) {
        anyhow!("{name} failed as it stopped; see `logs {name}`")
    } else {
        return Ok(());
    };
    Err(if unsynced { error.context(Unsynced) } else { error })
}

/// Removes the record and the logs of a guest that has stopped.
pub fn remove(name: Name) -> Result<()> {
    let folder = name.folder()?;
    if !folder.exists() {
        // This says that there is no such guest.
        name.state()?;
    }
    let _claim = Claim::take(name)?;
    files::remove(&folder)
}

fn connect_agent(name: &Name) -> Result<Agent> {
    Agent::new(name.connect(Order::Agent)?)
}

/// Runs `work`, which may block, on a thread that is left behind at Ctrl-C or after `limit`.
fn abandon_after<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let began = Instant::now();
    let worker = thread::spawn(work);
    while !worker.is_finished() {
        interrupt::check()?;
        if began.elapsed() > limit {
            return Err(Failure::Timeout(limit)).context("the application has not answered");
        }
        thread::sleep(POLL);
    }
    worker.join().map_err(|_| anyhow!("a thread has panicked"))?
}
