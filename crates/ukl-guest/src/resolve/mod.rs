//! The one place that decides what a guest is.
//!
//! There is one order of precedence: a flag, then the manifest, then the container image, then
//! the default. Arguments and commands are joined rather than replaced, and variables are merged by
//! name. [`Defaults`] has the manifest's and the image's settings, which a bundle stores.

mod env_file;
pub mod resumed;

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ukl_bundle::Defaults;
use ukl_manifest::{Publish, Restart, Signal, Size, User};
use ukl_protocol::{Addressing, TERMINAL_TYPE};
use ukl_vm::Accel;

use crate::{Access, Experiment, Mapping, Membership, Plan, SharedFolder, Text};

const DEFAULT_CPUS: NonZeroU8 = NonZeroU8::MIN;
const DEFAULT_MEMORY: Size = Size::mebibytes(256);
/// Nothing says what the programs of a whole root need. The host gives only what is used.
const DEFAULT_MEMORY_WITH_ROOT: Size = Size::mebibytes(1024);
const SHELL: &str = "/bin/sh";

/// What a command asks of a guest. Each field that has no comment is as in [`Plan`].
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Flags {
    /// A program in the guest, to start in place of the application.
    pub entrypoint: Option<Text>,
    /// These follow the manifest's arguments, and replace the image's.
    pub args: Vec<Text>,
    /// Leaves the manifest's arguments out, for a program that is not the application's `main`.
    pub without_manifest_args: bool,
    pub under: Option<Text>,
    /// The last of a name wins.
    pub env: Vec<(Text, Text)>,
    /// Files of variables. A later one overrides an earlier, and `env` overrides them all.
    pub env_files: Vec<PathBuf>,
    pub user: Option<User>,
    /// These follow the manifest's.
    pub setup: Vec<Text>,
    /// And so do these.
    pub beside: Vec<Text>,
    pub programs: Vec<String>,
    pub files: Vec<Mapping>,
    pub secrets: Vec<Mapping>,
    pub shares: Vec<SharedFolder>,
    pub volumes: Vec<Mapping>,
    pub disks: Vec<Mapping>,
    /// If there are any, they replace the manifest's.
    pub publish: Vec<Publish>,
    pub tap: Option<String>,
    pub ip: Option<Addressing>,
    pub network: Option<Membership>,
    pub accel: Accel,
    pub may_emulate: bool,
    pub cpus: Option<NonZeroU8>,
    pub memory: Option<Size>,
    pub access: Access,
    pub terminal: bool,
    pub tty: bool,
    pub stop_signal: Option<Signal>,
    pub restart: Option<Restart>,
    pub timeout: Option<Duration>,
    pub kernel_log: Option<PathBuf>,
    pub experiment: Experiment,
}

/// The guest that `flags` ask for, of an application with these `defaults`.
pub fn resolve(flags: Flags, defaults: Defaults) -> Result<Plan> {
    let Defaults { run, launch, is_image } = defaults;

    let entrypoint = match flags.entrypoint {
        Some(program) => vec![program],
        None => texts(launch.command),
    };
    let mut args = if flags.without_manifest_args { Vec::new() } else { texts(run.args) };
    args.extend(if flags.args.is_empty() { texts(launch.default_args) } else { flags.args });

    let mut env = BTreeMap::from_iter(flags.tty.then(|| ("TERM".into(), TERMINAL_TYPE.into())));
    env.extend(run.env.into_iter().map(|(name, value)| (name.into(), value.into())));
    for path in &flags.env_files {
        env.extend(env_file::read(path)?);
    }
    env.extend(flags.env);

    // A root has its own shell, and a bundle has one for its manifest's commands.
    let mut programs = flags.programs;
    let has_commands = flags.under.is_some() || !flags.setup.is_empty() || !flags.beside.is_empty();
    if has_commands && !is_image {
        programs.push(SHELL.to_owned());
    }

    let identity =
        flags.user.or(run.user).map(|user| launch.accounts.identify(&user)).transpose()?;
    let memory = flags.memory.or(run.memory);
    let default_memory = if is_image { DEFAULT_MEMORY_WITH_ROOT } else { DEFAULT_MEMORY };
    let default_ip = flags.tap.is_some().then_some(Addressing::Dhcp);
    Ok(Plan {
        entrypoint,
        args,
        launcher: launch.launcher || flags.under.is_some(),
        under: flags.under,
        env,
        workdir: run.workdir,
        user: identity.as_ref().map(|identity| identity.ids),
        groups: identity.map(|identity| identity.groups).unwrap_or_default(),
        limits: run.limits,

        sysctls: run.sysctls,
        startup: texts(run.startup),
        setup: [texts(run.setup), flags.setup].concat(),
        beside: [texts(run.beside), flags.beside].concat(),

        programs,
        files: flags.files,
        secrets: flags.secrets,
        shares: flags.shares,
        volumes: flags.volumes,
        disks: flags.disks,
        data_folders: run.volumes,

        publish: if flags.publish.is_empty() { run.publish } else { flags.publish },
        tap: flags.tap,
        ip: flags.ip.or(default_ip),
        network: flags.network,

        accel: flags.accel,
        may_emulate: flags.may_emulate,
        cpus: flags.cpus.or(run.cpus).unwrap_or(DEFAULT_CPUS),
        memory: memory.unwrap_or(default_memory),
        memory_may_grow: memory.is_none(),

        access: flags.access,
        terminal: flags.terminal,
        tty: flags.tty,
        stop_signal: flags.stop_signal.or(run.stop_signal),
        health: launch.health,
        restart: flags.restart.unwrap_or(run.restart),
        timeout: flags.timeout,
        kernel_log: flags.kernel_log,
        snapshot: None,
        experiment: flags.experiment,
    })
}

fn texts(words: Vec<String>) -> Vec<Text> {
    words.into_iter().map(Text::from).collect()
}
