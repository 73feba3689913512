//! A boot from an exported image, with no `run` to talk to. The console stands in for the host.

mod buttons;
mod command_line;
mod power;
mod urunc;

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::fchown;
use std::{env, io};

use anyhow::Result;
use ukl_protocol::{Boot, Exit};

use crate::process::streams::ChildEnds;
use crate::process::{application, children};
use crate::system::{self, volumes};

/// Runs the application, then stops the machine.
pub fn run(boot: Boot) -> Result<()> {
    if let Err(error) = run_application(boot) {
        eprintln!("ukl: error: {error:#}");
    }
    power::stop()
}

fn run_application(mut boot: Boot) -> Result<()> {
    let args = env::args_os().skip(1).map(OsStringExt::into_vec);
    let variables = env::vars_os().map(|(key, value)| (key.into_vec(), value.into_vec()));
    command_line::apply(&mut boot, args, variables)?;
    system::prepare(&boot)?;

    let exit = supervise(&boot, console_streams(&boot)?);

    buttons::forget_application();
    children::end_all();
    let unmounted = volumes::unmount(&boot);
    eprintln!("ukl: the application ended with status {}", exit?.status());
    unmounted
}

/// Starts the application, and waits until it has ended.
fn supervise(boot: &Boot, streams: ChildEnds) -> Result<Exit> {
    let application = application::start(boot, streams)?;
    buttons::watch(application.pid)?;
    application.wait()
}

/// The kernel opens the console, for reading and writing, as each of init's own streams.
fn console_streams(boot: &Boot) -> io::Result<ChildEnds> {
    // Only the console's owner can open it again, as /dev/stdout.
    if let Some((user, _)) = boot.user {
        fchown(io::stderr(), Some(user), None)?;
    }
    let console = || io::stderr().as_fd().try_clone_to_owned();
    Ok(ChildEnds { stdin: console()?, stdout: console()?, stderr: console()? })
}
