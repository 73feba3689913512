//! PID 1 of the guest, in ring 3. It prepares the system, runs the application, relays its
//! streams and signals, and reports how it ended.

mod children;
mod command_line;
mod crash;
mod dhcp;
mod errands;
mod host;
mod network;
mod relay;
mod sampler;
mod standalone;
mod supervise;
mod system;
mod volumes;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use ukl_protocol::{BOOT_PATH, Boot, Exit, Frame, ToGuest, ToHost, Transport};

use crate::host::Host;

fn main() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return match (env::args().nth(1).as_deref(), env::args().nth(2)) {
            (Some(crash::ARGUMENT), Some(pid)) => crash::record(&pid),
            _ => bail!("this program only runs as the first process of a ukl guest"),
        };
    }

    // Until the host is connected, an error goes to the console and panics the kernel.
    let boot = Boot::from_json(&fs::read(BOOT_PATH).context(BOOT_PATH)?)?;
    fs::remove_file(BOOT_PATH)?;
    system::mount_all()?;
    system::load_modules(&boot.modules)?;
    if boot.transport == Transport::Console {
        return standalone::run(boot);
    }

    let host = Host::connect()?;
    host.tell(match run(&boot, &host) {
        Ok(exit) => ToHost::Exited(exit),
        Err(error) => ToHost::Failed(format!("{error:#}")),
    });

    // The host stops the machine once it has the report.
    loop {
        thread::park();
    }
}

fn run(boot: &Boot, host: &Host) -> Result<Exit> {
    crash::install()?;
    prepare(boot)?;
    system::start_cpus()?;
    host.tell(ToHost::Ready);
    let Frame::Message(ToGuest::Start { unix_nanos }) = host.receive()? else {
        bail!("the host did not begin with Start");
    };
    system::set_clock(unix_nanos)?;

    let exit = relay::run(boot, host);
    volumes::unmount(boot)?;
    exit
}

/// All that comes before the first process.
fn prepare(boot: &Boot) -> Result<()> {
    system::configure(&boot.seed, &boot.names)?;
    network::configure(boot)?;
    for (name, value) in &boot.sysctls {
        system::sysctl(name, value)?;
    }
    volumes::mount(boot)
}

/// Polls for a device that the kernel adds in the background.
fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(20);
    while Instant::now() < deadline {
        if let Some(found) = find() {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(1));
    }
    bail!("{what} did not appear")
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}
