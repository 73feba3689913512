//! The results so far, each printed as it comes.

use anyhow::{Result, ensure};

/// A test that did not do what Linux does.
pub struct Mismatch {
    pub name: String,
    pub details: String,
}

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Records the comparisons of one suite in one setting.
    pub fn record(&mut self, title: &str, compared: usize, mismatches: Vec<Mismatch>) {
        let passed = compared - mismatches.len();
        println!("{title}: {passed} of {compared} as expected");
        self.passed += passed;
        for Mismatch { name, details } in mismatches {
            println!("FAILED {name}\n{}", details.trim_end());
            self.failed.push(format!("{name} ({title})"));
        }
    }

    /// Prints the totals, and fails unless there were tests and they all passed.
    pub fn finish(self) -> Result<()> {
        println!("conformance: {} passed, {} failed", self.passed, self.failed.len());
        ensure!(self.failed.is_empty(), "these differ from Linux:\n  {}", self.failed.join("\n  "));
        ensure!(self.passed > 0, "no test matches the filter");
        Ok(())
    }
}
