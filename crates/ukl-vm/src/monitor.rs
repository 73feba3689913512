//! What the rest of ukl asks of the program that runs a machine.

use std::net::{SocketAddr, SocketAddrV4};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::Result;

/// A virtual machine monitor, with its machine running. Any thread may use it.
pub trait Monitor: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// Listens on a port of the host's for the guest. Returns a warning if that works only poorly.
    fn forward(&self, forward: Forward) -> Result<Option<String>>;

    /// Under [`Accel::Icount`](crate::Accel::Icount), the instructions that the guest has run.
    fn instructions(&self) -> Result<u64>;

    /// Gives the machine's [`Device::Cable`](crate::Device::Cable) a carrier, or takes it away.
    fn set_link(&self, is_up: bool) -> Result<()>;

    /// Waits for a monitor that is ending by itself.
    fn wait(&self) -> Result<ExitStatus>;

    /// Stops the machine at once. The first call returns the lines that the monitor has printed.
    fn stop(&self) -> Vec<String>;
}

/// A machine that has been started, and our ends of its channels.
///
/// It stops when the monitor is stopped or dropped, or when the thread that started it ends.
pub struct Started {
    /// Its monitor.
    pub monitor: Arc<dyn Monitor>,
    /// Its serial console.
    pub console: UnixStream,
    /// Its virtio-serial port.
    pub port: UnixStream,
}

/// A port of the host's that leads to the guest, on the user-mode network.
#[derive(Clone, Copy, Debug)]
pub struct Forward {
    /// Where the host listens.
    pub host: SocketAddr,
    /// Where the guest does.
    pub guest: SocketAddrV4,
    /// UDP in place of TCP.
    pub udp: bool,
}
