//! PID 1 of the guest, in ring 3. It prepares the system, runs the application, relays its
//! streams and signals, and reports how it ended.
//!
//! The [`Boot`] file says what to run, how to address the network, and which transport leads to
//! whoever runs the machine. Each transport has a module, [`virtio_port`] or [`console`], which
//! takes the guest from there to its end with the help of the others.

mod agent;
mod bytes;
mod console;
mod devices;
mod network;
mod process;
mod system;
mod virtio_port;

use std::{env, fs};

use anyhow::{Context, Result, bail};
use ukl_protocol::{BOOT_PATH, Boot, Transport};

use crate::process::crash;

fn main() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return run_as_core_dump_helper();
    }

    // Until a transport takes over, an error goes to the console and panics the kernel.
    let boot = Boot::from_json(&fs::read(BOOT_PATH).context(BOOT_PATH)?)?;
    fs::remove_file(BOOT_PATH)?;
    system::mounts::mount_essential()?;
    system::kernel::load_modules(&boot.modules)?;

    match boot.transport {
        Transport::VirtioPort => virtio_port::run(&boot),
        Transport::Console => console::run(boot),
    }
}

/// The kernel runs this program again whenever a process crashes.
fn run_as_core_dump_helper() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.as_slice() {
        [flag, pid, ..] if flag == crash::ARGUMENT => crash::record(pid),
        _ => bail!("this program only runs as the first process of a ukl guest"),
    }
}
