//! Commands on the host that give a server its work.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use ukl_host::interrupt;
use ukl_host::process::Group;

use crate::ports::guest_tcp_ports;
use crate::{Agent, Handle, Plan};

/// How long a server may take to become ready, and the pause between two tries.
const READY_LIMIT: Duration = Duration::from_secs(300);
const READY_PAUSE: Duration = Duration::from_millis(200);

/// The shell's statuses for a program that is not executable, and for one that is missing.
const SHELL_CANNOT_RUN: [i32; 2] = [126, 127];

/// A shell command on the host, and what must come before it.
#[derive(Clone, Debug)]
pub struct Load {
    command: OsString,
    ports: Vec<u16>,
    /// A shell command that succeeds once the server is ready.
    pub ready: Option<OsString>,
    /// A shell command to run once, after that.
    pub warm_up: Option<OsString>,
}

impl Load {
    /// A load on the published ports of `plan`.
    pub fn new(command: OsString, plan: &Plan) -> Self {
        Self { command, ports: guest_tcp_ports(&plan.publish), ready: None, warm_up: None }
    }

    /// Returns once each published TCP port accepts connections, and the server is ready and warm.
    pub fn await_server(&self, boot: &Handle) -> Result<()> {
        let mut agent = boot.agent()?;
        for &port in &self.ports {
            agent.await_port(port)?;
        }

        if let Some(command) = &self.ready {
            await_success(command, &mut agent)?;
        }
        self.warm_up.as_deref().map_or(Ok(()), |command| run("warm-up", command))
    }

    /// Runs the command. Its output goes to standard error.
    pub fn run(&self) -> Result<()> {
        run("load", &self.command)
    }
}

/// Runs the readiness `command` until it succeeds.
fn await_success(command: &OsStr, agent: &mut Agent) -> Result<()> {
    let deadline = Instant::now() + READY_LIMIT;
    let mut attempt = Group::spawn(&mut shell(command), Signal::KILL)?;
    while Instant::now() < deadline {
        thread::sleep(READY_PAUSE);
        interrupt::check()?;
        let Some(status) = attempt.child().try_wait()? else { continue };
        if status.success() {
            return Ok(());
        }
        let cannot_run = status.code().is_some_and(|code| SHELL_CANNOT_RUN.contains(&code));
        ensure!(!cannot_run, "the readiness command cannot be run");
        // Any request shows whether the guest is still there.
        agent.counters().context("the readiness command has not succeeded")?;
        attempt = Group::spawn(&mut shell(command), Signal::KILL)?;
    }
    bail!("the readiness command has not succeeded in {} seconds", READY_LIMIT.as_secs())
}

fn run(purpose: &str, command: &OsStr) -> Result<()> {
    let status = shell(command).status().context("cannot run sh")?;
    ensure!(status.success(), "the {purpose} command failed with {status}");
    Ok(())
}

fn shell(command: &OsStr) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(command).stdin(Stdio::null()).stdout(io::stderr());
    shell
}
