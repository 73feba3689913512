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
use ukl_vm::Accel;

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
    unit: &'static str,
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

    pub fn add(&mut self, name: &str, measure: Measure, variant: &str, value: f64) {
        let unit = match (measure, self.accel) {
            (Measure::Cost, Accel::Icount) => "instructions",
            (Measure::Cost, Accel::Tcg) => "emulated ns",
            (Measure::Cost, Accel::Kvm) => "hardware ns",
            (Measure::Counted, _) => "instructions, rep step 1/16",
            (Measure::LightCounted, _) => "instructions at 1/10 load",
            (Measure::Kernel, _) => "the kernel's part of those",
            (Measure::Locked, _) => "locked instructions",
            (Measure::Interrupts, _) => "interrupts",
            (Measure::Notifications, _) => "device notifications",
            (Measure::Direct, _) => "direct packets, %",
            (Measure::Bytes, _) => "compressed bytes",
            (Measure::Memory, _) => "least MiB",
            (Measure::Idle, _) => "instructions in an idle second",
            (Measure::GuestP99, Accel::Icount) => "p99, instructions",
            (Measure::GuestP99, Accel::Tcg) => "p99, emulated ns",
            (Measure::GuestP99, Accel::Kvm) => "p99, hardware ns",
            (Measure::P99, Accel::Kvm) => "p99, hardware us",
            (Measure::P99, _) => "p99, emulated us",
            (Measure::LightP99, Accel::Kvm) => "p99 at 1/10 load, hardware us",
            (Measure::LightP99, _) => "p99 at 1/10 load, emulated us",
            (Measure::LightMedian, Accel::Kvm) => "median at 1/10 load, hardware us",
            (Measure::LightMedian, _) => "median at 1/10 load, emulated us",
        };
        let row = find_or_push(
            &mut self.rows,
            |row| row.name == name && row.unit == unit,
            || Row { name: name.into(), unit, samples: vec![] },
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
            writeln!(f, "{median:>58}{range:>26}{ratio:>8}{gain:>9}")?;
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
            let unit = if index == 0 { self.unit } else { "" };
            let range = format!("{least:.digits$} to {most:.digits$}");
            write!(f, "  {unit:<32}{variant:<12}{median:>12.digits$}{range:>26}")?;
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
                .y_desc(self.unit)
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
