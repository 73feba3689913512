//! `ps`, `wait`, `logs`, `exec`, `stop` and `rm`, for detached guests.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use ukl_host::{interrupt, log};
use ukl_vm::{Errand, Failure, Streams};

use crate::Ui;
use crate::guests::detach::{KERNEL_LOG, OUTPUT_LOG};
use crate::guests::{Claim, Name, Order, Phase};
use crate::launch::values::seconds;

const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Subcommand)]
pub enum Operate {
    /// List detached guests
    Ps,
    /// Return once a detached guest's application answers
    Wait {
        name: Name,
        /// The guest's TCP port that must accept connections [default: each published one]
        #[arg(long)]
        port: Vec<u16>,
        /// Fail after this long
        #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
        timeout: Duration,
        /// A command on the host that must then succeed too. It is tried again and again
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Print a detached guest's output
    Logs {
        name: Name,
        /// Print the kernel's log in its place
        #[arg(long)]
        kernel: bool,
        /// Go on until the guest stops
        #[arg(long, short)]
        follow: bool,
    },
    /// Run an ordinary process in a detached guest. A program that it lacks comes from the host
    Exec {
        name: Name,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Send SIGTERM to a detached guest's application, and wait until its volumes are synced
    Stop {
        name: Name,
        /// Kill the application, and fail, after this long
        #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
        timeout: Duration,
    },
    /// Remove the record and the logs of a guest that has stopped
    Rm { name: Name },
}

impl Operate {
    pub fn run(self, ui: &Ui) -> Result<u8> {
        match self {
            Self::Exec { name, command } => {
                return until(Duration::MAX, move || exec(&name, command));
            }
            Self::Ps => ps(ui),
            Self::Wait { name, port, timeout, command } => {
                until(timeout, move || wait(&name, port, &command))
            }
            Self::Logs { name, kernel, follow } => {
                logs(&name, if kernel { KERNEL_LOG } else { OUTPUT_LOG }, follow)
            }
            Self::Stop { name, timeout } => stop(&name, timeout),
            Self::Rm { name } if !name.path("")?.exists() => name.state().map(drop),
            Self::Rm { name } => Claim::take(name)?.remove(),
        }
        .map(|()| 0)
    }
}

/// Runs `work`, which may block, until Ctrl-C or `limit`.
fn until<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (worker, began) = (thread::spawn(work), Instant::now());
    while !worker.is_finished() {
        interrupt::check()?;
        if began.elapsed() > limit {
            return Err(Failure::Timeout(limit)).context("the application has not answered");
        }
        thread::sleep(POLL);
    }
    worker.join().map_err(|_| anyhow!("a thread has panicked"))?
}

fn ps(ui: &Ui) -> Result<()> {
    let mut out = io::stdout();
    writeln!(
        out,
        "{:<16} {:<11} {:<16} {:<9} {:<8} PORTS",
        "NAME", "STATUS", "APP", "MODE", "RESTARTS"
    )?;
    for name in Name::all()? {
        match name.state() {
            Ok(it) => {
                let ports = it.ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
                writeln!(
                    out,
                    "{name:<16} {:<11} {:<16} {:<9} {:<8} {ports}",
                    it.phase, it.app, it.mode, it.restarts
                )?;
            }
            Err(error) => ui.note(&format!("warning: {error:#}")),
        }
    }
    Ok(())
}

fn wait(name: &Name, mut ports: Vec<u16>, command: &[OsString]) -> Result<()> {
    if ports.is_empty() {
        ports.extend(name.state()?.ports.iter().filter(|it| !it.udp).map(|it| it.guest));
    }
    let probe = |(program, args): (&OsString, _)| {
        let status = Command::new(program)
            .args::<&[_], _>(args)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
        status.with_context(|| format!("cannot run {}", program.display()))
    };
    loop {
        let mut errand = Errand::new(name.connect(Order::Errand)?)?;
        if name.state()?.phase == Phase::Running
            && ports.iter().all(|&port| errand.await_port(port).is_ok())
            && command.split_first().map(probe).transpose()?.is_none_or(|it| it.success())
        {
            return Ok(());
        }
        thread::sleep(5 * POLL);
    }
}

fn exec(name: &Name, command: Vec<OsString>) -> Result<u8> {
    let program = command[0].to_string_lossy().into_owned();
    let words: Vec<_> = command.into_iter().map(OsString::into_vec).collect();
    let mut errand = Errand::new(name.connect(Order::Errand)?)?;
    if !errand.has_program(&words[0])? {
        let files = ukl_image::program_files(&program);
        for ukl_image::FileCopy { host, guest } in
            files.with_context(|| format!("{name} has no program `{program}`"))?
        {
            errand.put(&host, &guest)?;
        }
    }
    Ok(errand.exec(words, Streams::inherit())?.status())
}

fn logs(name: &Name, file: &str, follow: bool) -> Result<()> {
    name.state()?;
    let (path, mut out) = (name.path(file)?, io::stdout());
    let mut print = |file: &mut File| match io::copy(file, &mut out).and_then(|_| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true),
    };
    let mut current =
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    File::open(log::older(&path)).ok().as_mut().map(&mut print).transpose()?;
    loop {
        let more = follow && name.is_running()?;
        let newer = File::open(&path).ok().filter(|new| {
            new.metadata().ok().map(|it| it.ino()) != current.metadata().ok().map(|it| it.ino())
        });
        match (print(&mut current)?, newer) {
            (true, Some(newer)) => current = newer,
            (true, None) if more => thread::sleep(POLL),
            _ => return Ok(()),
        }
        interrupt::check()?;
    }
}

fn stop(name: &Name, timeout: Duration) -> Result<()> {
    if matches!(name.state()?.phase, Phase::Exited(_)) && !name.is_running()? {
        return Ok(());
    }
    name.connect(Order::Stop)?;
    let (began, mut killed) = (Instant::now(), false);
    while name.is_running()? {
        interrupt::check()?;
        if began.elapsed() > timeout && !killed {
            killed = name.connect(Order::Kill).is_ok();
        }
        thread::sleep(POLL);
    }
    match name.state()?.phase {
        _ if killed => {
            Err(Failure::Timeout(timeout)).context(format!("{name} did not stop, and was killed"))
        }
        Phase::Lost | Phase::Exited(crate::report::FAILED) => {
            bail!("{name} failed as it stopped; see `logs {name}`")
        }
        _ => Ok(()),
    }
}
