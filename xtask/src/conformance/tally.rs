//! The results so far, each printed as it comes.

use anyhow::{Result, ensure};

/// A test that did not do what Linux does.
pub struct Mismatch {
    pub name: String,
    pub details: String,
}

#[derive(Default)]
pub struct Tally {
    compared: usize,
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Records the comparisons of one suite in one setting. It is a failure if there were none.
    pub fn record(&mut self, title: &str, compared: usize, mismatches: Vec<Mismatch>) {
        self.record_at_least(1, title, compared, mismatches);
    }

    /// Like [`Tally::record`], for a suite that is broken if it compares fewer than `floor` tests.
    pub fn record_at_least(
        &mut self,
        floor: usize,
        title: &str,
        compared: usize,
        mismatches: Vec<Mismatch>,
    ) {
        let passed = compared - mismatches.len();
        println!("{title}: {passed} of {compared} as expected");
        self.compared += compared;
        self.passed += passed;
        for Mismatch { name, details } in mismatches {
            println!("FAILED {name}\n{}", details.trim_end());
            self.failed.push(format!("{name} ({title})"));
        }
        if compared < floor {
            let shortfall = format!("{compared} tests were compared, of at least {floor}");
            println!("FAILED: {shortfall}");
            self.failed.push(format!("{shortfall} ({title})"));
        }
    }

    /// The comparisons so far.
    pub fn compared(&self) -> usize {
        self.compared
    }

    /// Prints the totals, and fails unless there were tests and they all passed.
    pub fn finish(self) -> Result<()> {
        println!("conformance: {} passed, {} failed", self.passed, self.failed.len());
        ensure!(self.failed.is_empty(), "these have failed:\n  {}", self.failed.join("\n  "));
        ensure!(self.passed > 0, "no test matches the filter");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_compares_nothing_fails_whatever_the_others_do() {
        let mut tally = Tally::default();
        tally.record("full", 20, Vec::new());
        tally.record("empty", 0, Vec::new());
        let message = tally.finish().unwrap_err().to_string();
        assert!(message.ends_with("0 tests were compared, of at least 1 (empty)"), "{message}");
    }

    #[test]
    fn a_sample_must_reach_its_floor() {
        for (compared, passes) in [(19, false), (20, true)] {
            let mut tally = Tally::default();
            tally.record_at_least(20, "sample", compared, Vec::new());
            assert_eq!(tally.finish().is_ok(), passes);
        }
    }
}
