//! The operations of benches/lebench, which the host asks for one at a time.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use ukl_guest::Handle;

use super::report::Report;
use super::run::{Cost, Gauge, Run};
use crate::app;

pub const APP: &str = "benches/lebench";

/// What one operation gave.
struct Sample {
    name: String,
    count: usize,
    cost: Cost,
}

impl Run<'_> {
    pub(super) fn lebench(&self, report: &mut Report) -> Result<()> {
        let bundles = self.bundles(app(&self.builder, APP)?, report)?;
        for bundle in self.interleaved(&bundles) {
            let mut trial = self.trial(bundle, &[]);
            let gauge = Gauge::fit(&mut trial)?;
            let samples = trial.converse(|socket, boot| measure_all(&gauge, boot, socket))?;
            for Sample { name, count, cost } in samples {
                self.record_cost(&name, bundle.mode.name(), &cost, count, report)?;
            }
        }
        Ok(())
    }
}

/// The guest announces each operation as `COUNT NAME`, when it is ready. It begins at a line from
/// us, says `done`, and waits for another line. After the last operation it says `end`.
fn measure_all(gauge: &Gauge, boot: &Handle, mut socket: UnixStream) -> Result<Vec<Sample>> {
    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let mut next_line = || anyhow::Ok(lines.next().context("the guest has ended early")??);
    let mut samples = Vec::new();
    loop {
        let announcement = next_line()?;
        if announcement == "end" {
            return Ok(samples);
        }
        let (count, name) = announcement.split_once(' ').context(announcement.clone())?;
        let (cost, answer) = gauge.measure(boot, || {
            writeln!(socket)?;
            next_line()
        })?;
        ensure!(answer == "done", "{name} has failed: {answer}");
        samples.push(Sample { name: name.into(), count: count.parse()?, cost });
        writeln!(socket)?;
    }
}
