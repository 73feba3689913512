//! A boot from an exported image, with no `run` to talk to. The console stands in for the host.

mod buttons;
mod command_line;
mod power;
mod urunc;

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::{env, io};

use anyhow::Result;
use ukl_protocol::Boot;

use crate::process::main_process::{self, Ending};
use crate::process::streams::ChildEnds;
use crate::process::{application, children, reboot};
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

    let ending = system::prepare(&boot).and_then(|()| supervise(&boot));
    children::end_all();
    let synced = volumes::close_all();

    let ending = ending?;
    if let Some(note) = ending.note {
        eprintln!("ukl: {note}");
    }
    eprintln!("ukl: the application ended with status {}", ending.exit.status());
    synced
}

/// Starts the application, and waits until it has ended.
fn supervise(boot: &Boot) -> Result<Ending> {
    reboot::catch();
    let application = application::start(boot, console_streams()?)?;
    buttons::watch(boot.stop_signal.unwrap_or(libc::SIGTERM))?;
    main_process::wait(boot, application)
}

/// The kernel opens the console, for reading and writing, as each of init's own streams.
fn console_streams() -> io::Result<ChildEnds> {
    let console = || io::stderr().as_fd().try_clone_to_owned();
    Ok(ChildEnds {
        stdin: console()?,
        stdout: console()?,
        stderr: console()?,
        is_controlling: false,
    })
}
