//! The kernel's own file systems.

use std::ffi::CStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

struct Mount {
    kind: &'static str,
    target: &'static str,
    options: &'static CStr,
}

const ESSENTIAL: [Mount; 6] = [
    Mount { kind: "devtmpfs", target: "/dev", options: c"" },
    Mount { kind: "proc", target: "/proc", options: c"" },
    Mount { kind: "sysfs", target: "/sys", options: c"" },
    Mount { kind: "devpts", target: "/dev/pts", options: c"ptmxmode=0666" },
    Mount { kind: "tmpfs", target: "/dev/shm", options: c"mode=1777" },
    Mount { kind: "mqueue", target: "/dev/mqueue", options: c"" },
];

const TRACING: [Mount; 3] = [
    Mount { kind: "tracefs", target: "/sys/kernel/tracing", options: c"" },
    Mount { kind: "debugfs", target: "/sys/kernel/debug", options: c"" },
    Mount { kind: "bpf", target: "/sys/fs/bpf", options: c"" },
];

impl Mount {
    fn mount(&self) -> Result<(), Errno> {
        mount(self.kind, self.target, self.kind, MountFlags::NOSUID, self.options)
    }
}

/// Mounts /dev, /proc, /sys and those below them that any program may expect.
pub fn mount_essential() -> Result<()> {
    for file_system in &ESSENTIAL {
        fs::create_dir_all(file_system.target)?;
        match file_system.mount() {
            // This kernel was built without it.
            Err(Errno::NODEV) => {}
            other => other.with_context(|| format!("cannot mount {}", file_system.target))?,
        }
    }
    Ok(())
}

/// Mounts what tracers use, if the kernel has made a place for it, as the tracing profile's does.
pub fn mount_tracing() -> Result<()> {
    for file_system in &TRACING {
        if Path::new(file_system.target).exists() {
            file_system.mount().context(file_system.target)?;
        }
    }
    Ok(())
}
