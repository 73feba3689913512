//! What another process can do with a detached guest.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use signal_hook::consts::SIGKILL;
use ukl_bundle::state::{Health, Phase, State};
use ukl_host::{files, interrupt};
use ukl_image::program_files;
use ukl_manifest::Signal;

use super::record::{Claim, Order};
use crate::outcome::{TIMED_OUT, Unsynced};
use crate::ports::guest_tcp_ports;
use crate::{Agent, Counters, FAILED, Failure, Name, Streams, Usage, fast_paths};

const POLL: Duration = Duration::from_millis(20);

/// A monitoring system should hear that a guest is stuck, and not wait for it.
const STATS_LIMIT: Duration = Duration::from_secs(30);

/// How a running guest is doing.
pub struct Statistics {
    /// The program that is in ring 0.
    pub in_ring0: Option<String>,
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
        let in_ring0 = name.state()?.in_ring0().map(String::from);
        Ok(Statistics { in_ring0, usage: agent.usage()?, counters: agent.counters()?, paths_off })
    })
}

/// Returns once the guest is healthy, its TCP `ports` accept connections, and the host's command
/// `probe`, if there is one, succeeds. Without any ports, it waits for those that are published.
pub fn wait(
    name: Name,
    mut ports: Vec<u16>,
    probe: Vec<OsString>,
    timeout: Duration,
) -> Result<()> {
    if ports.is_empty() {
        ports = guest_tcp_ports(&name.state()?.ports);
    }
    let guest = name.clone();
    let waited = abandon_after(timeout, move || {
        while !answers(&guest, &ports, &probe)? {
            thread::sleep(5 * POLL);
        }
        Ok(())
    });
    match name.state() {
        Ok(State { phase: Phase::Running, health: Some(Health::Starting), .. }) => {
            waited.context("the image's health check has not succeeded yet")
        }
        _ => waited,
    }
}

fn answers(name: &Name, ports: &[u16], probe: &[OsString]) -> Result<bool> {
    let mut agent = connect_agent(name)?;
    let State { phase, health, .. } = name.state()?;
    if health == Some(Health::Unhealthy) {
        bail!("{name} is unhealthy; `logs {name}` says why");
    }
    if phase != Phase::Running || health == Some(Health::Starting) {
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
pub fn exec(name: Name, command: Vec<OsString>, tty: bool, streams: Streams) -> Result<u8> {
    let program = command.first().context("there is no command")?.to_string_lossy().into_owned();
    let words: Vec<_> = command.into_iter().map(OsString::into_vec).collect();
    abandon_after(Duration::MAX, move || {
        let mut agent = if tty { connect_new_agent(&name)? } else { connect_agent(&name)? };
        if !agent.has_program(&words[0])? {
            let missing = || format!("{name} has no program `{program}`");
            for file in program_files(&program).with_context(missing)? {
                agent.put(&file)?;
            }
        }
        Ok(agent.exec(words, tty, streams)?.status())
    })
}

/// Copies the host's file or folder `host` into the guest.
pub fn copy_in(name: Name, host: PathBuf, guest: PathBuf) -> Result<()> {
    abandon_after(Duration::MAX, move || connect_new_agent(&name)?.copy_in(&host, &guest))
}

/// Copies the guest's file or folder `guest` to the host.
pub fn copy_out(name: Name, guest: PathBuf, host: PathBuf) -> Result<()> {
    abandon_after(Duration::MAX, move || connect_new_agent(&name)?.copy_out(&guest, &host))
}

/// Sends the application `signal`. After SIGKILL, it returns once the guest's volumes are synced.
pub fn kill(name: &Name, signal: Signal) -> Result<()> {
    let mut socket = name.connect(Order::Signal)?;
    // A supervisor that does not know the order hangs up.
    let answer = socket.write_all(&[signal.0 as u8]).and_then(|()| socket.read_exact(&mut [0]));
    answer.with_context(|| format!("{name} was started by an earlier release; `stop` it"))?;
    if signal.0 == SIGKILL {
        name.await_end()?;
        ensure!(!name.state()?.unsynced, Unsynced);
    }
    Ok(())
}

/// Asks the application to stop, and returns once the guest's volumes are synced. After `timeout`, it kills the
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

/// The same, for a request that the init of an earlier release does not know.
fn connect_new_agent(name: &Name) -> Result<Agent> {
    let agent = connect_agent(name)?;
    ensure!(
        name.current_bundle()?.has_root_protocol(),
        "{name} was built by an earlier release; build it again"
    );
    Ok(agent)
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
