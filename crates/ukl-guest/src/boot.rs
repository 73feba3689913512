//! What init is told: a plan, in the terms of the protocol.

use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use ukl_bundle::Bundle;
use ukl_manifest::Limit;
use ukl_protocol::{Boot, Bytes, HealthCheck, Interface, Names, Share, Transport, user_network};
use ukl_vm::{Accel, Clock};

use crate::{Access, Plan, SharedFolder, Text, terminal};

const SEED_BYTES: usize = 64;

/// The description with which the init of `bundle` carries out `plan`.
pub fn describe(plan: &Plan, bundle: &Bundle) -> Result<Boot> {
    let needs_new_init = !plan.setup.is_empty() || !plan.shares.is_empty() || plan.tty;
    ensure!(
        !needs_new_init || bundle.has_root_protocol(),
        "--setup, --share and --tty need a bundle of this release; build it again"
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
        window: plan.tty.then(terminal::window),
        stop_signal: plan.stop_signal.map(|signal| signal.0),
        // Only `ps` and `wait` would want the verdict.
        health: plan
            .health
            .as_ref()
            .filter(|_| plan.access == Access::Agent)
            .map(health_check)
            .transpose()?,
        application: bundle.path.clone().into_bytes(),
        // A tracer or a debugger is an ordinary process.
        main_process: bundle.mode.is_ring0()
            && !bundle.root_images().is_empty()
            && plan.under.is_none(),
        ..Boot::default()
    };
    let launch = &bundle.launch;
    let default_args = launch.default_args.iter().map(|arg| arg.clone().into_bytes());
    if launch.is_replaceable && !plan.args.iter().map(Text::to_bytes).eq(default_args) {
        boot.default_program = Some(boot.command.len() - plan.args.len() - 1);
    }
    fit_file_limit(&mut boot);
    if let Some(workdir) = &plan.workdir {
        boot.workdir = bytes(workdir.as_path());
    }
    for volume in &plan.volumes {
        boot.volumes.push(bytes(volume.target.as_path()));
    }
    for SharedFolder { mapping, read_only } in &plan.shares {
        boot.shares.push(Share { target: bytes(mapping.target.as_path()), read_only: *read_only });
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

fn health_check(check: &ukl_bundle::HealthCheck) -> Result<HealthCheck> {
    Ok(HealthCheck {
        command: check.command.iter().cloned().map(String::into_bytes).collect(),
        interval: Duration::try_from_secs_f64(check.interval)?,
        timeout: Duration::try_from_secs_f64(check.timeout)?,
        start_period: Duration::try_from_secs_f64(check.start_period)?,
        retries: check.retries,
    })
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
