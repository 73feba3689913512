//! Comparing a suite whose tests run [one at a time](super::solo_boot) with Linux.

use std::fs::File;
use std::io::Write;

use anyhow::{Result, ensure};
use ukl_build::Contents;
use ukl_image::FileCopy;
use ukl_manifest::Mode;

use super::harness::{Floor, Harness, Test};
use super::setting::Setting;
use super::solo_boot::{Stage, counted};
use super::tally::{Mismatch, Tally};
use super::verdict::{Verdict, Verdicts};

/// The tests in one boot.
const PER_BOOT: usize = 30;

/// Another project's tests, and what is expected of them.
pub struct SoloSuite<'a> {
    pub name: &'static str,
    pub contents: Contents,
    pub files: Vec<FileCopy>,
    /// All of them, whatever the filter.
    pub tests: Vec<Test>,
    /// The limit for each.
    pub seconds: u64,
    /// The arguments that a test gains when it has run out of time, and is tried again.
    pub patient_args: &'a [&'a str],
    /// Judges a test by its output too. It may add a verdict named `TEST/CASE` for each case.
    pub interpret: fn(&str, Verdict) -> Verdicts,
    pub sample: &'a [&'a str],
    /// The tests whose calls must go straight to TCP in `shortcut` mode.
    pub direct_tcp: &'a [&'a str],
    pub inherent: &'a [Inherent],
    pub floor: Floor,
}

/// A test that passes on Linux, and cannot in ring 0. docs/compatibility.md lists them too.
pub struct Inherent {
    pub name: &'static str,
    pub reason: &'static str,
    /// Whether it is run in ring 0, where it must then fail. One that acts at random is not.
    pub is_run: bool,
}

/// What Linux and ring 0 made of the same tests.
#[derive(Default)]
struct Comparison {
    compared: usize,
    mismatches: Vec<Mismatch>,
}

impl Harness<'_> {
    /// Runs `suite` on Linux, and what passes there in `shortcut` mode.
    pub fn compare_solo(&self, suite: &SoloSuite, tally: &mut Tally) -> Result<()> {
        suite.require_listed_tests()?;
        let mut tests = suite.tests.clone();
        tests.retain(|test| test.name.contains(self.filter));
        tests.retain(|test| !self.sample || suite.sample.contains(&test.name.as_str()));
        if tests.is_empty() {
            return Ok(());
        }

        let log_path = self.builder.cache().log_path(&format!("{}-suite", suite.name));
        let log = File::create(&log_path)?;
        let oracle = self.stage(suite, Mode::Linux)?;
        let ring0 = self.stage(suite, Mode::Shortcut)?;
        self.ui.note(&format!(
            "Running the {} suite; its log is {}",
            suite.name,
            log_path.display()
        ));

        let mut comparison = Comparison::default();
        for mut share in suite.share_out(tests) {
            let linux = self.run_and_interpret(suite, &oracle, &share, &log)?;
            print_failures_on_linux(&linux);
            share.retain(|test| suite.runs_in_ring0(&test.name, &linux));
            let ours = self.run_and_interpret(suite, &ring0, &share, &log)?;
            suite.compare(&linux, &ours, &mut comparison);
        }

        let floor = self.least_compared(suite.floor);
        let title = format!("{}, {}", suite.name, ring0.setting);
        tally.record_at_least(floor, &title, comparison.compared, comparison.mismatches);
        Ok(())
    }

    fn stage<'s>(&self, suite: &'s SoloSuite, mode: Mode) -> Result<Stage<'s>> {
        let setting = Setting::new(mode, self.cpus.unwrap_or(2));
        let bundle = self.ui.quietly(|| self.bundle(&suite.contents, setting))?;
        Ok(Stage { bundle, setting, files: &suite.files, seconds: suite.seconds })
    }

    /// Those of `tests` that only run out of time get one more try, together in a new boot.
    fn run_and_interpret(
        &self,
        suite: &SoloSuite,
        stage: &Stage,
        tests: &[Test],
        mut log: &File,
    ) -> Result<Verdicts> {
        let setting = stage.setting;
        let mut run = |tests: &[Test]| -> Result<Verdicts> {
            let mut verdicts = Verdicts::new();
            for (name, verdict) in self.run_alone(stage, tests)? {
                writeln!(log, "==== {name} in {setting}: {verdict}")?;
                verdicts.extend(suite.judge(&name, verdict, setting.mode));
            }
            Ok(verdicts)
        };

        let mut verdicts = run(tests)?;
        let mut late = tests.to_vec();
        late.retain(|test| verdicts[&test.name].only_missed_its_deadline());
        for test in &mut late {
            println!("Trying {} again in {setting}: it ran out of time", test.name);
            test.command.extend(suite.patient_args.iter().map(|&arg| arg.to_owned()));
        }
        verdicts.extend(run(&late)?);
        Ok(verdicts)
    }
}

impl SoloSuite<'_> {
    /// Fails if one of the suite's lists names a test that is gone.
    fn require_listed_tests(&self) -> Result<()> {
        let inherent = self.inherent.iter().map(|inherent| &inherent.name);
        for name in inherent.chain(self.sample).chain(self.direct_tcp) {
            let exists = self.tests.iter().any(|test| test.name == *name);
            ensure!(exists, "the {} suite lists {name}, but has no such test", self.name);
        }
        Ok(())
    }

    fn inherent(&self, name: &str) -> Option<&Inherent> {
        self.inherent.iter().find(|inherent| inherent.name == name)
    }

    /// Divides `tests` among boots. One that must fail gets its own, because a crash would hide the
    /// warnings of those before it.
    fn share_out(&self, tests: Vec<Test>) -> Vec<Vec<Test>> {
        let (inherent, others): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| self.inherent(&test.name).is_some());
        others.chunks(PER_BOOT).chain(inherent.chunks(1)).map(Vec::from).collect()
    }

    /// Whether the test `name`, or a case of it, has passed on `linux`, and may run in ring 0.
    fn runs_in_ring0(&self, name: &str, linux: &Verdicts) -> bool {
        let mut passed = linux.iter().filter(|(_, verdict)| verdict.passed());
        passed.any(|(passed_name, _)| test_of(passed_name) == name)
            && self.inherent(name).is_none_or(|inherent| inherent.is_run)
    }

    /// Nothing in a test has passed unless the counters show that it ran in `mode`.
    fn judge(&self, name: &str, verdict: Verdict, mode: Mode) -> Verdicts {
        let is_proved = self.counters_show(name, &verdict, mode);
        let mut verdicts = (self.interpret)(name, verdict);
        for verdict in verdicts.values_mut() {
            if verdict.passed() && !is_proved {
                verdict.status = format!("the counters do not show {mode} mode");
            }
        }
        verdicts
    }

    /// Whether a test's calls took the path that `mode` promises. Only ring 0 moves a counter.
    fn counters_show(&self, name: &str, verdict: &Verdict, mode: Mode) -> bool {
        let bypassed = counted(verdict, "bypass") > 0;
        if mode == Mode::Linux {
            return !bypassed && counted(verdict, "full") == 0;
        }
        let went_to_tcp = counted(verdict, "tcp_send") + counted(verdict, "tcp_recv") > 0;
        bypassed && (went_to_tcp || !self.direct_tcp.contains(&name))
    }

    fn compare(&self, linux: &Verdicts, ours: &Verdicts, comparison: &mut Comparison) {
        for (name, on_linux) in linux {
            let details = match (self.inherent(name), ours.get(name)) {
                (Some(Inherent { is_run: true, .. }), _) if !on_linux.passed() => {
                    Some(format!("It is listed as inherent, but fails on Linux too: {on_linux}"))
                }
                (Some(Inherent { reason, .. }), Some(verdict)) if verdict.passed() => {
                    Some(format!("It passes, but is listed as inherent: {reason}"))
                }
                (Some(Inherent { reason, .. }), _) => {
                    println!("Not compared, as it cannot pass in ring 0: {name}. {reason}");
                    continue;
                }
                (None, _) if !on_linux.passed() => continue,
                (None, Some(verdict)) => (!verdict.passed()).then(|| verdict.to_string()),
                (None, None) => Some("Its test ended without reporting it".to_owned()),
            };
            comparison.compared += 1;
            let mismatch = details.map(|details| Mismatch { name: name.clone(), details });
            comparison.mismatches.extend(mismatch);
        }
    }
}

/// The test that the verdict `name` is of, which may be `TEST/CASE`.
fn test_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(test, _)| test)
}

/// Names the tests that did not pass. Their cases are in the log.
fn print_failures_on_linux(linux: &Verdicts) {
    let mut failures = Vec::new();
    for (name, verdict) in linux {
        if !verdict.passed() && test_of(name) == name {
            failures.push(format!("{name} ({})", verdict.status));
        }
    }
    if !failures.is_empty() {
        println!("These do not pass on Linux here, or only in part: {}", failures.join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: &[Inherent] = &[Inherent { name: "listed", reason: "Why", is_run: true }];

    fn suite(test_names: &[&str]) -> SoloSuite<'static> {
        let test = |name: &&str| Test { name: (*name).into(), command: Vec::new() };
        SoloSuite {
            name: "example",
            contents: Contents::default(),
            files: Vec::new(),
            tests: test_names.iter().map(test).collect(),
            seconds: 1,
            patient_args: &[],
            interpret: |name, verdict| Verdicts::from([(name.into(), verdict)]),
            sample: &[],
            direct_tcp: &[],
            inherent: LISTED,
            floor: Floor { whole: 1, sample: 1 },
        }
    }

    /// Whether the test `name` is a mismatch, given its status on Linux and in ring 0.
    fn is_mismatch(name: &str, on_linux: &str, in_ring0: Option<&str>) -> bool {
        let named =
            |status: &str| (name.into(), Verdict { status: status.into(), output: "".into() });
        let linux = Verdicts::from([named(on_linux)]);
        let ours = in_ring0.map(named).into_iter().collect();
        let mut comparison = Comparison::default();
        suite(&[name]).compare(&linux, &ours, &mut comparison);
        !comparison.mismatches.is_empty()
    }

    #[test]
    fn what_passes_on_linux_must_pass_in_ring0() {
        assert!(!is_mismatch("plain", "exit 0", Some("exit 0")));
        assert!(!is_mismatch("plain", "exit 1", None));
        assert!(is_mismatch("plain", "exit 0", Some("signal 11")));
        assert!(is_mismatch("plain/case", "exit 0", None));
    }

    #[test]
    fn a_listed_test_must_pass_on_linux_alone() {
        assert!(!is_mismatch("listed", "exit 0", Some("exit 2")));
        assert!(is_mismatch("listed", "exit 0", Some("exit 0")));
        assert!(is_mismatch("listed", "exit 2", None));
    }

    #[test]
    fn a_listed_test_has_a_boot_to_itself() {
        let suite = suite(&["before", "listed", "after"]);
        let shares = suite.share_out(suite.tests.clone());
        let names = |share: &Vec<Test>| Vec::from_iter(share.iter().map(|test| test.name.clone()));
        assert_eq!(
            Vec::from_iter(shares.iter().map(names)),
            [&["before", "after"][..], &["listed"]]
        );
    }

    #[test]
    fn a_listed_test_must_exist() {
        assert!(suite(&["listed"]).require_listed_tests().is_ok());
        assert!(suite(&["plain"]).require_listed_tests().is_err());
    }

    #[test]
    fn a_test_passes_only_with_the_counters_that_its_mode_promises() {
        let suite = SoloSuite { direct_tcp: &["sock"], ..suite(&["sock"]) };
        let passes = |output: &str| {
            let verdict = Verdict { status: "exit 0".into(), output: output.into() };
            suite.judge("sock", verdict, Mode::Shortcut)["sock"].passed()
        };
        assert!(passes("counted bypass 9\ncounted tcp_send 1\n"));
        assert!(!passes("counted bypass 9\ncounted tcp_send 0\n"));
        assert!(!passes("counted bypass 0\ncounted tcp_send 1\n"));
    }
}
