//! `lab`: Linux's own KVM, tun and vhost-net, on a host that has no KVM.
//!
//! QEMU's emulator has AMD's virtualisation, with nested paging. The lab is a guest that runs
//! Debian's kernel on that CPU, and has this host's files as its root.

use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cargo_ukl::{Global, Ui};
use clap::Args;
use ukl_build::Builder;
use ukl_build::kernel::DebianKernel;
use ukl_guest::{Experiment, Flags, Guest, OtherKernel, Streams, Supervisor, Text};
use ukl_host::cache::DIR_VARIABLE;
use ukl_host::{Cache, this_program, tools};
use ukl_manifest::{Mode, Size};
use ukl_vm::{Accel, kvm_problem};

use crate::app;

/// Set for every process in the lab.
const INSIDE: &str = "UKL_IN_LAB";

/// The emulator lets a guest choose the registers that XSAVE saves without telling KVM, which then
/// undoes the choice at each exit. So this CPU has no XSAVE, and nothing that needs it.
///
/// Nor does it invite copies by `rep movsb`, for which its clock would count each byte.
const CPU: &str = "max,-xsave,-xsaveopt,-xgetbv1,-avx,-avx2,-fma,-f16c,-vaes,-mpx,-pku,-erms,-fsrm";

const MEMORY: Size = Size::mebibytes(4096);
const DEADLINE: Duration = Duration::from_secs(2 * 3600);

#[derive(Args)]
pub struct Lab {
    /// Give the lab a clock that advances one nanosecond for each instruction
    #[arg(long)]
    icount: bool,

    /// The command. It should build nothing, which would take hours there
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Lab {
    /// Returns the command's status.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<u8> {
        if !is_needed() {
            let status = Command::new(&self.command[0]).args(&self.command[1..]).status();
            let status = status.with_context(|| format!("cannot run {:?}", self.command[0]))?;
            return Ok(status.code().map_or(ukl_guest::FAILED, |code| code as u8));
        }
        global.require(ui, &[&tools::for_building(), tools::RUN].concat())?;
        let accel = if self.icount { Accel::Icount } else { Accel::Tcg };
        run_inside(&global.builder(&Cache::open(ui)?)?, accel, self.command)
    }
}

/// Whether this host has no KVM of its own.
pub fn is_needed() -> bool {
    !is_entered() && kvm_problem().is_some()
}

pub fn is_entered() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs this program again in a lab that `accel` runs, with the same arguments.
pub fn run_this_command(builder: &Builder, ui: &Ui, accel: Accel) -> Result<()> {
    ui.note("This host has no KVM, so the rest runs in the lab");
    let mut command = vec![OsString::from(this_program::path()?)];
    command.extend(env::args_os().skip(1));
    ensure!(run_inside(builder, accel, command)? == 0, "it failed in the lab");
    Ok(())
}

/// Runs `command` in the lab, with our streams, variables and folder. Returns its status.
fn run_inside(builder: &Builder, accel: Accel, command: Vec<OsString>) -> Result<u8> {
    let bundle = builder.build(&app(builder, "xtask/guest/lab.c")?, Mode::Linux)?;
    let DebianKernel { image, modules, .. } = builder.debian_host_kernel(&bundle.linux)?;
    let folder = env::current_dir()?.into_os_string();
    let flags = Flags {
        args: [folder].into_iter().chain(command).map(Text::from).collect(),
        env: variables(builder.cache()),
        accel,
        memory: Some(MEMORY),
        timeout: Some(DEADLINE),
        experiment: Experiment {
            cpu_model: Some(CPU.into()),
            kernel: Some(OtherKernel { image, modules }),
            kernel_arguments: &["mitigations=off"],
            shares_root: true,
            ..Experiment::default()
        },
        ..Flags::default()
    };

    let mut guest = Guest::reserve(ukl_guest::resolve(flags, bundle.defaults())?, builder.cache())?;
    let supervisor = Supervisor::abandoning_on_signals();
    let outcome = supervisor.boot(&mut guest, &bundle, Streams::inherit(), |_| {});
    Ok(outcome.context("the lab has failed")?.exit.status())
}

/// Ours, and the lab's own places for what is temporary. A socket cannot be among the host's files.
fn variables(cache: &Cache) -> Vec<(Text, Text)> {
    let mut variables: Vec<_> =
        env::vars_os().map(|(name, value)| (name.into(), value.into())).collect();
    variables.push((DIR_VARIABLE.into(), OsString::from(cache.root()).into()));
    for (name, value) in [(INSIDE, "1"), ("TMPDIR", "/run"), ("UKL_STATE_DIR", "/run/ukl")] {
        variables.push((name.into(), value.into()));
    }
    variables
}
