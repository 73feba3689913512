//! A guest that a conformance suite or a benchmark runs, and what makes its run count.
//!
//! It is resolved and booted as `run` would do it, from flags and the bundle's own defaults.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use signal_hook::consts::SIGTERM;
use ukl_build::kernel::DebianKernel;
use ukl_bundle::Bundle;
use ukl_guest::{
    Capture, Exit, Experiment, Flags, Guest, Handle, Mapping, OtherKernel, Outcome, Plan, Streams,
    Supervisor, Text,
};
use ukl_host::{Cache, files};
use ukl_manifest::{Mode, Publish};
use ukl_vm::{Accel, Exits, kvm_problem};

use crate::emulator;

/// The boots that a trial may lose to the [`emulator`]'s fault.
const SPARE_BOOTS: usize = 4;

/// The lines of output that a failure quotes.
const QUOTED_LINES: usize = 8;

/// A guest that is about to boot.
pub struct Trial<'a> {
    cache: &'a Cache<'a>,
    bundle: &'a Bundle,
    pub flags: Flags,
    /// Shell commands that must succeed before the application starts.
    startup: Vec<Text>,
    /// The application's standard input and output, if the caller has the other end.
    dialogue: Option<UnixStream>,
}

impl<'a> Trial<'a> {
    /// A guest that runs the application as its manifest says, with `args` added, for at most
    /// `seconds`.
    pub fn new(cache: &'a Cache<'a>, bundle: &'a Bundle, args: &[&str], seconds: u64) -> Self {
        let flags = Flags {
            args: args.iter().copied().map(Text::from).collect(),
            accel: if kvm_problem().is_none() { Accel::Kvm } else { Accel::Tcg },
            timeout: Some(Duration::from_secs(seconds)),
            // Races are what the suites look for.
            experiment: Experiment { parallel: true, ..Experiment::default() },
            ..Flags::default()
        };
        Self { cache, bundle, flags, startup: Vec::new(), dialogue: None }
    }

    /// Boots Debian's kernel in place of the bundle's.
    pub fn use_kernel(&mut self, kernel: &DebianKernel) {
        let DebianKernel { image, modules, .. } = kernel.clone();
        self.flags.experiment.kernel = Some(OtherKernel { image, modules });
    }

    /// The kernel that it boots, with its symbols, unless that is Debian's.
    pub fn vmlinux(&self) -> Option<PathBuf> {
        self.flags.experiment.kernel.is_none().then(|| self.bundle.vmlinux())
    }

    /// As `--env` does.
    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.flags.env.push((name.into(), value.to_string().into()));
    }

    /// Has the shell `command` succeed before the application starts.
    pub fn run_first(&mut self, command: &str) {
        self.flags.programs.push("/bin/sh".into());
        self.startup.push(command.into());
    }

    /// As `--file` does.
    pub fn add_file(&mut self, host: PathBuf, guest: impl AsRef<Path>) -> Result<()> {
        let target = guest.as_ref().to_owned().try_into().map_err(Error::msg)?;
        self.flags.files.push(Mapping { source: host, target });
        Ok(())
    }

    /// Runs it to a successful end on a healthy kernel, and returns its output.
    pub fn run(self) -> Result<String> {
        self.run_noting_lost_boots(drop)
    }

    /// Like [`Trial::run`]. `note` gets the output of each boot that failed.
    pub fn run_noting_lost_boots(self, mut note: impl FnMut(String)) -> Result<String> {
        let mut guest = self.reserve()?;
        let has_emulator_threads = guest.plan().accel == Accel::Tcg && guest.plan().cpus.get() > 1;
        let mut spare_boots = if has_emulator_threads { SPARE_BOOTS } else { 0 };
        loop {
            let capture = Capture::default();
            let error = match self.boot(&mut guest, &capture, |_| Ok(())) {
                Ok(()) => return Ok(capture.text()),
                Err(error) => error,
            };
            note(capture.text());
            let log_path = guest.kernel_log();
            let log = files::read_text(log_path).unwrap_or_default();
            if spare_boots == 0 || !emulator::ran_stale_code(&log) {
                return Err(error);
            }
            println!("Booting again: QEMU ran stale code, as {} shows", log_path.display());
            spare_boots -= 1;
        }
    }

    /// Runs it to a successful end under KVM, and returns the machine's VM exits.
    pub fn count_exits(mut self) -> Result<Exits> {
        self.flags.experiment.counts_exits = true;
        let (outcome, ()) =
            self.boot_to_outcome(&mut self.reserve()?, &Capture::default(), |_| Ok(()))?;
        outcome.exits.context("no exits were counted")
    }

    /// Runs a server on `port`, and `client` against the host's port for it once it listens.
    pub fn serve<T: Send>(
        mut self,
        port: u16,
        client: impl FnOnce(SocketAddr) -> Result<T> + Send,
    ) -> Result<T> {
        let any_free_port = (Ipv4Addr::LOCALHOST, 0).into();
        self.flags.publish = vec![Publish { host: any_free_port, guest: port, udp: false }];
        let mut guest = self.reserve()?;
        let address = guest.ports()[0].host;
        self.serve_in(&mut guest, port, |_| client(address))
    }

    /// Like [`Trial::serve`], for a client that has its own way to the guest.
    pub fn serve_by_handle<T: Send>(
        self,
        port: u16,
        client: impl FnOnce(&Handle) -> Result<T> + Send,
    ) -> Result<T> {
        self.serve_in(&mut self.reserve()?, port, client)
    }

    /// Afterwards, the counters must show that the bundle's mode was in force.
    fn serve_in<T: Send>(
        &self,
        guest: &mut Guest,
        port: u16,
        client: impl FnOnce(&Handle) -> Result<T> + Send,
    ) -> Result<T> {
        let (result, counters) = self.boot(guest, &Capture::default(), |boot| {
            let served = boot.agent().and_then(|mut agent| {
                agent.await_port(port)?;
                Ok((client(boot)?, agent.counters()?))
            });
            boot.signal(SIGTERM);
            served
        })?;

        let mode = self.bundle.mode;
        let bypassed = counters.get("bypass") > 0;
        let went_directly = counters.get("tcp_send") + counters.get("tcp_recv") > 0;
        ensure!(
            bypassed == (mode >= Mode::Bypass) && went_directly == (mode == Mode::Shortcut),
            "the guest's counters do not show {mode} mode"
        );
        Ok(result)
    }

    /// Boots once, and gives `talk` a socket that is the application's standard input and output.
    /// The application must end when its input does.
    pub fn converse<T: Send>(
        mut self,
        talk: impl FnOnce(UnixStream, &Handle) -> Result<T> + Send,
    ) -> Result<T> {
        let (ours, theirs) = UnixStream::pair()?;
        self.dialogue = Some(theirs);
        let mut failure = None;
        let ended = self.boot(&mut self.reserve()?, &Capture::default(), |boot| {
            talk(ours, boot).inspect_err(|error| {
                failure = Some(format!("{error:#}"));
                boot.kill();
            })
        });
        match failure {
            Some(failure) => ended.context(failure),
            None => ended,
        }
    }

    /// The guest that it is.
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = ukl_guest::resolve(self.flags.clone(), self.bundle.defaults())?;
        plan.startup.extend(self.startup.clone());
        Ok(plan)
    }

    fn reserve(&self) -> Result<Guest> {
        Guest::reserve(self.plan()?, self.cache)
    }

    /// Boots once, with `work` beside and the output in `capture`. Returns the result of `work`.
    fn boot<T: Send>(
        &self,
        guest: &mut Guest,
        capture: &Capture,
        work: impl FnOnce(&Handle) -> Result<T> + Send,
    ) -> Result<T> {
        self.boot_to_outcome(guest, capture, work).map(|(_, result)| result)
    }

    fn boot_to_outcome<T: Send>(
        &self,
        guest: &mut Guest,
        capture: &Capture,
        work: impl FnOnce(&Handle) -> Result<T> + Send,
    ) -> Result<(Outcome, T)> {
        let mut streams = Streams::capture(capture, capture);
        if let Some(socket) = &self.dialogue {
            streams.input = Box::new(socket.try_clone()?);
            streams.output = Box::new(socket.try_clone()?);
        }
        let supervisor = Supervisor::abandoning_on_signals();
        let ended = supervisor.boot_beside(guest, self.bundle, streams, |_| {}, work);

        let output = capture.text();
        let (outcome, result) = ended.with_context(|| self.describe(&output))?;
        if let Some(complaint) = outcome.complaints.first() {
            let log = outcome.kernel_log.display();
            bail!("the kernel reported \"{complaint}\"; its log is {log}");
        }
        let result = result?;
        let ended_well = [Exit::Code(0), Exit::Signal(SIGTERM as u8)].contains(&outcome.exit);
        ensure!(ended_well, "{:?} from {}", outcome.exit, self.describe(&output));
        Ok((outcome, result))
    }

    fn describe(&self, output: &str) -> String {
        let lines: Vec<_> = output.lines().collect();
        let tail = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        format!("{} in {} mode, whose output ends:\n{tail}", self.bundle.name, self.bundle.mode)
    }
}
