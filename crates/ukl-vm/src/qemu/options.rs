//! A machine, as QEMU's options.
//!
//! Files and channels reach QEMU as inherited descriptors. No path of the user's is ever part
//! of an option, so none needs escaping.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};
use ukl_host::{process, tools};

use super::PROGRAM;
use crate::command_line::{clock_arguments, log_arguments};
use crate::tap::open_vhost;
use crate::{Accel, Card, Clock, Device, Machine, Platform, kernel_command_line};

/// The name by which QEMU's monitor knows the user-mode network.
pub const USER_NETWORK_ID: &str = "net";

/// The name by which it knows the interface of a [`Device::Cable`].
pub const CABLE_ID: &str = "cable-interface";

/// QEMU's ends of the channels to it.
pub struct Channels {
    pub console: UnixStream,
    pub port: UnixStream,
    pub qmp: UnixStream,
}

/// A command line under construction, and the descriptors that it names.
struct Options {
    command: Command,
    inherited: Vec<OwnedFd>,
    board: Board,
}

/// What the devices plug into.
#[derive(Clone, Copy)]
enum Board {
    Microvm,
    /// It has a PCI bus, and `microvm`'s quick firmware.
    QuickPc,
    /// It has a whole BIOS and ACPI, and boots more slowly.
    Pc,
}

impl Board {
    fn of(machine: &Machine) -> Self {
        let is_e1000 = |device: &Device| matches!(device, Device::Cable { card: Card::E1000, .. });
        match (machine.devices.iter().any(is_e1000), machine.pci) {
            (true, _) => Self::Pc,
            (false, true) => Self::QuickPc,
            (false, false) => Self::Microvm,
        }
    }
}

/// The command that runs `machine`.
pub fn command_for(machine: &Machine, channels: Channels) -> Result<Command> {
    let board = Board::of(machine);
    let mut options = Options { command: process::command(PROGRAM), inherited: Vec::new(), board };
    options.add_board(machine);
    options.add_execution(machine)?;
    options.add_kernel(machine)?;
    options.add_channels(&channels)?;
    for device in &machine.devices {
        options.add_device(device, machine.execution.accel)?;
    }
    Ok(options.finish())
}

impl Options {
    fn add_board(&mut self, machine: &Machine) {
        self.command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        self.add("-display", "none");
        // The host's tools can then tell the CPUs' threads from the rest.
        self.add("-name", "ukl,debug-threads=on");
        let acpi = if machine.acpi { "on" } else { "off" };
        match self.board {
            Board::Microvm => {
                self.add("-machine", &format!("microvm,acpi={acpi},rtc=on"));
                self.add_nmi_reason_port();
            }
            Board::QuickPc => {
                self.add("-machine", "pc,acpi=off,smm=off,vmport=off");
                self.add("-bios", "qboot.rom");
            }
            Board::Pc => self.add("-machine", "pc"),
        }
        // No machine boots from the network, so none needs the ROM for that.
        self.add("-global", "pci-device.romfile=");
        self.add_cpus(machine);
        self.add("-m", &format!("{}M", machine.memory_mib));
        self.add("-global", "virtio-mmio.force-legacy=false");
        self.add_virtio("rng", "id=rng");
    }

    /// An emulator that can have only one CPU leaves out the guest's memory barriers, although its
    /// devices run on another thread. A virtio ring can then miss a notification, and stop for good.
    /// An empty second socket brings the barriers back. Without ACPI, the guest cannot see it.
    fn add_cpus(&mut self, machine: &Machine) {
        let is_lone_emulated_cpu = machine.execution.accel == Accel::Tcg && machine.cpus.get() == 1;
        if is_lone_emulated_cpu && matches!(self.board, Board::Microvm) && !machine.acpi {
            self.add("-smp", "1,sockets=2,maxcpus=2");
        } else {
            self.add("-smp", &machine.cpus.to_string());
        }
    }

    /// Without this port, Linux takes any NMI for an error of the PCI bus, and does not panic. Its
    /// one set bit is the interval timer's output, which a calibration waits for.
    fn add_nmi_reason_port(&mut self) {
        self.add("-chardev", "null,id=nowhere");
        self.add("-device", "isa-debugcon,chardev=nowhere,iobase=0x61,readback=0x20");
    }

    fn add_execution(&mut self, machine: &Machine) -> Result<()> {
        let execution = machine.execution;
        let parallel = || machine.cpus.get() == 1 || execution.parallel || threads_are_safe();
        match execution.accel {
            Accel::Kvm => self.add("-accel", "kvm"),
            Accel::Tcg if execution.clock == Clock::Ticks => {
                self.add("-accel", "tcg,thread=single")
            }
            Accel::Tcg if parallel() => self.add("-accel", "tcg,thread=multi"),
            Accel::Tcg => self.add("-accel", "tcg,thread=single"),
            Accel::Icount => {
                self.add("-accel", "tcg,thread=single");
                self.add("-icount", "shift=0");
            }
        }
        let best_cpu = if execution.accel == Accel::Kvm { "host" } else { "max" };
        self.add("-cpu", execution.cpu_model.unwrap_or(best_cpu));

        if let Some(plugin) = execution.plugin {
            let library = self.inherit_file(plugin.library)?;
            let table = self.inherit_file(plugin.table)?;
            self.add("-plugin", &format!("file={library},table={table}"));
        }
        if let Some(listener) = execution.debugger {
            let fd = self.inherit(listener)?;
            self.add("-chardev", &format!("socket,id=gdb,fd={fd},server=on,wait=off,nodelay=on"));
            self.add("-gdb", "chardev:gdb");
            self.command.arg("-S");
        }
        Ok(())
    }

    fn add_kernel(&mut self, machine: &Machine) -> Result<()> {
        let kernel = self.inherit_file(machine.kernel)?;
        self.add("-kernel", &kernel);
        let initramfs = self.inherit_file(machine.initramfs)?;
        self.add("-initrd", &initramfs);
        let mut command_line = kernel_command_line(Platform::Qemu(machine.execution.accel));
        command_line += log_arguments(machine.quiet);
        command_line += clock_arguments(machine.execution.clock);
        for argument in machine.execution.kernel_arguments {
            command_line += &format!(" {argument}");
        }
        self.add("-append", &command_line);
        if let Some(saved) = machine.saved {
            let fd = self.inherit(open(saved)?)?;
            self.add("-incoming", &format!("fd:{fd}"));
        }
        Ok(())
    }

    fn add_channels(&mut self, channels: &Channels) -> Result<()> {
        let sockets =
            [("console", &channels.console), ("port", &channels.port), ("qmp", &channels.qmp)];
        for (id, socket) in sockets {
            let fd = self.inherit(socket)?;
            self.add("-chardev", &format!("socket,id={id},fd={fd}"));
        }
        self.add("-serial", "chardev:console");
        self.add("-mon", "chardev=qmp,mode=control");
        self.add_virtio("serial", "max_ports=2");
        self.add("-device", "virtserialport,chardev=port");
        Ok(())
    }

    fn add_device(&mut self, device: &Device, accel: Accel) -> Result<()> {
        match *device {
            Device::UserNetwork { mac } => {
                self.add("-netdev", &format!("user,id={USER_NETWORK_ID}"));
                self.add_virtio("net", &format!("netdev={USER_NETWORK_ID},mac={mac}"));
            }
            Device::Tap { queues, mac } => self.add_tap(queues, mac, accel)?,
            Device::Cable { socket, card, mac, tap_library } => {
                let fd = self.inherit(socket)?;
                let mut back_end = "socket";
                if let Some(library) = tap_library {
                    let library = self.inherit_file(library)?;
                    self.command.env("LD_PRELOAD", library);
                    back_end = "tap";
                }
                self.add("-netdev", &format!("{back_end},id=cable,fd={fd}"));
                let properties = format!("id={CABLE_ID},netdev=cable,mac={mac}");
                match card {
                    Card::Virtio => self.add_virtio("net", &properties),
                    // It would delay its interrupts by the host's clock.
                    Card::E1000 => {
                        self.add("-device", &format!("e1000,mitigation=off,{properties}"))
                    }
                }
            }
            Device::Folder { path, number, read_only } => {
                let path = self.inherit_file(path)?;
                let read_only = if read_only { "on" } else { "off" };
                let access = format!("security_model=none,multidevs=remap,readonly={read_only}");
                self.add("-fsdev", &format!("local,id=folder{number},path={path},{access}"));
                self.add_virtio("9p", &format!("fsdev=folder{number},mount_tag=folder{number}"));
            }
            Device::Disk { image, serial } => {
                let file = path_of(self.inherit(image)?);
                // Errors go to the guest. By default, a full host disk would pause it for ever.
                self.add_disk(serial, &format!("werror=report,file={file}"));
            }
            Device::ReadOnlyDisk { image, serial } => {
                let file = self.inherit_file(image)?;
                self.add_disk(serial, &format!("readonly=on,file={file}"));
            }
        }
        Ok(())
    }

    fn add_disk(&mut self, serial: usize, properties: &str) {
        self.add("-drive", &format!("id=disk{serial},if=none,format=raw,{properties}"));
        self.add_virtio("blk", &format!("drive=disk{serial},serial={serial}"));
    }

    fn add_tap(&mut self, queues: &[File], mac: &str, accel: Accel) -> Result<()> {
        let mut back_end = format!("tap,id=tap,fds={}", self.inherit_all(queues)?);
        if accel == Accel::Kvm
            && let Ok(vhosts) = queues.iter().map(|_| open_vhost()).collect::<io::Result<Vec<_>>>()
        {
            back_end += &format!(",vhost=on,vhostfds={}", self.inherit_all(&vhosts)?);
        }
        self.add("-netdev", &back_end);

        let mut properties = format!("netdev=tap,mac={mac}");
        if queues.len() > 1 {
            // Each queue has two rings, and the device has two more interrupts of its own.
            properties += &format!(",mq=on,vectors={}", 2 * queues.len() + 2);
        }
        self.add_virtio("net", &properties);
        Ok(())
    }

    fn add_virtio(&mut self, kind: &str, properties: &str) {
        let transport = match self.board {
            Board::Microvm => "device",
            Board::QuickPc | Board::Pc => "pci",
        };
        self.add("-device", &format!("virtio-{kind}-{transport},{properties}"));
    }

    fn add(&mut self, option: &str, value: &str) {
        self.command.args([option, value]);
    }

    /// The number that a copy of `descriptor` will have in QEMU.
    fn inherit(&mut self, descriptor: impl AsFd) -> Result<RawFd> {
        let copy = descriptor.as_fd().try_clone_to_owned()?;
        let number = copy.as_raw_fd();
        self.inherited.push(copy);
        Ok(number)
    }

    /// The numbers that copies of `files` will have in QEMU, with colons between them.
    fn inherit_all(&mut self, files: &[File]) -> Result<String> {
        let mut numbers = Vec::new();
        for file in files {
            numbers.push(self.inherit(file)?.to_string());
        }
        Ok(numbers.join(":"))
    }

    /// A plain path by which QEMU can read the file at `path`.
    fn inherit_file(&mut self, path: &Path) -> Result<String> {
        self.inherit(open(path)?).map(path_of)
    }

    fn finish(self) -> Command {
        let Self { mut command, inherited, .. } = self;
        let keep_open = move || {
            for descriptor in &inherited {
                fcntl_setfd(descriptor, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(keep_open) };
        command
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot open {}", path.display()))
}

fn path_of(descriptor: RawFd) -> String {
    format!("/proc/self/fd/{descriptor}")
}

/// Whether this QEMU can safely emulate each CPU on a thread of its own. In 7.2, one thread can keep
/// running code that the kernel has patched on another, and the guest then dies of a stray `int3`.
fn threads_are_safe() -> bool {
    let line = tools::version(PROGRAM).unwrap_or_default();
    let major = line.split(['.', ' ']).find_map(|word| word.parse::<u32>().ok());
    major.is_some_and(|major| major >= 9)
}
