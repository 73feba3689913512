//! What a virtual machine is, whichever monitor runs it.

use std::fs::File;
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
    /// What [`Monitor::save`](crate::Monitor::save) wrote of such a machine. It goes on from there,
    /// in place of booting.
    pub saved: Option<&'a Path>,
    /// Its CPUs.
    pub cpus: NonZeroU8,
    /// Its memory, in mebibytes.
    pub memory_mib: u64,
    /// Its network interfaces and disks, in the order in which they are attached.
    pub devices: Vec<Device<'a>>,
    /// Whether ACPI describes the devices, for a kernel that cannot take them from its command line.
    pub acpi: bool,
    /// Whether the devices are on a PCI bus, where each of their queues has its own interrupt.
    pub pci: bool,
    /// Whether the kernel keeps its log off the console until it panics, or is told otherwise. Each
    /// byte on a serial port costs two VM exits.
    pub quiet: bool,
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
    /// What the kernel tells the time by.
    pub clock: Clock,
    /// More words for the kernel's command line.
    pub kernel_arguments: &'a [&'a str],
    /// A listening socket. The machine waits for gdb to connect, before its first instruction.
    pub debugger: Option<BorrowedFd<'a>>,
    /// Code that watches the emulator.
    pub plugin: Option<Plugin<'a>>,
}

/// A plugin of QEMU's emulator.
#[derive(Clone, Copy, Debug)]
pub struct Plugin<'a> {
    /// Its shared library.
    pub library: &'a Path,
    /// The file that it writes its findings to. It gets a path to that as its argument `table`.
    pub table: &'a Path,
}

/// What a machine's kernel tells the time by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// The best counter that it finds.
    #[default]
    Best,
    /// Only the interrupts of the PC's interval timer. A program that takes that timer over can
    /// stop the guest's time, and move it on a tick at a time. Emulated CPUs take turns.
    Ticks,
}

/// What kind of interface a [`Device::Cable`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    /// virtio-net.
    Virtio,
    /// Intel's 82540EM. It makes the machine a PC, so the kernel needs PCI and ACPI.
    E1000,
}

/// A device, which is virtio unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum Device<'a> {
    /// An interface on the monitor's own user-mode network, which needs no privilege.
    UserNetwork {
        /// Its hardware address.
        mac: &'a str,
    },
    /// An interface on a tap device of the host's. Under KVM it uses vhost-net, if that opens.
    Tap {
        /// The device's queues, attached. More than one needs [`Machine::pci`].
        queues: &'a [File],
        /// Its hardware address.
        mac: &'a str,
    },
    /// An interface whose cable is a stream socket. Each Ethernet frame follows its length, which
    /// is four bytes in network order.
    Cable {
        /// The machine's end.
        socket: BorrowedFd<'a>,
        /// Its kind.
        card: Card,
        /// Its hardware address.
        mac: &'a str,
        /// A shared library that makes the monitor take the socket for a tap device. The card then
        /// has offloads, and each frame begins with virtio-net's header.
        tap_library: Option<&'a Path>,
    },
    /// A folder of the host's, which the guest can mount with 9p.
    Folder {
        /// Its path.
        path: &'a Path,
        /// Its tag is `folder` and this number.
        number: usize,
        /// Whether the monitor refuses every write.
        read_only: bool,
    },
    /// A disk that cannot be written, which any number of machines can share.
    ReadOnlyDisk {
        /// Its raw image.
        image: &'a Path,
        /// As for [`Device::Disk`].
        serial: usize,
    },
    /// A disk.
    Disk {
        /// Its raw image, open for writing.
        image: BorrowedFd<'a>,
        /// Its serial number, by which the guest tells it from the others.
        serial: usize,
    },
}
