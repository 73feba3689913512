//! What init is told: a plan, in the terms of the protocol.

use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use ukl_bundle::Bundle;
use ukl_manifest::Limit;
use ukl_protocol::{Boot, Bytes, Interface, Names, Transport, user_network};
use ukl_vm::{Accel, Clock};

use crate::{Access, Plan, Text};

const SEED_BYTES: usize = 64;

/// The description with which the init of `bundle` carries out `plan`.
pub fn describe(plan: &Plan, bundle: &Bundle) -> Result<Boot> {
    ensure!(
        plan.setup.is_empty() || bundle.protocol >= 2,
        "--setup needs a bundle of this release; build it again"
    );
    let mut boot = Boot {
        command: command(plan, bundle),
        launcher: plan.launcher,
        env: plan.env.iter().map(|(name, value)| (name.to_bytes(), value.to_bytes())).collect(),
        user: plan.user,
        groups: plan.groups.clone(),
        limits: plan.limits.iter().map(|(&limit, &value)| (limit as u32, value as u64)).collect(),
        sysctls: plan.sysctls.clone().into_iter().collect(),
        startup: plan.startup.iter().map(Text::to_bytes).collect(),
        setup: plan.setup.iter().map(Text::to_bytes).collect(),
        beside: plan.beside.iter().map(Text::to_bytes).collect(),
        terminal: plan.terminal,
        application: bundle.path.clone().into_bytes(),
        // A tracer or a debugger is an ordinary process.
        main_process: bundle.mode.is_ring0()
            && !bundle.root_images().is_empty()
            && plan.under.is_none(),
        ..Boot::default()
    };
    fit_file_limit(&mut boot);
    if let Some(workdir) = &plan.workdir {
        boot.workdir = bytes(workdir.as_path());
    }
    for volume in &plan.volumes {
        boot.volumes.push(bytes(volume.target.as_path()));
    }
    for disk in &plan.disks {
        boot.disks.push((bytes(&disk.source), bytes(disk.target.as_path())));
    }
    for module in plan.experiment.kernel.iter().flat_map(|kernel| &kernel.modules) {
        boot.modules.push(bytes(&module_path(module)));
    }

    if plan.access == Access::Exported {
        // An exported image has no seed, because every boot of it would have the same one.
        boot.transport = Transport::Console;
        boot.names = names_on_any_network();
    } else {
        boot.transport = Transport::VirtioPort;
        boot.names = user_network::names();
        boot.quiet = is_quiet(plan, bundle);
        // The other clocks are meant to differ from the host's.
        boot.keep_time = plan.accel != Accel::Icount && plan.experiment.clock == Clock::Best;
        boot.interfaces.push(user_network::interface());
        boot.seed = seed()?;
    }
    if let Some(addressing) = plan.ip.clone() {
        boot.interfaces.push(Interface { mac: None, addressing, fallback: false });
    }
    Ok(boot)
}

/// Linux allows no process more open files than a sysctl says, and that has no "unlimited".
fn fit_file_limit(boot: &mut Boot) {
    const CEILING: &str = "fs.nr_open";
    const DEFAULT_CEILING: u64 = 1 << 20;
    let chosen = boot.sysctls.iter().find(|(name, _)| name.replace('/', ".") == CEILING);
    let chosen = chosen.and_then(|(_, value)| value.parse().ok());

    for (_, limit) in
        boot.limits.iter_mut().filter(|(resource, _)| *resource == Limit::Nofile as u32)
    {
        if *limit == u64::MAX {
            *limit = chosen.unwrap_or(DEFAULT_CEILING);
        } else if *limit > DEFAULT_CEILING && chosen.is_none() {
            boot.sysctls.push((CEILING.into(), limit.to_string()));
        }
    }
}

/// The addresses of the user-mode network could be anybody's on another.
fn names_on_any_network() -> Names {
    let hostname = user_network::names().hostname;
    Names { hosts: vec![(Ipv4Addr::LOCALHOST, hostname.clone())], hostname, servers: Vec::new() }
}

/// Random bytes for a guest's entropy pool.
pub fn seed() -> Result<Bytes> {
    let mut seed = vec![0; SEED_BYTES];
    getrandom(&mut seed[..], GetRandomFlags::empty())?;
    Ok(seed)
}

/// Whether the kernel boots quietly. That needs an init that ends the silence, and one of our own
/// kernels. A snapshot's has booted already.
pub fn is_quiet(plan: &Plan, bundle: &Bundle) -> bool {
    !bundle.has_first_protocol() && plan.experiment.kernel.is_none() && plan.snapshot.is_none()
}

/// Where the guest has the kernel module that the host has at `module`.
pub fn module_path(module: &Path) -> PathBuf {
    Path::new("/").join(module.file_name().unwrap_or_default())
}

/// The first process's path, then its arguments.
fn command(plan: &Plan, bundle: &Bundle) -> Vec<Bytes> {
    let mut words = Vec::new();
    if let Some(under) = &plan.under {
        // The application's words reach the shell as arguments, never as part of the script.
        let script = [b"exec ", &under.to_bytes()[..], b" \"$@\""].concat();
        words.extend([b"/bin/sh".into(), b"-c".into(), script, b"sh".into()]);
    }
    if plan.entrypoint.is_empty() {
        words.push(bundle.path.clone().into_bytes());
    }
    words.extend(plan.entrypoint.iter().chain(&plan.args).map(Text::to_bytes));
    words
}

fn bytes(path: &Path) -> Bytes {
    path.as_os_str().as_bytes().to_vec()
}
