//! What every suite needs: bundles and guests for a setting, and many tests in one boot.

use std::fmt;
use std::io::Write;
use std::num::NonZeroU8;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cargo_ukl::Ui;
use tempfile::NamedTempFile;
use ukl_build::{Builder, Contents, Gate};
use ukl_bundle::Bundle;
use ukl_guest::Counters;
use ukl_host::process::isolated;
use ukl_host::{Key, tools};
use ukl_image::FileCopy;
use ukl_manifest::{Mode, Size};

use super::setting::{Form, Setting};
use super::verdict::{Verdict, Verdicts};
use crate::checkout;
use crate::trial::Trial;

/// guest/runner.c, and the list of tests that it reads, in the guest.
const RUNNER: &str = "/runner";
const JOBS: &str = "/jobs";

/// The runner prints this byte before each test's result, and before the kernel's state at the end.
const RESULT_MARK: char = '\x1e';

/// What every suite is given.
pub struct Harness<'a> {
    pub builder: Builder<'a>,
    pub ui: &'a Ui,
    /// Whether to run only the fixed sample.
    pub sample: bool,
    /// The only number of CPUs to run other projects' suites on.
    pub cpus: Option<u8>,
    pub filter: &'a str,
}

#[derive(Clone)]
pub struct Test {
    pub name: String,
    /// Its command in the guest.
    pub command: Vec<String>,
}

/// Tests to run in one boot.
pub struct Batch<'t> {
    pub tests: &'t [Test],
    pub files: Vec<FileCopy>,
    /// How many run at once.
    pub parallel: usize,
    /// The limit for each.
    pub seconds: u64,
    pub memory: Size,
}

/// The context of the error for a batch whose guest did not end well.
#[derive(Debug)]
pub struct FailedBoot {
    setting: Setting,
    /// The tests that had ended by then.
    pub finished: Verdicts,
}

impl fmt::Display for FailedBoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in the setting {}", self.setting)
    }
}

/// The fewest tests that a sound suite compares in each setting: a little under its usual count.
#[derive(Clone, Copy)]
pub struct Floor {
    pub whole: usize,
    pub sample: usize,
}

impl Harness<'_> {
    /// The part of `floor` that applies to this run.
    pub fn least_compared(&self, floor: Floor) -> usize {
        if !self.filter.is_empty() {
            1
        } else if self.sample {
            floor.sample
        } else {
            floor.whole
        }
    }

    /// Links `contents` as `setting` asks.
    pub fn bundle(&self, contents: &Contents, setting: Setting) -> Result<Bundle> {
        let mut contents = contents.clone();
        contents.kernel.debug = setting.debug;
        contents.kernel.options = setting.options.iter().copied().collect();
        if setting.form == Form::Rewritten {
            for program in &mut contents.programs {
                program.executable =
                    self.builder.link(program, None, Gate::Usual)?.join("executable");
            }
        }
        self.builder.bundle(&contents, setting.mode)
    }

    /// A guest in `setting`, with the runner and what the tests need to check their own ring.
    pub fn trial<'b>(
        &'b self,
        bundle: &'b Bundle,
        setting: Setting,
        args: &[&str],
        seconds: u64,
    ) -> Result<Trial<'b>> {
        let mut trial = Trial::new(self.builder.cache(), bundle, args, seconds);
        trial.flags.cpus = Some(NonZeroU8::try_from(setting.cpus)?);
        trial.flags.experiment.cpu_model = setting.old_cpu.then(|| "qemu64".to_owned());
        trial.flags.programs.push("/bin/sh".into());
        trial.add_file(self.runner()?, RUNNER)?;

        // A rewritten test was linked without the shortcuts, so they tell it that it is on Linux.
        let reported_mode =
            if setting.form == Form::Rewritten { Mode::Linux } else { setting.mode };
        let options: String = setting.options.iter().map(|option| format!("{option} ")).collect();
        trial.set_env("UKL_TEST_RING", setting.ring());
        trial.set_env("UKL_TEST_MODE", reported_mode);
        trial.set_env("UKL_TEST_OPTIONS", options);
        Ok(trial)
    }

    /// The program that runs a batch of tests in a guest.
    pub fn runner(&self) -> Result<PathBuf> {
        self.compile("runner.c", &["-static"])
    }

    /// Builds one of the files in guest/ with the host's own compiler.
    pub fn compile(&self, name: &str, more_flags: &[&str]) -> Result<PathBuf> {
        let source = checkout("xtask/guest").join(name);
        let flags = [&["-O2", "-Wall", "-Wextra", "-Werror"], more_flags].concat();
        let key = Key::default().with(tools::version("gcc")?).with(flags.join(" "));
        let key = key.with_content(&source)?;
        let title = format!("Compiling {name}");
        let entry = self.builder.cache().entry("helper", key, &title, |job, out| {
            job.run(isolated("gcc").args(flags).arg(&source).arg("-o").arg(out.join("built")))
        })?;
        Ok(entry.join("built"))
    }

    /// Runs the tests of `batch` in one boot of `bundle`.
    pub fn run_batch(&self, bundle: &Bundle, setting: Setting, batch: &Batch) -> Result<Verdicts> {
        let mut jobs = NamedTempFile::new()?;
        for test in batch.tests {
            writeln!(jobs, "{}", test.command.join("\t"))?;
        }

        let rounds = batch.tests.len().div_ceil(batch.parallel) as u64;
        let deadline = 120 + batch.seconds * rounds.min(10);
        let args = [JOBS, &batch.parallel.to_string(), &batch.seconds.to_string()];
        let mut trial = self.trial(bundle, setting, &args, deadline)?;
        trial.flags.entrypoint = Some(RUNNER.into());
        trial.flags.memory = Some(batch.memory);
        trial.add_file(jobs.path().to_owned(), JOBS)?;
        for file in &batch.files {
            trial.add_file(file.host.clone(), &file.guest)?;
        }
        // glibc's test driver multiplies its own limits by this.
        trial.set_env("TIMEOUTFACTOR", 4);

        let mut lost_outputs = Vec::new();
        let result = trial.run_noting_lost_boots(|output| lost_outputs.push(output));
        let output = result.with_context(|| {
            let last_output = lost_outputs.last().map_or("", String::as_str);
            FailedBoot { setting, finished: finished_tests(last_output, batch.tests) }
        })?;
        let mut verdicts = parse(&output, batch.tests, setting)?;
        for lost_output in lost_outputs {
            verdicts.extend(failures_in_lost_boot(&lost_output, batch.tests));
        }
        Ok(verdicts)
    }
}

/// A test that failed before the emulator killed the guest has failed, whatever the next boot says.
fn failures_in_lost_boot(output: &str, tests: &[Test]) -> Verdicts {
    let mut failures = finished_tests(output, tests);
    failures.retain(|_, verdict| !verdict.passed() && !verdict.only_missed_its_deadline());
    failures
}

/// The verdicts in `output`, whose last result may be cut short.
fn finished_tests(output: &str, tests: &[Test]) -> Verdicts {
    let results = output.split(RESULT_MARK).skip(1);
    results.filter_map(|result| parse_result(result, tests).ok()).collect()
}

fn parse(output: &str, tests: &[Test], setting: Setting) -> Result<Verdicts> {
    let end = format!("{RESULT_MARK}end\n");
    let (results, system) = output.rsplit_once(&end).context("the runner did not finish")?;
    ensure!(system.starts_with("tainted 0\n"), "the kernel is tainted, in the setting {setting}");
    let bypassed = Counters::parse(system).get("bypass") > 0;
    ensure!(
        bypassed == (setting.mode >= Mode::Bypass && setting.ring() == 0),
        "the counters contradict the setting {setting}:\n{system}"
    );

    let mut verdicts = Verdicts::new();
    for result in results.split(RESULT_MARK).skip(1) {
        let (name, verdict) = parse_result(result, tests)?;
        verdicts.insert(name, verdict);
    }
    ensure!(verdicts.len() == tests.len(), "the runner lost a test, in the setting {setting}");
    Ok(verdicts)
}

/// The name of the test that `result` is about, and how it ended.
fn parse_result(result: &str, tests: &[Test]) -> Result<(String, Verdict)> {
    let (head, output) = result.split_once('\n').context("a result is cut short")?;
    let (index, status) = head.split_once(' ').context("a result has no status")?;
    let test = tests.get(index.parse::<usize>()?).context("a result is of no test")?;
    Ok((test.name.clone(), Verdict { status: status.into(), output: output.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn booting_again_does_not_hide_a_crash_in_the_lost_boot() {
        let names = ["passes", "crashes", "is_slow", "is_cut_short"];
        let tests = names.map(|name| Test { name: name.into(), command: Vec::new() });
        let output = "\x1e0 exit 0\nok\n\x1e1 signal 11\n\x1e2 timeout\n\x1e3 ex";
        let failures = failures_in_lost_boot(output, &tests);
        assert_eq!(failures.keys().collect::<Vec<_>>(), ["crashes"]);
    }
}
