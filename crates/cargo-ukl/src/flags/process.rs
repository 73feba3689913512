//! The flags that say what runs in a guest, whether ukl boots it or exports it.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use ukl_guest::{Addressing, Flags, Mapping, Text};
use ukl_manifest::{Signal, User};

use super::values::{addressing, copy, variable};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "In the guest")]
pub struct ProcessArgs {
    /// Set an environment variable
    #[arg(long, value_name = "KEY=VALUE", value_parser = variable())]
    env: Vec<(Text, Text)>,

    /// Set the variables in a file of KEY=VALUE lines, in Docker's format
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,

    /// Copy a file or folder into the guest's memory
    #[arg(long, value_name = "HOST:GUEST", value_parser = copy())]
    file: Vec<Mapping>,

    /// Copy one of the host's programs, with its libraries, into the guest
    #[arg(long, value_name = "NAME")]
    program: Vec<String>,

    /// Run the application as this user, by name or by number
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// The signal that asks the application to stop [default: the image's, or else TERM]
    #[arg(long, value_name = "SIGNAL")]
    stop_signal: Option<Signal>,

    /// Prepare a new volume with a shell command, as the application's user
    #[arg(long, value_name = "COMMAND")]
    setup: Vec<OsString>,

    /// Run a shell command as an ordinary process beside the application
    #[arg(long, value_name = "COMMAND")]
    beside: Vec<OsString>,

    /// Start the application through a shell command, such as "strace -f"
    #[arg(long, value_name = "COMMAND")]
    under: Option<OsString>,

    /// The address on a tap device, or of an exported image
    #[arg(long, value_name = "dhcp|ADDRESS/PREFIX[,GATEWAY[,DNS]]", value_parser = addressing)]
    ip: Option<Addressing>,

    /// The application's arguments, which follow those in its manifest
    #[arg(last = true)]
    args: Vec<OsString>,
}

impl ProcessArgs {
    /// These flags, and no others.
    pub fn into_flags(self) -> Flags {
        Flags {
            env: self.env,
            env_files: self.env_file,
            files: self.file,
            programs: self.program,
            user: self.user.map(User::Named),
            stop_signal: self.stop_signal,
            setup: self.setup.into_iter().map(Text::from).collect(),
            beside: self.beside.into_iter().map(Text::from).collect(),
            under: self.under.map(Text::from),
            ip: self.ip,
            args: self.args.into_iter().map(Text::from).collect(),
            ..Flags::default()
        }
    }
}
