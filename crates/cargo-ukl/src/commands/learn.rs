//! `learn`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use signal_hook::consts::SIGTERM;
use ukl_bundle::Learned;
use ukl_guest::{Access, Flags, Handle, Load, Supervisor, Trace};
use ukl_host::Cache;
use ukl_host::tools::tool;

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{Global, Ui, report};

#[derive(Args, Debug)]
pub struct Learn {
    /// The file for `--learned`. If it exists, this run is added to it
    #[arg(long, default_value = "learned.json")]
    out: PathBuf,

    /// A shell command on the host. It runs once the published ports answer, and the guest stops after it
    #[arg(long, value_name = "COMMAND")]
    load: Option<OsString>,

    #[command(flatten)]
    guest: GuestArgs,
}

impl Learn {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let trace = Trace::new(if self.out.exists() {
            Learned::read(&self.out)?
        } else {
            Learned::default()
        });
        let flags = Flags { access: Access::Agent, ..self.guest.flags(ui)? };
        ensure!(
            flags.under.is_none(),
            "`learn` runs the application under strace, so it takes no --under"
        );
        global.require(ui, &[tool("strace", "strace")])?;

        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.guest.app, global, ui, &cache)?;
        // The application must find all that it asks for.
        target.use_general_kernel();
        let mut guest = target.reserve(Trace::flags(flags), global, ui, &cache)?;
        let bundle = target.build(global, ui, &cache)?;
        let load = self.load.map(|command| Load::new(command, guest.plan()));

        let events = report::events(ui, &bundle, guest.plan());
        let exercise = |boot: &Handle| load.as_ref().map_or(Ok(()), |load| exercise(boot, load));
        let (outcome, exercised) = Supervisor::passing_signals()?.boot_beside(
            &mut guest,
            &bundle,
            trace.streams(),
            events,
            exercise,
        )?;
        exercised?;
        let status = outcome.exit.status();
        ensure!(
            status == 0 || load.is_some(),
            "the application has failed with status {status}, so nothing is learned"
        );

        let learned = trace.learned();
        learned.write(&self.out)?;
        let (calls, sockets, files) =
            (learned.calls.len(), learned.sockets.len(), learned.files.len());
        ui.note(&format!(
            "{} has {calls} calls, {sockets} kinds of socket and {files} files",
            self.out.display()
        ));
        Ok(())
    }
}

fn exercise(boot: &Handle, load: &Load) -> Result<()> {
    let result = load.await_server(boot).and_then(|()| load.run());
    boot.signal(SIGTERM);
    result
}
