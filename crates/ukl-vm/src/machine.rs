//! What a virtual machine is, whichever monitor runs it.

use std::num::NonZeroU8;
use std::os::fd::BorrowedFd;
use std::path::Path;

use crate::Accel;

/// The hardware of one boot. Besides its `devices`, every machine has a serial console and a
/// source of entropy, and one that is started here has a virtio-serial port.
#[derive(Clone, Debug)]
pub struct Machine<'a> {
    /// The kernel.
    pub kernel: &'a Path,
    /// The archive of its first files.
    pub initramfs: &'a Path,
    /// Its CPUs.
    pub cpus: NonZeroU8,
    /// Its memory, in mebibytes.
    pub memory_mib: u64,
    /// Its network interfaces and disks, in the order in which they are attached.
    pub devices: Vec<Device<'a>>,
    /// Whether ACPI describes the devices, for a kernel that cannot take them from its command line.
    pub acpi: bool,
    /// How its instructions are run.
    pub execution: Execution<'a>,
}

/// How a machine's instructions are run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Execution<'a> {
    /// The accelerator.
    pub accel: Accel,
    /// The monitor's name for the CPU, if not the best that it has.
    pub cpu_model: Option<&'a str>,
    /// Whether emulated CPUs run at the same time, even on a QEMU where that can crash the guest.
    pub parallel: bool,
    /// A listening socket. The machine waits for gdb to connect, before its first instruction.
    pub debugger: Option<BorrowedFd<'a>>,
}

/// A virtio device.
#[derive(Clone, Copy, Debug)]
pub enum Device<'a> {
    /// An interface on the monitor's own user-mode network, which needs no privilege.
    UserNetwork {
        /// Its hardware address.
        mac: &'a str,
    },
    /// An interface on a tap device of the host's.
    Tap {
        /// The device, attached.
        device: BorrowedFd<'a>,
        /// Its hardware address.
        mac: &'a str,
    },
    /// A disk.
    Disk {
        /// Its raw image, open for writing.
        image: BorrowedFd<'a>,
        /// Its serial number, by which the guest tells it from the others.
        serial: usize,
    },
}
