//! What every workload is given, and how its cost is taken.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use cargo_ukl::Ui;
use clap::Args;
use ukl_build::{App, Builder};
use ukl_bundle::Bundle;
use ukl_guest::Handle;
use ukl_host::files;
use ukl_manifest::{KernelOption, Mode};
use ukl_vm::Accel;

use super::kvm::{self, KvmCost};
use super::meter::{Counts, Meter};
use super::report::{Measure, Report, file_name};
use crate::trial::Trial;

/// The flags that the workloads read.
#[derive(Args)]
pub struct Settings {
    /// The modes to set beside linux
    #[arg(long, value_delimiter = ',', default_values = ["base", "bypass", "shortcut"])]
    mode: Vec<Mode>,

    /// Optional fast paths for the ring-0 modes
    #[arg(long, value_delimiter = ',')]
    pub option: Vec<KernelOption>,

    /// Run the servers on Debian's cloud kernel too
    #[arg(long)]
    pub debian: bool,

    /// Run the servers on linux with each of its own ways to take fewer interrupts too
    #[arg(long)]
    pub tuned: bool,

    /// Draw a flame graph of each server too, or count each function of `boot`, in a boot that is
    /// not measured
    #[arg(long)]
    pub profile: bool,

    /// Boots of each mode
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    pub repeats: u8,

    /// A server's connections
    #[arg(long, value_delimiter = ',', default_value = "50", value_parser = clap::value_parser!(u16).range(1..))]
    pub connections: Vec<u16>,

    /// Run only the benchmarks of `calls` that match this regular expression
    #[arg(long, default_value = "^(getppid|read 1|write 1)$")]
    pub calls: String,
}

pub struct Run<'a> {
    pub settings: &'a Settings,
    pub builder: Builder<'a>,
    pub ui: &'a Ui,
    pub accel: Accel,
    pub out: PathBuf,
}

/// What takes the cost of some work in one boot.
pub enum Gauge {
    Meter(Meter),
    HostClock,
    /// The host's clock, and what KVM costs.
    Kvm,
}

pub enum Cost {
    Counted(Counts),
    Timed(Duration),
    UnderKvm(Duration, KvmCost),
}

impl Cost {
    /// Its instructions, if they were counted.
    pub fn instructions(&self) -> Option<f64> {
        match self {
            Self::Counted(counts) => Some(counts.instructions()),
            Self::Timed(_) | Self::UnderKvm(..) => None,
        }
    }
}

impl Run<'_> {
    /// `app` in each mode, the baseline first.
    pub fn bundles(&self, mut app: App, report: &mut Report) -> Result<Vec<Bundle>> {
        app.manifest.kernel.options.extend(&self.settings.option);
        let mut bundles = Vec::new();
        for mode in Mode::ALL {
            if mode == Mode::Linux || self.settings.mode.contains(&mode) {
                let bundle = self.builder.build(&app, mode)?;
                report.describe(&bundle)?;
                bundles.push(bundle);
            }
        }
        Ok(bundles)
    }

    /// Each of `variants` in turn, again and again, so that drift in the host favours none.
    pub fn interleaved<'v, T>(
        &self,
        variants: &'v [T],
    ) -> impl Iterator<Item = &'v T> + use<'v, T> {
        variants.iter().cycle().take(variants.len() * usize::from(self.settings.repeats))
    }

    /// Announces a measurement, and gives its guest.
    pub fn trial<'b>(&'b self, bundle: &'b Bundle, args: &[&str]) -> Trial<'b> {
        let command = [&[bundle.name.as_str()], args].concat().join(" ");
        self.ui.note(&format!("Measuring {command} in {} mode", bundle.mode));
        let mut trial = Trial::new(self.builder.cache(), bundle, args, 1800);
        trial.flags.accel = self.accel;
        trial
    }

    /// The path of one file of the results.
    pub fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.out.join(file_name(name, extension))
    }

    /// Adds the `cost` of a number of `operations` to `report`, and saves its table of functions
    /// or of threads over that of the boot before.
    pub fn record_cost(
        &self,
        row: &str,
        variant: &str,
        cost: &Cost,
        operations: usize,
        report: &mut Report,
    ) -> Result<()> {
        let mut add = |measure, total: f64| {
            report.add(row, measure, variant, total / operations as f64);
        };
        let counts = match cost {
            Cost::Counted(counts) => counts,
            Cost::Timed(time) => {
                add(Measure::Cost, time.as_nanos() as f64);
                return Ok(());
            }
            Cost::UnderKvm(time, KvmCost { exits, threads }) => {
                add(Measure::Cost, time.as_nanos() as f64);
                add(Measure::Host, threads.total_nanos() as f64);
                report.add_exits(row, variant, *exits, operations);
                let path = self.file(&format!("threads {row} {variant}"), "txt");
                return files::write(&path, threads.table(operations));
            }
        };
        add(Measure::Counted, counts.instructions());
        add(Measure::Kernel, counts.kernel_instructions());
        add(Measure::Locked, counts.locked_instructions() as f64);
        if counts.has_kernel_names() {
            add(Measure::Interrupts, counts.interrupts() as f64);
            add(Measure::Notifications, counts.notifications() as f64);
        }
        let path = self.file(&format!("functions {row} {variant}"), "txt");
        files::write(&path, counts.table(operations))
    }
}

impl Gauge {
    /// The best gauge for the guest of `trial`, which gets what that needs.
    pub fn fit(trial: &mut Trial) -> Result<Self> {
        match trial.flags.accel {
            Accel::Kvm => return Ok(Self::Kvm),
            Accel::Tcg => return Ok(Self::HostClock),
            Accel::Icount => {}
        }
        let meter = Meter::new(trial.vmlinux().as_deref())?;
        trial.flags.experiment.plugin = Some(meter.plugin());
        Ok(Self::Meter(meter))
    }

    /// Runs `work`, and returns what it has cost `boot`, with its result.
    pub fn measure<T>(&self, boot: &Handle, work: impl FnOnce() -> Result<T>) -> Result<(Cost, T)> {
        match self {
            Self::Meter(meter) => {
                let (counts, result) = meter.measure(work)?;
                Ok((Cost::Counted(counts), result))
            }
            Self::HostClock => {
                let (time, result) = timed(work)?;
                Ok((Cost::Timed(time), result))
            }
            Self::Kvm => {
                let (cost, (time, result)) = kvm::measure(boot, || timed(work))?;
                Ok((Cost::UnderKvm(time, cost), result))
            }
        }
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let began = Instant::now();
    let result = work()?;
    Ok((began.elapsed(), result))
}
