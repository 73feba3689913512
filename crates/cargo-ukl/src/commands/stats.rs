//! `stats`.

use std::fmt::{self, Display, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use ukl_guest::detached::{self, Statistics};
use ukl_guest::{Interface, Name, Traffic};

use crate::ui;

#[derive(Args, Debug)]
pub struct Stats {
    name: Name,

    /// How to print them
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    /// For people
    Text,
    /// Prometheus's text format
    Prometheus,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let statistics = detached::stats(self.name.clone())?;
        let mut text = String::new();
        match self.format {
            Format::Text => write_for_people(&mut text, &statistics)?,
            Format::Prometheus => {
                Metrics { out: &mut text, guest: &self.name }.write(&statistics)?
            }
        }
        ui::output(&text)
    }
}

fn write_for_people(out: &mut String, statistics: &Statistics) -> fmt::Result {
    let Statistics { in_ring0, usage, counters, paths_off } = statistics;
    writeln!(out, "ring0    {}", in_ring0.as_deref().unwrap_or("nothing"))?;
    let spent = usage.cpu_seconds.iter().filter(|(_, seconds)| *seconds > 0.0);
    let spent: Vec<_> = spent.map(|(state, seconds)| format!("{seconds:.2} s {state}")).collect();
    writeln!(out, "cpu      {}", spent.join(", "))?;
    let (available, total) = (usage.memory_available >> 20, usage.memory_total >> 20);
    writeln!(out, "memory   {available} MiB available of {total}")?;
    for interface in &usage.interfaces {
        for (direction, Traffic { bytes, packets, dropped }) in directions(interface) {
            let name = &interface.name;
            writeln!(
                out,
                "{name:<8} {direction} {packets} packets, {bytes} bytes, {dropped} dropped"
            )?;
        }
    }

    for (name, count) in counters.paths().filter(|(_, count)| *count > 0) {
        writeln!(out, "path     {name} {count}")?;
    }
    for miss in counters.misses() {
        writeln!(out, "missed   {} {}: {}", miss.subject, miss.count, miss.reason)?;
    }
    paths_off.iter().try_for_each(|reason| writeln!(out, "off      {reason}"))
}

fn directions(interface: &Interface) -> [(&'static str, Traffic); 2] {
    [("received", interface.received), ("sent", interface.sent)]
}

/// One guest's figures, as Prometheus reads them.
struct Metrics<'a> {
    out: &'a mut String,
    guest: &'a Name,
}

impl Metrics<'_> {
    fn write(&mut self, statistics: &Statistics) -> fmt::Result {
        let Statistics { in_ring0, usage, counters, paths_off } = statistics;
        let name = self.begin("ring0", "1 for the program that runs in ring 0")?;
        in_ring0.iter().try_for_each(|program| self.add(name, &[("program", program)], 1))?;
        let name = self.begin("cpu_seconds_total", "The time that the CPUs spent in each state")?;
        for (state, seconds) in &usage.cpu_seconds {
            self.add(name, &[("state", state)], seconds)?;
        }
        let name = self.begin("memory_bytes", "The memory that the kernel manages")?;
        self.add(name, &[], usage.memory_total)?;
        let name = self.begin("memory_available_bytes", "The memory that programs could have")?;
        self.add(name, &[], usage.memory_available)?;

        let interfaces = &usage.interfaces;
        self.add_traffic("network_bytes_total", "Bytes of frames", interfaces, |of| of.bytes)?;
        self.add_traffic("network_packets_total", "Frames", interfaces, |of| of.packets)?;
        self.add_traffic("network_dropped_total", "Frames dropped", interfaces, |of| of.dropped)?;

        let name = self.begin("path_total", "The calls and packets that took each path")?;
        for (path, count) in counters.paths() {
            self.add(name, &[("path", path)], count)?;
        }
        let name = self.begin("missed_total", "The calls and packets that missed a fast path")?;
        for miss in counters.misses() {
            self.add(name, &[("subject", miss.subject), ("reason", miss.word)], miss.count)?;
        }
        let name = self.begin("paths_off", "1 for each reason why fast paths are off")?;
        paths_off.iter().try_for_each(|reason| self.add(name, &[("which", reason)], 1))
    }

    fn add_traffic(
        &mut self,
        name: &'static str,
        help: &str,
        interfaces: &[Interface],
        figure: fn(Traffic) -> u64,
    ) -> fmt::Result {
        self.begin(name, help)?;
        for interface in interfaces {
            for (direction, traffic) in directions(interface) {
                let labels = [("device", interface.name.as_str()), ("direction", direction)];
                self.add(name, &labels, figure(traffic))?;
            }
        }
        Ok(())
    }

    /// Introduces the samples of `name`, and returns it.
    fn begin(&mut self, name: &'static str, help: &str) -> Result<&'static str, fmt::Error> {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(self.out, "# HELP ukl_{name} {help}.\n# TYPE ukl_{name} {kind}")?;
        Ok(name)
    }

    fn add(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) -> fmt::Result {
        write!(self.out, "ukl_{name}{{guest=\"{}\"", self.guest)?;
        for (label, text) in labels {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
            write!(self.out, ",{label}=\"{escaped}\"")?;
        }
        writeln!(self.out, "}} {value}")
    }
}
