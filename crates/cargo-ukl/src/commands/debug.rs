//! `debug`.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ukl_guest::{Failure, Flags, Handle, Streams, Supervisor, debugger};
use ukl_host::Cache;
use ukl_host::tools::tool;

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{Global, Ui, report};

#[derive(Args, Debug)]
pub struct Debug {
    /// A gdb command to run once it has stopped at main
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<OsString>,

    /// End gdb, and the guest, after those commands
    #[arg(long)]
    batch: bool,

    /// Wait on this loopback port for a gdb of your own, and print its command
    #[arg(long, value_name = "PORT", conflicts_with_all = ["ex", "batch"])]
    listen: Option<u16>,

    #[command(flatten)]
    guest: GuestArgs,
}

impl Debug {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let port = self.listen.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}"))?;
        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.guest.app, global, ui, &cache)?;
        let flags = Flags { terminal: true, ..self.guest.flags(ui)? };
        let mut guest = target.reserve(flags, global, ui, &cache)?;
        global.require(ui, &[tool("gdb", "gdb"), tool("objcopy", "binutils")])?;
        let bundle = target.build(global, ui, &cache)?;

        let folder = debugger::prepare(&bundle, guest.plan(), listener.local_addr()?)?;
        guest.wait_for_debugger(listener);
        let streams = Streams { input: Box::new(io::empty()), ..Streams::inherit() };
        let events = report::events(ui, &bundle, guest.plan());

        if self.listen.is_some() {
            let shown = folder.path().display();
            ui.note(&format!("Waiting for: gdb -cd {shown} -x {}", debugger::SCRIPT));
            Supervisor::passing_signals()?.boot(&mut guest, &bundle, streams, events)?;
            return Ok(());
        }

        let mut gdb_status = None;
        let run_gdb = |boot: &Handle| {
            gdb_status = Some(self.gdb(folder.path()).status());
            boot.kill();
        };
        // Ctrl-C is gdb's.
        let supervisor = Supervisor::ignoring_signals();
        if let Err(error) = supervisor.boot_beside(&mut guest, &bundle, streams, events, run_gdb)
            && error.downcast_ref() != Some(&Failure::Killed)
        {
            return Err(error);
        }
        ensure!(gdb_status.transpose()?.is_some_and(|status| status.success()), "gdb failed");
        Ok(())
    }

    fn gdb(&self, folder: &Path) -> Command {
        let mut gdb = Command::new("gdb");
        gdb.args(["-q", "-x", debugger::SCRIPT]).current_dir(folder);
        if self.batch {
            gdb.arg("-batch");
        }
        for command in &self.ex {
            gdb.arg("-ex").arg(command);
        }
        gdb
    }
}
