//! `ps`, `wait`, `logs`, `exec`, `stop`, `snapshot` and `rm`, for detached guests.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use ukl_bundle::state::State;
use ukl_guest::detached::{self, Log};
use ukl_guest::{Name, Streams};

use crate::Ui;
use crate::flags::values::seconds;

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
    /// Save a detached guest, so that `run` can resume it any number of times
    Snapshot {
        name: Name,
        /// The folder to make
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// End the guest there, so that its volumes stay as the snapshot needs them
        #[arg(long)]
        stop: bool,
    },
    /// Remove the record and the logs of a guest that has stopped
    Rm { name: Name },
}

impl Operate {
    /// Returns the exit status.
    pub fn run(self, ui: &Ui) -> Result<u8> {
        match self {
            Self::Exec { name, command } => {
                return detached::exec(name, command, Streams::inherit());
            }
            Self::Ps => ps(ui)?,
            Self::Wait { name, port, timeout, command } => {
                detached::wait(name, port, command, timeout)?
            }
            Self::Logs { name, kernel, follow } => {
                let log = if kernel { Log::Kernel } else { Log::Output };
                detached::logs(&name, log, follow, &mut io::stdout())?;
            }
            Self::Stop { name, timeout } => detached::stop(&name, timeout)?,
            Self::Snapshot { name, out, stop } => detached::snapshot(&name, &out, stop)?,
            Self::Rm { name } => detached::remove(name)?,
        }
        Ok(0)
    }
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
            Ok(State { phase, app, mode, restarts, ports, .. }) => {
                let ports = ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
                writeln!(out, "{name:<16} {phase:<11} {app:<16} {mode:<9} {restarts:<8} {ports}")?;
            }
            Err(error) => ui.note(&format!("warning: {error:#}")),
        }
    }
    Ok(())
}
