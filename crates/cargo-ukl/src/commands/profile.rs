//! `profile`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{panic, thread};

use anyhow::{Context, Result};
use clap::Args;
use signal_hook::consts::SIGTERM;
use ukl_bundle::Bundle;
use ukl_guest::{Access, Agent, Flags, Handle, Load, Plan, Streams, Supervisor};
use ukl_host::Cache;

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{Global, Ui, report};

#[derive(Args, Debug)]
pub struct Profile {
    /// The flame graph. The stacks go beside it, as text
    #[arg(long, default_value = "flamegraph.svg")]
    out: PathBuf,

    /// Samples in each of the guest's seconds, on each CPU
    #[arg(long, default_value = "199", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    hertz: u32,

    /// A shell command on the host. It runs once the published ports answer, and the guest stops after it
    #[arg(long, value_name = "COMMAND")]
    load: Option<OsString>,

    #[command(flatten)]
    guest: GuestArgs,
}

impl Profile {
    /// Returns the application's status, or 0 if it was stopped after the load.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<u8> {
        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.guest.app, global, ui, &cache)?;
        let flags = Flags { access: Access::Agent, ..self.guest.flags(ui)? };
        let mut guest = target.reserve(flags, global, ui, &cache)?;
        let bundle = target.build(global, ui, &cache)?;
        let load = self.load.map(|command| Load::new(command, guest.plan()));
        let plan = guest.plan().clone();

        let (outcome, profile) = Supervisor::passing_signals()?.boot_beside(
            &mut guest,
            &bundle,
            Streams::inherit(),
            report::events(ui, &bundle, &plan),
            |boot| record(boot, &bundle, &plan, self.hertz, load.as_ref()),
        )?;
        let samples = profile?.save(&self.out)?;
        ui.note(&format!("{} shows {samples} samples", self.out.display()));
        Ok(if load.is_some() { 0 } else { outcome.exit.status() })
    }
}

/// Samples until the guest ends. With a load, the guest is stopped once that is done.
fn record(
    boot: &Handle,
    bundle: &Bundle,
    plan: &Plan,
    hertz: u32,
    load: Option<&Load>,
) -> Result<ukl_guest::Profile> {
    let agent = start_sampling(boot, hertz, load)
        .inspect_err(|_| boot.signal(SIGTERM))
        .context("cannot begin sampling")?;
    thread::scope(|scope| {
        let recorder = scope.spawn(|| ukl_guest::Profile::record(agent, bundle, plan));
        if let Some(load) = load {
            let result = load.run();
            boot.signal(SIGTERM);
            result?;
        }
        recorder.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

fn start_sampling(boot: &Handle, hertz: u32, load: Option<&Load>) -> Result<Agent> {
    if let Some(load) = load {
        load.await_server(boot)?;
    }
    let mut agent = boot.agent()?;
    agent.start_sampling(hertz)?;
    Ok(agent)
}
