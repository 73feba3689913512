//! What a server expects of the machine: file systems, files, limits, entropy and the time.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, Timespec, clock_settime};
use ukl_protocol::{Bytes, Names};

const FILE_LIMIT: u64 = 1 << 20;

const MOUNTS: [(&str, &str, &CStr); 6] = [
    ("devtmpfs", "/dev", c""),
    ("proc", "/proc", c""),
    ("sysfs", "/sys", c""),
    ("devpts", "/dev/pts", c"ptmxmode=0666"),
    ("tmpfs", "/dev/shm", c"mode=1777"),
    ("mqueue", "/dev/mqueue", c""),
];

/// Mounted if the kernel has made a place for them, as the tracing profile's does.
const KERNEL_MOUNTS: [(&str, &str); 3] =
    [("tracefs", "/sys/kernel/tracing"), ("debugfs", "/sys/kernel/debug"), ("bpf", "/sys/fs/bpf")];

/// Written unless the user supplied the file.
const DEFAULT_FILES: [(&str, &str); 3] = [
    ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
    ("/etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];

pub fn mount_all() -> Result<()> {
    for (kind, target, options) in MOUNTS {
        fs::create_dir_all(target)?;
        match mount(kind, target, kind, MountFlags::NOSUID, options) {
            // This kernel was built without it.
            Err(rustix::io::Errno::NODEV) => {}
            other => other.with_context(|| format!("cannot mount {target}"))?,
        }
    }
    Ok(())
}

pub fn configure(seed: &[u8], names: &Names) -> Result<()> {
    add_entropy(seed).context("cannot seed the entropy pool")?;

    for (kind, target) in KERNEL_MOUNTS.into_iter().filter(|(_, it)| Path::new(it).exists()) {
        mount(kind, target, kind, MountFlags::NOSUID, None).context(target)?;
    }
    // The root is a tmpfs already, and a mount on /tmp would hide the user's files there.
    for directory in ["/etc", "/root", "/run", "/tmp"] {
        fs::create_dir_all(directory)?;
    }
    rustix::fs::chmod("/", 0o755.into())?;
    rustix::fs::chmod("/tmp", 0o1777.into())?;
    let mut hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
    hosts.extend(names.hosts.iter().map(|(address, name)| format!("{address} {name}\n")));
    let servers: String =
        names.servers.iter().map(|server| format!("nameserver {server}\n")).collect();
    let name_files = [("/etc/hosts", hosts.as_str()), ("/etc/resolv.conf", servers.as_str())];
    for (path, text) in DEFAULT_FILES.into_iter().chain(name_files) {
        if !Path::new(path).exists() {
            fs::write(path, text).context(path)?;
        }
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }

    rustix::system::sethostname(names.hostname.as_bytes())?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(FILE_LIMIT), maximum: Some(FILE_LIMIT) })?;
    sysctl("fs.file-max", &FILE_LIMIT.to_string())?;
    // Without swap, the default heuristic refuses the fork behind a snapshot such as BGSAVE.
    sysctl("vm.overcommit_memory", "1")
}

/// Starts the CPUs that the kernel was told to leave.
pub fn start_cpus() -> Result<()> {
    for number in 1.. {
        let switch = format!("/sys/devices/system/cpu/cpu{number}/online");
        match fs::read(&switch).as_deref() {
            Ok(b"0\n") => {
                fs::write(&switch, "1").with_context(|| format!("cannot start CPU {number}"))?
            }
            Ok(_) => {}
            Err(_) => break,
        }
    }
    Ok(())
}

pub fn sysctl(name: &str, value: &str) -> Result<()> {
    // As with sysctl(8), a name that has slashes may have dots that are not separators.
    let path = if name.contains('/') { name.to_owned() } else { name.replace('.', "/") };
    fs::write(format!("/proc/sys/{path}"), value)
        .with_context(|| format!("cannot set the sysctl {name} to `{value}`"))
}

pub fn load_modules(modules: &[Bytes]) -> Result<()> {
    for module in modules.iter().map(|it| crate::path(it)) {
        rustix::system::finit_module(File::open(module)?, c"", 0)
            .with_context(|| format!("cannot load {}", module.display()))?;
    }
    Ok(())
}

pub fn set_clock(unix_nanos: u64) -> Result<()> {
    let now = Timespec::try_from(std::time::Duration::from_nanos(unix_nanos))?;
    clock_settime(ClockId::Realtime, now).context("cannot set the clock")
}

/// Credits the host's seed, so that `getrandom` never blocks, even on a CPU without RDRAND.
fn add_entropy(seed: &[u8]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    #[repr(C)]
    struct PoolInfo {
        bits: libc::c_int,
        size: libc::c_int,
        bytes: [u8; 64],
    }

    let size = seed.len().min(64);
    let mut info = PoolInfo { bits: size as i32 * 8, size: size as i32, bytes: [0; 64] };
    info.bytes[..size].copy_from_slice(&seed[..size]);
    let random = File::open("/dev/urandom")?;
    // SAFETY: `info` has the layout of rand_pool_info, with `size` readable bytes after it.
    match unsafe { libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &info) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
