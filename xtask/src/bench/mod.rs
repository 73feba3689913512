//! `bench`: every mode beside Linux, interleaved, in one run.

mod boot;
mod calls;
mod client;
mod report;
mod ring;
mod servers;

use std::path::PathBuf;

use anyhow::Result;
use cargo_ukl::{AccelChoice, Global, Ui};
use clap::{Args, ValueEnum};
use ukl_build::Builder;
use ukl_bundle::Bundle;
use ukl_host::{Cache, tools};
use ukl_manifest::{KernelOption, Mode};
use ukl_vm::Accel;

use self::report::Report;
use crate::trial::Trial;
use crate::{app, checkout};

#[derive(Args)]
pub struct Bench {
    /// What to measure
    #[arg(default_values = ["calls", "redis"])]
    workloads: Vec<Workload>,

    /// icount counts instructions; the others measure time
    #[arg(long, default_value = "icount")]
    accel: AccelChoice,

    /// The modes to set beside linux
    #[arg(long, value_delimiter = ',', default_values = ["base", "bypass", "shortcut"])]
    mode: Vec<Mode>,

    /// Optional fast paths for the ring-0 modes
    #[arg(long, value_delimiter = ',')]
    option: Vec<KernelOption>,

    /// Run the servers on Debian's cloud kernel too
    #[arg(long)]
    debian: bool,

    /// Draw a flame graph of each server too, in a boot that is not measured
    #[arg(long)]
    profile: bool,

    /// Boots of each mode
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,

    /// A server's connections
    #[arg(long, value_delimiter = ',', default_value = "50", value_parser = clap::value_parser!(u16).range(1..))]
    connections: Vec<u16>,

    /// Run only the benchmarks of `calls` that match this regular expression
    #[arg(long, default_value = "^(getppid|read 1|write 1)$")]
    calls: String,

    /// The folder for the samples and plots [default: target/bench]
    #[arg(long)]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// System calls, shortcuts and page faults
    Calls,
    /// Redis GET
    Redis,
    /// memcached get
    Memcached,
    /// TCP echo, beside an io_uring server too
    Echo,
    /// Three threads that pass small messages round
    Ring,
    /// Size, least memory and time to main, with and without --specialize
    Boot,
}

/// What every workload is given.
struct Run<'a> {
    bench: &'a Bench,
    builder: Builder<'a>,
    ui: &'a Ui,
    accel: Accel,
    out: PathBuf,
}

impl Bench {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let accel = self.accel.resolve(ui)?;
        global.require(ui, &[&tools::for_building(), tools::RUN].concat())?;
        let cache = Cache::open(ui)?;
        let out = self.out.clone().unwrap_or_else(|| checkout("target/bench"));
        let run = Run { bench: &self, builder: global.builder(&cache)?, ui, accel, out };

        let mut report = Report::new(accel, &self.option)?;
        for workload in &self.workloads {
            match workload {
                Workload::Calls => run.calls(&mut report),
                Workload::Redis => run.server(&servers::REDIS, &mut report),
                Workload::Memcached => run.server(&servers::MEMCACHED, &mut report),
                Workload::Echo => run.server(&servers::ECHO, &mut report),
                Workload::Boot => run.boot(&mut report),
                Workload::Ring => run.ring(&mut report),
            }?;
        }
        print!("{report}");
        report.save(&run.out)?;
        ui.note(&format!("The samples and plots are in {}", run.out.display()));
        Ok(())
    }
}

impl Run<'_> {
    /// The application at `path` in each mode, the baseline first.
    fn bundles(&self, path: &str, report: &mut Report) -> Result<Vec<Bundle>> {
        let mut app = app(&self.builder, path)?;
        app.manifest.kernel.options.extend(&self.bench.option);
        let mut bundles = Vec::new();
        for mode in Mode::ALL {
            if mode == Mode::Linux || self.bench.mode.contains(&mode) {
                let bundle = self.builder.build(&app, mode)?;
                report.describe(&bundle)?;
                bundles.push(bundle);
            }
        }
        Ok(bundles)
    }

    /// Each of `variants` in turn, again and again, so that drift in the host favours none.
    fn interleaved<'v, T>(&self, variants: &'v [T]) -> impl Iterator<Item = &'v T> + use<'v, T> {
        variants.iter().cycle().take(variants.len() * usize::from(self.bench.repeats))
    }

    /// Announces a measurement, and gives its guest.
    fn trial<'b>(&'b self, bundle: &'b Bundle, args: &[&str]) -> Trial<'b> {
        let command = [&[bundle.name.as_str()], args].concat().join(" ");
        self.ui.note(&format!("Measuring {command} in {} mode", bundle.mode));
        let mut trial = Trial::new(self.builder.cache(), bundle, args, 1800);
        trial.flags.accel = self.accel;
        trial
    }
}
