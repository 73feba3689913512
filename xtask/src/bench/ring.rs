//! The three threads of benches/ring, which pass a message round.

use anyhow::Result;
use hdrhistogram::Histogram;
use ukl_bundle::Bundle;

use super::report::{Measure, Report};
use super::run::Run;
use crate::app;

pub const APP: &str = "benches/ring";

/// One way to run the threads.
struct Variant<'b> {
    name: String,
    bundle: &'b Bundle,
    args: &'static [&'static str],
}

impl Run<'_> {
    pub(super) fn ring(&self, report: &mut Report) -> Result<()> {
        let bundles = self.bundles(app(&self.builder, APP)?, report)?;
        let mut variants = Vec::new();
        for bundle in &bundles {
            variants.push(Variant { name: bundle.mode.to_string(), bundle, args: &[] });
        }
        // The fastest mode runs again, in run-to-completion sections.
        if let Some(bundle) = bundles.last().filter(|bundle| bundle.mode.is_ring0()) {
            variants.push(Variant {
                name: format!("{}+rtc", bundle.mode),
                bundle,
                args: &["sections"],
            });
        }

        for (row, more_args) in [("Ring", &[][..]), ("Ring, beside a busy thread", &["busy"])] {
            for Variant { name, bundle, args } in self.interleaved(&variants) {
                let output = self.trial(bundle, &[args, more_args].concat()).run()?;
                let mut rounds = Histogram::<u64>::new(3)?;
                for line in output.lines() {
                    rounds.record(line.parse()?)?;
                }
                report.add(row, Measure::Cost, name, rounds.mean());
                report.add(row, Measure::GuestP99, name, rounds.value_at_quantile(0.99) as f64);
                report.add_histogram(row, name, &rounds);
            }
        }
        Ok(())
    }
}
