//! A boot under `run`, which is at the other end of a virtio port.

mod host;
mod listener;
mod relay;
mod timekeeper;

use std::thread;

use anyhow::{Result, bail};
use ukl_protocol::{Boot, Exit, Frame, ToGuest, ToHost};

use self::host::Host;
use self::relay::Relay;
use self::timekeeper::Timekeeper;
use crate::process::{children, crash, reboot};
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

/// However far the boot comes, the volumes are synced before anything waits for the host.
fn run_application(boot: &Boot, host: &Host) -> Result<Exit> {
    let mut relay = Relay::new(host);
    let result = match prepare(boot, host) {
        Ok(Some(timekeeper)) => relay.run(boot, timekeeper),
        Ok(None) => Ok(Exit::Signal(libc::SIGKILL as u8)),
        Err(error) => Err(error),
    };

    children::end_all();
    let synced = volumes::close_all();
    relay.finish();
    synced?;
    host.tell(ToHost::Synced);
    result
}

/// Readies the system, and waits for the host's word. `None` means that the run is called off.
fn prepare(boot: &Boot, host: &Host) -> Result<Option<Timekeeper>> {
    if boot.quiet {
        host.tell(ToHost::Log(log::end_silence()?));
    }
    crash::install()?;
    reboot::catch();
    system::prepare(boot)?;
    kernel::start_cpus()?;
    host.tell(ToHost::Ready);
    match host.receive()? {
        Frame::Message(ToGuest::Start { unix_nanos }) => {
            Ok(Some(Timekeeper::new(Clock::set(unix_nanos)?)))
        }
        Frame::Message(ToGuest::Kill) => Ok(None),
        _ => bail!("the host did not begin with Start"),
    }
}
