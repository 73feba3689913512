//! A boot under `run`, which is at the other end of a virtio port.

mod host;
mod listener;
mod relay;
mod timekeeper;

use std::thread;

use anyhow::{Result, bail};
use ukl_protocol::{Boot, Exit, Frame, ToGuest, ToHost};

use self::host::Host;
use self::timekeeper::Timekeeper;
use crate::process::crash;
use crate::system::clock::Clock;
use crate::system::{self, kernel, log, volumes};

/// Runs the application and reports how it ended. This returns only if there is no port.
pub fn run(boot: &Boot) -> Result<()> {
    let host = Host::connect()?;
    let report = match run_application(boot, &host) {
        Ok(exit) => ToHost::Exited(exit),
        Err(error) => ToHost::Failed(format!("{error:#}")),
    };
    host.tell(report);

    // The host stops the machine once it has the report.
    loop {
        thread::park();
    }
}

fn run_application(boot: &Boot, host: &Host) -> Result<Exit> {
    if boot.quiet {
        host.tell(ToHost::Log(log::end_silence()?));
    }
    crash::install()?;
    system::prepare(boot)?;
    kernel::start_cpus()?;
    host.tell(ToHost::Ready);
    let Frame::Message(ToGuest::Start { unix_nanos }) = host.receive()? else {
        bail!("the host did not begin with Start");
    };
    let timekeeper = Timekeeper::new(Clock::set(unix_nanos)?);

    let exit = relay::run(boot, host, timekeeper);
    volumes::unmount(boot)?;
    exit
}
