//! QEMU's command line.
//!
//! Files and channels reach QEMU as inherited descriptors. No path of the user's is ever part
//! of an option, so none needs escaping.

use std::fs::File;
use std::io::PipeReader;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use ukl_host::process::{Group, command};
use ukl_manifest::Size;
use ukl_protocol::user_network::MAC as USER_NETWORK_MAC;

use crate::{Spec, accel};

/// The name by which the monitor knows the network.
pub const NETDEV: &str = "net";

/// Without ACPI, microvm has eight virtio slots, and three are always taken.
const FREE_SLOTS: usize = 5;
const MAX_CPUS: u8 = 64;

/// Any oops stops the machine: in ring 0, nothing can be trusted after one.
const KERNEL_ARGS: &str = "console=ttyS0 panic=-1 oops=panic reboot=t cryptomgr.notests";

/// A running QEMU, which is killed on drop, and our ends of its channels.
pub struct Qemu {
    pub process: Group,
    pub messages: PipeReader,
    pub console: UnixStream,
    pub port: UnixStream,
    pub monitor: UnixStream,
}

pub fn start(spec: &Spec, kernel: &Path, initramfs: &File) -> Result<Qemu> {
    ensure!(
        spec.volumes.len() + spec.tap.iter().len() <= FREE_SLOTS,
        "a guest can have at most {FREE_SLOTS} volumes, or one fewer with a tap device"
    );
    ensure!(spec.cpus.get() <= MAX_CPUS, "a guest can have at most {MAX_CPUS} CPUs");
    let kernel = File::open(kernel).with_context(|| format!("cannot open {}", kernel.display()))?;

    let mut inherited = Vec::new();
    let mut inherit = |fd: BorrowedFd| -> Result<i32> {
        let copy: OwnedFd = fd.try_clone_to_owned()?;
        let number = copy.as_raw_fd();
        inherited.push(copy);
        Ok(number)
    };
    let mut qemu = command("qemu-system-x86_64");
    let mut channel = |id: &str| -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        qemu.args(["-chardev", &format!("socket,id={id},fd={}", inherit(theirs.as_fd())?)]);
        Ok(ours)
    };
    let (console, port, monitor) = (channel("console")?, channel("port")?, channel("monitor")?);

    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
    let acpi = if spec.acpi { "on" } else { "off" };
    qemu.args(["-machine", &format!("microvm,acpi={acpi},rtc=on")]);
    qemu.args(
        spec.accel.qemu_args(spec.cpus.get() == 1 || spec.parallel || accel::threads_are_safe()),
    );
    qemu.args(["-cpu", spec.cpu_model.as_deref().unwrap_or(spec.accel.best_cpu())]);
    qemu.args([
        "-smp",
        &spec.cpus.to_string(),
        "-m",
        &format!("{}M", spec.memory.0 / Size::mebibytes(1).0),
    ]);
    qemu.args(["-kernel", &format!("/proc/self/fd/{}", inherit(kernel.as_fd())?)]);
    qemu.args(["-initrd", &format!("/proc/self/fd/{}", inherit(initramfs.as_fd())?)]);
    qemu.args(["-append", &format!("{KERNEL_ARGS} {}", spec.accel.kernel_args())]);
    qemu.args(["-serial", "chardev:console", "-mon", "chardev=monitor,mode=control"]);
    qemu.args(["-global", "virtio-mmio.force-legacy=false", "-device", "virtio-rng-device"]);
    qemu.args([
        "-device",
        "virtio-serial-device,max_ports=2",
        "-device",
        "virtserialport,chardev=port",
    ]);
    qemu.args([
        "-netdev",
        &format!("user,id={NETDEV}"),
        "-device",
        &format!("virtio-net-device,netdev={NETDEV},mac={USER_NETWORK_MAC}"),
    ]);
    if let Some(tap) = &spec.tap {
        qemu.args(["-netdev", &format!("tap,id=tap,fd={}", inherit(tap.as_fd())?)]);
        qemu.args(["-device", &format!("virtio-net-device,netdev=tap,mac={}", tap.mac)]);
    }
    if let Some(listener) = &spec.debugger {
        let fd = inherit(listener.as_fd())?;
        qemu.args(["-chardev", &format!("socket,id=gdb,fd={fd},server=on,wait=off,nodelay=on")]);
        qemu.args(["-gdb", "chardev:gdb", "-S"]);
    }
    for (index, volume) in spec.volumes.iter().enumerate() {
        let fd = inherit(volume.as_fd())?;
        // Errors go to the guest. By default, a full host disk would pause it for ever.
        qemu.args([
            "-drive",
            &format!("id=disk{index},if=none,format=raw,werror=report,file=/proc/self/fd/{fd}"),
        ]);
        qemu.args(["-device", &format!("virtio-blk-device,drive=disk{index},serial={index}")]);
    }

    let (messages, writer) = std::io::pipe()?;
    qemu.stdout(writer.try_clone()?).stderr(writer);
    let keep_open =
        move || Ok(inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?);
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { qemu.pre_exec(keep_open) };
    let process = Group::spawn(&mut qemu, Signal::KILL)?;
    Ok(Qemu { process, messages, console, port, monitor })
}
