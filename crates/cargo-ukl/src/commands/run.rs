//! `run`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{ArgGroup, Args};
use ukl_guest::detached::{self, Claim};
use ukl_guest::{Access, Event, Flags, Membership, Name, RawMode, Streams, Supervisor};
use ukl_host::Cache;
use ukl_manifest::Restart;

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{Global, Ui, report, ui};

#[derive(Args, Debug)]
#[command(group(ArgGroup::new("named").args(["detach", "network"]).multiple(true)))]
pub struct Run {
    /// Return once the application has started, and leave it running
    #[arg(long, short, requires = "name", conflicts_with = "kernel_log")]
    detach: bool,

    /// Give the application a terminal, as large as yours
    #[arg(long, short, conflicts_with = "detach")]
    tty: bool,

    /// What other commands call the detached guest, and what the guests on its network call it
    #[arg(long, requires = "named")]
    name: Option<Name>,

    /// Join a private network, on which your guests reach each other by name
    #[arg(long, value_name = "NAME", requires = "name")]
    network: Option<Name>,

    /// When to boot again: never, on-failure or always [default: never]
    #[arg(long, value_name = "POLICY")]
    restart: Option<Restart>,

    /// Print the guest's settings as JSON, and neither build nor boot it
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    guest: GuestArgs,
}

impl Run {
    /// Returns the application's status.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<u8> {
        if self.dry_run {
            return self.print_plan(global, ui).map(|()| 0);
        }
        if self.detach && !detached::is_supervisor() {
            return detached::start_supervisor();
        }
        let claim = self.name.clone().filter(|_| self.detach).map(Claim::take).transpose()?;
        let cache = Cache::open(ui)?;
        let mut target = match &claim {
            Some(claim) if detached::is_starting_again() => Target::of_bundle(claim.kept_bundle()?),
            _ => Target::find_to_run(&self.guest.app, global, ui, &cache)?,
        };
        let mut guest = target.reserve(self.flags(ui)?, global, ui, &cache)?;
        let bundle = target.build(global, ui, &cache)?;

        match claim {
            Some(claim) => {
                let bundle = claim.keep(&bundle, guest.plan())?;
                // A detached guest must not keep the cache from being cleaned.
                drop(cache);
                let events = report::events(ui, &bundle, guest.plan());
                detached::supervise(claim, guest, &bundle, events)
            }
            None => {
                let supervisor = Supervisor::passing_signals()?;
                let streams = || Ok(Streams::inherit());
                let report = report::events(ui, &bundle, guest.plan());
                let mut raw = None;
                supervisor.keep_running(&mut guest, &bundle, streams, |event| {
                    // Our own lines need the terminal as it usually is.
                    let was_raw = raw.take().is_some();
                    report(event);
                    let is_running = match event {
                        Event::Started(_) => true,
                        Event::Ended(_) | Event::Failed(_) => false,
                        _ => was_raw,
                    };
                    raw = (self.tty && is_running).then(RawMode::enter);
                })
            }
        }
    }

    fn print_plan(&self, global: &Global, ui: &Ui) -> Result<()> {
        let cache = Cache::open(ui)?;
        let plan = Target::find_to_run(&self.guest.app, global, ui, &cache)?
            .adopt_plan(self.flags(ui)?)?;
        plan.check()?;
        ui::output(&plan.to_json()?)
    }

    fn flags(&self, ui: &Ui) -> Result<Flags> {
        let names = self.network.clone().zip(self.name.clone());
        Ok(Flags {
            network: names.map(|(network, name)| Membership { network, name }),
            tty: self.tty,
            restart: self.restart,
            // `exec` and `wait` go through the guest agent.
            access: if self.detach { Access::Agent } else { Access::Streams },
            // A detached guest's log should get whole lines, as they are written.
            terminal: self.detach || io::stdout().is_terminal(),
            ..self.guest.flags(ui)?
        })
    }
}
