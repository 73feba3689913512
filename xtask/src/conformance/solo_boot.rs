//! Many tests in one boot, but one at a time, so that the counters can be read round each.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use ukl_bundle::Bundle;
use ukl_guest::Counters;
use ukl_image::FileCopy;
use ukl_manifest::Size;

use super::harness::{Batch, FailedBoot, Harness, Test};
use super::setting::Setting;
use super::verdict::{Verdict, Verdicts};
use crate::checkout;

/// guest/between-tests.sh, in the guest.
const BETWEEN_TESTS: &str = "/between-tests.sh";

/// The name of the job that follows the last test of a boot.
const END: &str = "the end";

/// The counters that a test's output gains, each as a line `counted NAME NUMBER`.
const COUNTERS: [&str; 4] = ["full", "bypass", "tcp_send", "tcp_recv"];

/// The guest that tests take turns in.
pub struct Stage<'a> {
    pub bundle: Bundle,
    pub setting: Setting,
    pub files: &'a [FileCopy],
    /// The limit for each test.
    pub seconds: u64,
}

impl Harness<'_> {
    /// Runs `tests` in order. One that stops the guest has failed, and the rest get a new boot.
    pub fn run_alone(&self, stage: &Stage, tests: &[Test]) -> Result<Verdicts> {
        let mut verdicts = Verdicts::new();
        let mut remaining = tests;
        while !remaining.is_empty() {
            let error = match self.boot_once(stage, remaining) {
                Ok(jobs) => {
                    verdicts.extend(counted_verdicts(&jobs, remaining)?);
                    break;
                }
                Err(error) => error,
            };
            let Some(FailedBoot { finished, .. }) = error.downcast_ref() else { return Err(error) };
            let ended = counted_verdicts(finished, remaining)?;
            // No test is to blame if none had begun, or if all had ended.
            let culprit = remaining.get(ended.len());
            let Some(culprit) = culprit.filter(|test| finished.contains_key(&before(&test.name)))
            else {
                return Err(error);
            };

            remaining = &remaining[ended.len() + 1..];
            verdicts.extend(ended);
            let status = "the guest stopped".to_owned();
            verdicts.insert(culprit.name.clone(), Verdict { status, output: format!("{error:#}") });
        }
        Ok(verdicts)
    }

    /// Returns the verdicts of `tests`, and of the jobs between them.
    fn boot_once(&self, stage: &Stage, tests: &[Test]) -> Result<Verdicts> {
        let mut jobs = Vec::new();
        for test in tests {
            jobs.extend([job_before(&test.name), test.clone()]);
        }
        jobs.push(job_before(END));

        let mut files = stage.files.to_vec();
        files.extend(ukl_image::program_files("ip")?);
        let script = checkout("xtask/guest/between-tests.sh");
        files.push(FileCopy { host: script, guest: BETWEEN_TESTS.into() });

        let memory = Size::mebibytes(1024);
        let batch = Batch { tests: &jobs, files, parallel: 1, seconds: stage.seconds, memory };
        self.run_batch(&stage.bundle, stage.setting, &batch)
    }
}

/// How far the counter `name` rose while a test ran.
pub fn counted(verdict: &Verdict, name: &str) -> u64 {
    Counters::parse(&verdict.output).get(&format!("counted {name}"))
}

fn before(test_name: &str) -> String {
    format!("before {test_name}")
}

fn job_before(test_name: &str) -> Test {
    let command = ["/bin/sh", BETWEEN_TESTS, test_name].map(String::from).to_vec();
    Test { name: before(test_name), command }
}

/// The verdicts of the leading `tests` that have a reading of the counters on both sides in `jobs`.
fn counted_verdicts(jobs: &Verdicts, tests: &[Test]) -> Result<Verdicts> {
    let mut verdicts = Verdicts::new();
    for (index, Test { name, .. }) in tests.iter().enumerate() {
        let next_name = tests.get(index + 1).map_or(END, |next| &next.name);
        let Some(last) = jobs.get(&before(next_name)) else { break };
        let first = jobs.get(&before(name)).context("the runner lost a reading")?;
        ensure!(first.passed() && last.passed(), "no reading round {name}:\n{first}\n{last}");

        let mut verdict = jobs.get(name).context("the runner lost a test")?.clone();
        verdict.output.push('\n');
        let earlier = Counters::parse(&first.output);
        let later = Counters::parse(&last.output);
        for name in COUNTERS {
            let rise = later.get(name) - earlier.get(name);
            writeln!(verdict.output, "counted {name} {rise}")?;
        }
        verdicts.insert(name.clone(), verdict);
    }
    Ok(verdicts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts of the tests `a` and `b`, if /proc/ukl held `readings` round them.
    fn verdicts_with(readings: &[&str]) -> Verdicts {
        let passed = |output: &str| Verdict { status: "exit 0".into(), output: output.into() };
        let mut jobs = Verdicts::from([("a".into(), passed("")), ("b".into(), passed(""))]);
        for (name, reading) in ["a", "b", END].iter().zip(readings) {
            jobs.insert(before(name), passed(reading));
        }
        let tests = ["a", "b"].map(|name| Test { name: name.into(), command: Vec::new() });
        counted_verdicts(&jobs, &tests).unwrap()
    }

    #[test]
    fn a_test_is_credited_only_with_its_own_calls() {
        let verdicts = verdicts_with(&["bypass 5", "bypass 12", "bypass 12"]);
        assert_eq!(counted(&verdicts["a"], "bypass"), 7);
        assert_eq!(counted(&verdicts["b"], "bypass"), 0);
    }

    #[test]
    fn a_test_has_not_ended_until_the_guest_has_outlived_it() {
        let verdicts = verdicts_with(&["", "bypass 1"]);
        assert_eq!(verdicts.keys().collect::<Vec<_>>(), ["a"]);
    }
}
