//! `compare`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use signal_hook::consts::SIGTERM;
use ukl_bundle::Bundle;
use ukl_guest::measure::{Spread, Stopwatch};
use ukl_guest::{Capture, Counters, Exit, Guest, Handle, Load, Streams, Supervisor};
use ukl_host::{Cache, interrupt};
use ukl_manifest::Mode;
use ukl_vm::{Accel, kvm_problem};

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{AccelChoice, Global, Ui, report};

#[derive(Args, Debug)]
pub struct Compare {
    /// A shell command on the host, to measure once the published ports answer [default: the whole run]
    #[arg(long, value_name = "COMMAND")]
    load: Option<OsString>,

    /// A shell command on the host, tried again and again until the server is ready. It is not measured
    #[arg(long, value_name = "COMMAND", requires = "load")]
    ready: Option<OsString>,

    /// A shell command on the host, to run before the load in each boot. It is not measured
    #[arg(long, value_name = "COMMAND", requires = "load")]
    warm_up: Option<OsString>,

    /// Boots of each mode
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,

    #[command(flatten)]
    guest: GuestArgs,
}

/// One guest, to be booted in both modes.
struct Comparison<'a> {
    ui: &'a Ui,
    supervisor: Supervisor,
    guest: Guest,
    load: Option<Load>,
}

/// What one boot gave.
struct Sample {
    cost: u64,
    output: String,
    /// How far the kernel's counters rose under the load, if there was one.
    counters: Option<Counters>,
}

/// The misses that are listed: at most this many, and each at least this percentage of its kind.
const LISTED_MISSES: usize = 8;
const LEAST_MISS_PERCENT: u64 = 1;

impl Compare {
    pub fn run(mut self, global: &Global, ui: &Ui) -> Result<()> {
        // Emulated time says little about hardware, and instructions say more.
        if self.guest.accel == AccelChoice::Auto && kvm_problem().is_some() {
            self.guest.accel = AccelChoice::Icount;
        }
        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.guest.app, global, ui, &cache)?;
        let guest = target.reserve(self.guest.flags(ui)?, global, ui, &cache)?;
        let mode = target.mode;
        ensure!(mode.is_ring0(), "linux is the baseline; --mode names what to compare with it");

        let app = target.app()?;
        let builder = global.builder(&cache)?;
        let linux_bundle = builder.build(app, Mode::Linux)?;
        let ring0_bundle = builder.build(app, mode)?;
        report::lost_fast_paths(ui, &ring0_bundle)?;

        let mut load = self.load.map(|command| Load::new(command, guest.plan()));
        if let Some(load) = &mut load {
            load.ready = self.ready;
            load.warm_up = self.warm_up;
        }
        let mut comparison =
            Comparison { ui, supervisor: Supervisor::passing_signals()?, guest, load };
        let mut on_linux = Vec::new();
        let mut in_ring0 = Vec::new();
        for _ in 0..self.repeats {
            on_linux.push(comparison.measure(&linux_bundle)?);
            in_ring0.push(comparison.measure(&ring0_bundle)?);
        }
        if comparison.load.is_none() && on_linux[0].output != in_ring0[0].output {
            ui.note("warning: the output differs between the modes");
        }
        print_table(comparison.unit(), spread(&on_linux), mode, spread(&in_ring0));
        if self.repeats == 1 {
            println!("One boot of each mode cannot show the noise");
        } else if spread(&on_linux).overlaps(spread(&in_ring0)) {
            println!("The difference is within noise: the two ranges overlap");
        }
        if mode == Mode::Shortcut && comparison.load.is_some() {
            match &in_ring0[0].counters {
                Some(counters) => print_paths(counters),
                None => println!("The load stopped the server, so its counters could not be read"),
            }
        }
        Ok(())
    }
}

impl Comparison<'_> {
    fn measure(&mut self, bundle: &Bundle) -> Result<Sample> {
        self.ui.note(&format!("Measuring in {} mode", bundle.mode));
        let accel = self.guest.plan().accel;
        let output = Capture::default();
        let errors = Capture::default();
        let events = report::events(self.ui, bundle, self.guest.plan());
        let (outcome, under_load) = self.supervisor.boot_beside(
            &mut self.guest,
            bundle,
            Streams::capture(&output, &errors),
            events,
            |boot| {
                let measured = measure_load(self.load.as_ref()?, boot, accel);
                boot.signal(SIGTERM);
                Some(measured)
            },
        )?;
        interrupt::check()?;

        let status = outcome.exit.status();
        let was_stopped = self.load.is_some() && status == Exit::Signal(SIGTERM as u8).status();
        ensure!(
            status == 0 || was_stopped,
            "in {} mode it ended with status {status}:\n{}",
            bundle.mode,
            errors.text()
        );
        let (cost, counters) = under_load.transpose()?.unzip();
        let counters = counters.flatten();
        let cost = cost.unwrap_or(outcome.ran.as_nanos() as u64);
        Ok(Sample { cost, output: output.text(), counters })
    }

    fn unit(&self) -> &'static str {
        match self.guest.plan().accel {
            Accel::Icount if self.load.is_some() => "instructions",
            Accel::Icount => "instructions, and a nanosecond of sleep counts as one",
            Accel::Tcg => "nanoseconds of emulated time",
            Accel::Kvm => "nanoseconds of hardware time",
        }
    }
}

/// The cost of `load`, and how far the counters rose under it, unless it has stopped its server.
fn measure_load(load: &Load, boot: &Handle, accel: Accel) -> Result<(u64, Option<Counters>)> {
    load.await_server(boot)?;
    let mut agent = boot.agent()?;
    let before = agent.counters()?;
    let (cost, ()) = Stopwatch::new(boot, accel).measure(|| load.run())?;
    Ok((cost, agent.counters().ok().map(|after| after.since(&before))))
}

fn spread(samples: &[Sample]) -> Spread {
    let costs: Vec<_> = samples.iter().map(|sample| sample.cost as f64).collect();
    Spread::of(&costs)
}

fn print_table(unit: &str, linux: Spread, mode: Mode, ring0: Spread) {
    println!("{:<10}{:>14}{:>14}{:>14}  ({unit})", "", "median", "least", "most");
    for (name, Spread { least, median, most }) in [(Mode::Linux, linux), (mode, ring0)] {
        println!("{name:<10}{median:>14.0}{least:>14.0}{most:>14.0}");
    }
    let ratio = ring0.median / linux.median;
    println!("ratio {ratio:.3}: the cost in {mode} mode, as a share of that on Linux");
}

/// Says how much of the load took the fast paths, and why the rest did not.
fn print_paths(counters: &Counters) {
    let packets = counters.direct_packets();
    let calls = counters.fast_calls();
    // A direction whose fast path is off counts neither hits nor misses, and would flatter a share.
    if counters.has_counted_packets() {
        println!("direct {:.0}% of {} TCP packets", packets.percent(), packets.all);
    }
    if counters.has_counted_calls() {
        println!("fast   {:.0}% of {} reads and sends on TCP", calls.percent(), calls.all);
    }

    let past_the_socket_layer = counters.get("tcp_send") + counters.get("tcp_recv");
    if calls.all > 0 && past_the_socket_layer + counters.get("fast_files") == 0 {
        println!("missed {:>9} calls     they came through the file and socket layers", calls.all);
    }

    let is_hot = |count: u64, all: u64| 100 * count >= LEAST_MISS_PERCENT * all;
    let mut misses = counters.misses();
    misses.retain(|miss| {
        is_hot(miss.count, if miss.is_of_packets() { packets.all } else { calls.all })
    });
    for miss in misses.iter().take(LISTED_MISSES) {
        println!("missed {:>9} {:<9} {}", miss.count, miss.subject, miss.reason);
    }

    let full = counters.get("full");
    if full > 0 && is_hot(full, full + counters.get("bypass")) {
        println!("missed {full:>9} calls     they did all of Linux's entry work, as under seccomp");
    }
}
