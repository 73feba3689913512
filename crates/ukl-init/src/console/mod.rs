//! A boot from an exported image, with no `run` to talk to. The console stands in for the host.

mod buttons;
mod command_line;

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::{env, fs, io};

use anyhow::Result;
use rustix::system::{RebootCommand, reboot};
use ukl_protocol::{Boot, Exit};

use crate::process::streams::ChildEnds;
use crate::process::{application, children};
use crate::system::{self, volumes};

/// Runs the application, then stops the machine.
pub fn run(boot: Boot) -> Result<()> {
    match run_application(boot) {
        Ok(exit) => eprintln!("ukl: the application ended with status {}", exit.status()),
        Err(error) => eprintln!("ukl: error: {error:#}"),
    }
    // Firecracker has no power switch, and exits when its guest restarts.
    let can_power_off = !fs::read_to_string("/proc/cmdline")?.contains("reboot=k");
    Ok(reboot(if can_power_off { RebootCommand::PowerOff } else { RebootCommand::Restart })?)
}

fn run_application(mut boot: Boot) -> Result<Exit> {
    let args = env::args_os().skip(1).map(OsStringExt::into_vec);
    let variables = env::vars_os().map(|(key, value)| (key.into_vec(), value.into_vec()));
    command_line::apply(&mut boot, args, variables)?;
    system::prepare(&boot)?;

    let exit = supervise(&boot, console_streams()?);

    buttons::forget_application();
    children::end_all();
    volumes::unmount(&boot)?;
    exit
}

/// Starts the application, and waits until it has ended.
fn supervise(boot: &Boot, streams: ChildEnds) -> Result<Exit> {
    let application = application::start(boot, streams)?;
    buttons::watch(application.pid)?;
    application.wait()
}

/// The kernel opens the console, for reading and writing, as each of init's own streams.
fn console_streams() -> io::Result<ChildEnds> {
    let console = || io::stderr().as_fd().try_clone_to_owned();
    Ok(ChildEnds { stdin: console()?, stdout: console()?, stderr: console()? })
}
