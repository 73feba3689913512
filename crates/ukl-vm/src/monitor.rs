//! What the rest of ukl asks of the program that runs a machine.

use std::fs::File;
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

    /// Sends each CPU a non-maskable interrupt.
    fn send_nmi(&self) -> Result<()>;

    /// Under [`Accel::Kvm`](crate::Accel::Kvm), the times that the guest's CPUs have left it.
    fn exits(&self) -> Result<Exits>;

    /// Writes the machine's memory and devices to `file`, and leaves it paused.
    fn save(&self, file: &File) -> Result<()>;

    /// Lets a paused machine run on.
    fn unpause(&self) -> Result<()>;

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

/// VM exits, as KVM counts them. Those of no reason here include the writes of special registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exits {
    /// For any reason.
    pub all: u64,
    /// For an I/O port.
    pub port: u64,
    /// For memory-mapped I/O that the monitor had to answer.
    pub memory_mapped: u64,
    /// To sleep.
    pub halt: u64,
    /// For an interrupt of the host's, which is also how it delivers one to a running guest.
    pub interrupt: u64,
    /// For memory that the host had yet to map.
    pub page_fault: u64,
}

impl Exits {
    /// Those that have come after `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            all: self.all - earlier.all,
            port: self.port - earlier.port,
            memory_mapped: self.memory_mapped - earlier.memory_mapped,
            halt: self.halt - earlier.halt,
            interrupt: self.interrupt - earlier.interrupt,
            page_fault: self.page_fault - earlier.page_fault,
        }
    }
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
