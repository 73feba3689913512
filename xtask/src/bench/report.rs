//! Samples, and the table, JSON and plots that are made of them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use hdrhistogram::Histogram;
use plotters::prelude::*;
use serde::Serialize;
use ukl_bundle::Bundle;
use ukl_guest::measure::Spread;
use ukl_host::{files, tools};
use ukl_manifest::KernelOption;
use ukl_vm::{Accel, Exits};

use crate::lab;

/// What a figure is of. For each but `Direct`, less is better.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// Instructions or nanoseconds per operation.
    Cost,
    /// Instructions per operation, as the meter weighs them.
    Counted,
    /// The same at a tenth of full load.
    LightCounted,
    /// The part of those that is the kernel's.
    Kernel,
    /// Locked instructions per operation.
    Locked,
    /// Interrupts per operation.
    Interrupts,
    /// Notifications of a device per operation.
    Notifications,
    /// What the whole host spent on an operation, the client and the guest included.
    Host,
    /// VM exits per operation, for the named reason.
    Exits(&'static str),
    /// The percentage of TCP's packets that took a fast path.
    Direct,
    /// The client's 99th percentile of latency, in microseconds.
    P99,
    /// The same at a tenth of full load.
    LightP99,
    /// The median at that load.
    LightMedian,
    /// The 99th percentile as the guest sees it, in its own nanoseconds.
    GuestP99,
    /// Instructions in a second with nothing to do.
    Idle,
    /// Time on the host's clock.
    Seconds,
    /// The host's memory, in mebibytes.
    HostMemory,
    /// The size of a compressed image.
    Bytes,
    /// The least memory in which it runs.
    Memory,
}

/// A whole run.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    #[serde(skip)]
    accel: Accel,
    /// Versions and settings.
    setup: BTreeMap<String, String>,
    rows: Vec<Row>,
    histograms: Vec<Latencies>,
}

/// One figure, with each variant's samples. The first variant is the baseline.
#[derive(Serialize)]
struct Row {
    name: String,
    unit: String,
    samples: Vec<(String, Vec<f64>)>,
}

/// One boot's latencies, as counts in buckets, in the unit of its p99.
#[derive(Serialize)]
struct Latencies {
    name: String,
    variant: String,
    buckets: Vec<(u64, u64)>,
}

impl Report {
    pub fn new(accel: Accel, options: &[KernelOption]) -> Result<Self> {
        let cpus = files::read_text(Path::new("/proc/cpuinfo"))?;
        let model_line =
            cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let (_, cpu) = model_line.unwrap_or_default();
        let mut setup = BTreeMap::from([
            ("accel".to_owned(), format!("{accel:?}")),
            ("options".to_owned(), format!("{options:?}")),
            ("host cpu".to_owned(), cpu.to_owned()),
        ]);
        for program in ["gcc", "rustc", "qemu-system-x86_64"] {
            setup.insert(program.to_owned(), tools::version(program)?);
        }
        Ok(Self { version: 2, accel, setup, rows: Vec::new(), histograms: Vec::new() })
    }

    /// Records the kernel that `bundle` runs on.
    pub fn describe(&mut self, bundle: &Bundle) -> Result<()> {
        let config = bundle.config()?;
        let options: Vec<_> = config.lines().filter(|line| line.starts_with("CONFIG_")).collect();
        self.note("linux", &bundle.linux);
        self.note(&format!("kernel config, {} mode", bundle.mode), &options.join(" "));
        Ok(())
    }

    /// Records a version or a setting.
    pub fn note(&mut self, name: &str, value: &str) {
        self.setup.insert(name.to_owned(), value.to_owned());
    }

    /// Adds `exits` by reason, as for one of so many `operations`.
    pub fn add_exits(&mut self, name: &str, variant: &str, exits: Exits, operations: usize) {
        let Exits { all, port, memory_mapped, halt, interrupt, page_fault } = exits;
        for (reason, count) in [
            ("any reason", all),
            ("port I/O", port),
            ("memory-mapped I/O", memory_mapped),
            ("halts", halt),
            ("interrupts", interrupt),
            ("page faults", page_fault),
        ] {
            self.add(name, Measure::Exits(reason), variant, count as f64 / operations as f64);
        }
    }

    /// What a figure is called, with whatever makes it less than time on hardware.
    fn unit(&self, measure: Measure) -> String {
        let is_lab = lab::is_entered();
        let time = match self.accel {
            Accel::Kvm if is_lab => "lab",
            Accel::Kvm => "hardware",
            Accel::Tcg | Accel::Icount => "emulated",
        };
        let counts = self.accel == Accel::Icount;
        match measure {
            Measure::Cost if counts => "instructions".into(),
            Measure::Cost => format!("{time} ns"),
            Measure::Counted => "instructions, rep step 1/16".into(),
            Measure::LightCounted => "instructions at 1/10 load".into(),
            Measure::Kernel => "the kernel's part of those".into(),
            Measure::Locked => "locked instructions".into(),
            Measure::Interrupts => "interrupts".into(),
            Measure::Notifications => "device notifications".into(),
            Measure::Host if is_lab => "all of the lab's instructions".into(),
            Measure::Host => format!("all CPUs' {time} ns"),
            Measure::Exits(reason) => format!("{time} exits, {reason}"),
            Measure::Direct => "direct packets, %".into(),
            Measure::Seconds => format!("{time} seconds"),
            Measure::HostMemory => "the host's MiB".into(),
            Measure::Bytes => "compressed bytes".into(),
            Measure::Memory => "least MiB".into(),
            Measure::Idle => "instructions in an idle second".into(),
            Measure::GuestP99 if counts => "p99, instructions".into(),
            Measure::GuestP99 => format!("p99, {time} ns"),
            Measure::P99 => format!("p99, {time} us"),
            Measure::LightP99 => format!("p99 at 1/10 load, {time} us"),
            Measure::LightMedian => format!("median at 1/10 load, {time} us"),
        }
    }

    pub fn add(&mut self, name: &str, measure: Measure, variant: &str, value: f64) {
        let unit = self.unit(measure);
        let row = find_or_push(
            &mut self.rows,
            |row| row.name == name && row.unit == unit,
            || Row { name: name.into(), unit: unit.clone(), samples: vec![] },
        );
        let (_, samples) = find_or_push(
            &mut row.samples,
            |(name, _)| name == variant,
            || (variant.into(), vec![]),
        );
        samples.push(value);
    }

    pub fn add_histogram(&mut self, name: &str, variant: &str, histogram: &Histogram<u64>) {
        let buckets = histogram
            .iter_log(50, 1.1)
            .map(|bucket| (bucket.value_iterated_to(), bucket.count_since_last_iteration()));
        self.histograms.push(Latencies {
            name: name.into(),
            variant: variant.into(),
            buckets: buckets.collect(),
        });
    }

    /// Writes `samples.json`, and a plot of each row.
    pub fn save(&self, dir: &Path) -> Result<()> {
        files::write(&dir.join("samples.json"), serde_json::to_vec(self)?)?;
        for row in &self.rows {
            let name = file_name(&format!("{} {}", row.name, row.unit), "svg");
            files::write(&dir.join(name), row.plot()?)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for figures in self.rows.chunk_by(|one, other| one.name == other.name) {
            writeln!(f, "\n{}", figures[0].name)?;
            let [median, range, ratio, gain] = ["median", "least to most", "ratio", "1/ratio"];
            writeln!(f, "{median:>60}{range:>26}{ratio:>8}{gain:>9}")?;
            figures.iter().try_for_each(|figure| write!(f, "{figure}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, baseline_samples) = &self.samples[0];
        let baseline = Spread::of(baseline_samples).median;
        let digits = if baseline < 10.0 { 3 } else { 1 };
        for (index, (variant, samples)) in self.samples.iter().enumerate() {
            let Spread { least, median, most } = Spread::of(samples);
            let unit = if index == 0 { &self.unit } else { "" };
            let range = format!("{least:.digits$} to {most:.digits$}");
            write!(f, "  {unit:<34}{variant:<12}{median:>12.digits$}{range:>26}")?;
            if index > 0 && baseline > 0.0 && median > 0.0 {
                write!(f, "{:>8.3}{:>9.3}", median / baseline, baseline / median)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Row {
    /// A bar for each median, with a line over the samples' range.
    fn plot(&self) -> Result<String> {
        let spreads: Vec<_> = self.samples.iter().map(|(_, samples)| Spread::of(samples)).collect();
        let top = spreads.iter().map(|spread| spread.most * 1.1).fold(1.0, f64::max);
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (560, 340)).into_drawing_area();
            area.fill(&WHITE)?;
            let mut chart = ChartBuilder::on(&area)
                .caption(&self.name, ("sans-serif", 18))
                .margin(12)
                .x_label_area_size(28)
                .y_label_area_size(70)
                .build_cartesian_2d((0..spreads.len() - 1).into_segmented(), 0.0..top)?;
            let label = |at: &SegmentValue<usize>| match at {
                SegmentValue::CenterOf(index) => {
                    self.samples.get(*index).map(|(variant, _)| variant.clone()).unwrap_or_default()
                }
                _ => String::new(),
            };
            chart
                .configure_mesh()
                .disable_x_mesh()
                .light_line_style(TRANSPARENT)
                .y_desc(&self.unit)
                .x_label_formatter(&label)
                .draw()?;
            let medians = spreads.iter().map(|spread| spread.median).enumerate();
            chart.draw_series(
                plotters::series::Histogram::vertical(&chart)
                    .style(BLUE.mix(0.5).filled())
                    .margin(18)
                    .data(medians),
            )?;
            chart.draw_series(spreads.iter().enumerate().map(|(index, spread)| {
                PathElement::new(
                    [spread.least, spread.most].map(|value| (SegmentValue::CenterOf(index), value)),
                    BLACK.stroke_width(2),
                )
            }))?;
        }
        Ok(svg)
    }
}

/// The words of `name`, joined by hyphens.
pub fn file_name(name: &str, extension: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{}.{extension}", words.collect::<Vec<_>>().join("-"))
}

fn find_or_push<T>(
    items: &mut Vec<T>,
    wanted: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> &mut T {
    let index = items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    &mut items[index]
}
