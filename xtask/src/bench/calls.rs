//! The criterion benchmarks in benches/calls.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ukl_host::files;
use ukl_manifest::Mode;

use super::report::{Measure, Report};
use super::run::Run;
use crate::app;

pub const APP: &str = "benches/calls";

/// The guest prints each of criterion's files as this byte, its name, a line break and its content.
const FILE_MARK: char = '\x1e';

/// Where a guest has the baseline's executable, which runs there as an ordinary process.
const ORDINARY_COPY: &str = "/ordinary";

impl Run<'_> {
    pub(super) fn calls(&self, report: &mut Report) -> Result<()> {
        let bundles = self.bundles(app(&self.builder, APP)?, report)?;
        let baseline_executable = bundles[0].root().join("ukl/calls");
        for bundle in self.interleaved(&bundles) {
            let output =
                self.trial(bundle, &["--bench", "--noplot", &self.settings.calls]).run()?;
            self.keep(&output, bundle.mode, "", report)?;

            let mut trial = self.trial(bundle, &["--bench", "--noplot", "^getppid$"]);
            trial.add_file(baseline_executable.clone(), ORDINARY_COPY)?;
            trial.flags.entrypoint = Some(ORDINARY_COPY.into());
            self.keep(&trial.run()?, bundle.mode, "an ordinary process's ", report)?;
        }
        Ok(())
    }

    /// Writes out the files that the guest printed, and adds each benchmark's median to `report`.
    fn keep(&self, output: &str, mode: Mode, whose: &str, report: &mut Report) -> Result<()> {
        ensure!(output.contains(FILE_MARK), "no benchmark matches --calls");
        let printed_files = output.split(FILE_MARK).skip(1);
        let mut files: Vec<_> = printed_files.filter_map(|file| file.split_once('\n')).collect();
        files.sort_unstable();

        let folder = self.out.join("criterion").join(mode.name());
        for (name, content) in files {
            let name = format!("{whose}{name}");
            files::write(&folder.join(&name), content)?;
            if let Some(benchmark) = name.strip_suffix("/new/estimates.json") {
                let estimates: Value = serde_json::from_str(content)?;
                let median = estimates["median"]["point_estimate"]
                    .as_f64()
                    .context("criterion gave no median")?;
                report.add(benchmark, Measure::Cost, mode.name(), median);
            }
        }
        Ok(())
    }
}
