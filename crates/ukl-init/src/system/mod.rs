//! What a server expects of the machine: file systems, files, limits, entropy and the time.

pub mod accounts;
pub mod clock;
pub mod copy;
mod disks;
pub mod files;
pub mod kernel;
pub mod log;
pub mod mounts;
pub mod new_volumes;
pub mod peers;
mod root;
mod shares;
pub mod volumes;

use anyhow::{Context, Result};
use ukl_protocol::Boot;

use crate::bytes::path;
use crate::network;

/// Does all that comes before the first process, whatever the transport.
pub fn prepare(boot: &Boot) -> Result<()> {
    kernel::add_entropy(&boot.seed).context("cannot seed the entropy pool")?;
    for details in &boot.touch_ups {
        copy::touch_up(path(&details.path), details)?;
    }
    if !boot.root.is_empty() {
        root::enter(&boot.root)?;
    }
    mounts::mount_tracing()?;
    files::create(&boot.names)?;
    if !boot.peers.is_empty() {
        peers::record(&boot.peers)?;
    }
    rustix::system::sethostname(boot.names.hostname.as_bytes())?;
    kernel::raise_limits()?;
    network::configure(&boot.interfaces)?;
    if !boot.root.is_empty() {
        root::behave_as_container(&boot.names.hostname)?;
    }
    for (name, value) in &boot.sysctls {
        kernel::sysctl(name, value)?;
    }
    volumes::mount(boot)
}
