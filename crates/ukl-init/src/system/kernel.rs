//! The running kernel's settings: modules, CPUs, sysctls, limits and entropy.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};
use ukl_protocol::Bytes;

use crate::bytes::path;

const FILE_LIMIT: u64 = 1 << 20;

pub fn load_modules(modules: &[Bytes]) -> Result<()> {
    for module in modules {
        let module = path(module);
        rustix::system::finit_module(File::open(module)?, c"", 0)
            .with_context(|| format!("cannot load {}", module.display()))?;
    }
    Ok(())
}

/// Starts the CPUs that the kernel was told to leave.
pub fn start_cpus() -> Result<()> {
    for number in 1.. {
        let switch = format!("/sys/devices/system/cpu/cpu{number}/online");
        let Ok(state) = fs::read(&switch) else { break };
        if state == b"0\n" {
            fs::write(&switch, "1").with_context(|| format!("cannot start CPU {number}"))?;
        }
    }
    Ok(())
}

pub fn sysctl(name: &str, value: &str) -> Result<()> {
    // As with sysctl(8), a name that has slashes may have dots that are not separators.
    let file = if name.contains('/') { name.to_owned() } else { name.replace('.', "/") };
    fs::write(format!("/proc/sys/{file}"), value)
        .with_context(|| format!("cannot set the sysctl {name} to `{value}`"))
}

/// Lifts the defaults that are too tight for a server.
pub fn raise_limits() -> Result<()> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(FILE_LIMIT), maximum: Some(FILE_LIMIT) })?;
    sysctl("fs.file-max", &FILE_LIMIT.to_string())?;
    // Without swap, the default heuristic refuses the fork behind a snapshot such as BGSAVE.
    sysctl("vm.overcommit_memory", "1")
}

/// Credits the host's seed, so that `getrandom` never blocks, even on a CPU without RDRAND.
pub fn add_entropy(seed: &[u8]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    const MAX_SEED: usize = 64;
    #[repr(C)]
    struct PoolInfo {
        bits: libc::c_int,
        size: libc::c_int,
        bytes: [u8; MAX_SEED],
    }

    let size = seed.len().min(MAX_SEED);
    let mut info = PoolInfo { bits: size as i32 * 8, size: size as i32, bytes: [0; MAX_SEED] };
    info.bytes[..size].copy_from_slice(&seed[..size]);
    let random = File::open("/dev/urandom")?;
    // SAFETY: `info` has the layout of rand_pool_info, with `size` readable bytes after it.
    match unsafe { libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &info) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Has the kernel's generator take in the pool now, and not in a minute.
pub fn reseed() -> io::Result<()> {
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    let random = File::open("/dev/urandom")?;
    // SAFETY: this request has no argument.
    match unsafe { libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
