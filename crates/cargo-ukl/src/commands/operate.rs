//! The commands for a detached guest that print nothing of their own.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use ukl_guest::detached::{self, Log};
use ukl_guest::{Name, RawMode, Streams};
use ukl_host::Cache;
use ukl_manifest::Signal;

use crate::Ui;
use crate::flags::values::seconds;

#[derive(Debug, Subcommand)]
pub enum Operate {
    /// Return once a detached guest's application is healthy, and answers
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
        /// Print only this many lines, from the end
        #[arg(long, value_name = "LINES")]
        tail: Option<usize>,
        /// Go on until the guest stops
        #[arg(long, short)]
        follow: bool,
    },
    /// Run an ordinary process in a detached guest. A program that it lacks comes from the host
    Exec {
        /// Give it a terminal, as large as yours
        #[arg(long, short)]
        tty: bool,
        name: Name,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Ask a detached guest's application to stop, and wait until its volumes are synced
    Stop {
        name: Name,
        /// Kill the application, and fail, after this long
        #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
        timeout: Duration,
    },
    /// Boot a guest that has stopped again, with the same bundle and flags
    Start { name: Name },
    /// Stop a detached guest, and start it again
    Restart {
        name: Name,
        /// Kill the application after this long
        #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
        timeout: Duration,
    },
    /// Send a signal to a detached guest's application
    Kill {
        name: Name,
        /// Its name or its number
        #[arg(long, short, default_value = "KILL")]
        signal: Signal,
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
    /// Remove the record, the bundle and the logs of a guest that has stopped
    Rm { name: Name },
}

impl Operate {
    /// Returns the exit status.
    pub fn run(self, ui: &Ui) -> Result<u8> {
        match self {
            Self::Exec { tty, name, command } => {
                let _raw = tty.then(RawMode::enter);
                return detached::exec(name, command, tty, Streams::inherit());
            }
            Self::Start { name } => return detached::start(&name),
            Self::Restart { name, timeout } => return detached::restart(&name, timeout),
            Self::Kill { name, signal } => detached::kill(&name, signal)?,
            Self::Wait { name, port, timeout, command } => {
                detached::wait(name, port, command, timeout)?
            }
            Self::Logs { name, kernel, tail, follow } => {
                let log = if kernel { Log::Kernel } else { Log::Output };
                detached::logs(&name, log, tail, follow, &mut io::stdout())?;
            }
            Self::Stop { name, timeout } => detached::stop(&name, timeout)?,
            Self::Snapshot { name, out, stop } => {
                detached::snapshot(&name, &out, stop, &Cache::open(ui)?)?
            }
            Self::Rm { name } => detached::remove(name)?,
        }
        Ok(0)
    }
}
