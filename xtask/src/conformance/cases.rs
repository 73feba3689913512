//! Our own cases, from guest/, and the load test.

use anyhow::{Result, ensure};
use ukl_build::{Contents, Program};
use ukl_host::files;
use ukl_host::process::{command, output};
use ukl_image::FileCopy;
use ukl_manifest::KernelOption::{Nss, Ret};
use ukl_manifest::{Kernel, Mode, Size};

use super::harness::{Batch, Floor, Harness, Test};
use super::setting::{Form, Setting, against_linux};
use super::tally::{Mismatch, Tally};
use super::verdict::Verdicts;
use crate::app;

const FLOOR: Floor = Floor { whole: 85, sample: 85 };

/// The full load test runs this long with no option, and a tenth of it with each.
const LOAD_SECONDS: u64 = 600;
const SAMPLE_LOAD_SECONDS: u64 = 10;

impl Harness<'_> {
    pub fn cases(&self, tally: &mut Tally) -> Result<()> {
        let contents = self.case_programs()?;
        let compared = self.list(&contents.programs, "compared")?;
        let all = [compared.clone(), self.list(&contents.programs, "ring0")?].concat();
        if all.is_empty() {
            return Ok(());
        }
        let plugin = self.plugin()?;
        let mut settings = self.case_settings();
        // A filter can leave only cases that need the shortcuts, which a rewritten program lacks.
        settings.retain(|setting| setting.form != Form::Rewritten || !compared.is_empty());

        let boot = |setting: Setting, _: Option<&Verdicts>| {
            let has_shortcuts = setting.mode.is_ring0() && setting.form == Form::Linked;
            let batch = Batch {
                tests: if has_shortcuts { &all } else { &compared },
                files: vec![plugin.clone()],
                // One at a time, because some read the counters or use all the memory.
                parallel: 1,
                seconds: 120,
                memory: Size::mebibytes(160),
            };
            self.run_batch(&self.bundle(&contents, setting)?, setting, &batch)
        };
        against_linux(&settings, boot, |setting, linux, ours| {
            let title = format!("cases, {setting}");
            let floor = self.least_compared(FLOOR);
            tally.record_at_least(floor, &title, ours.len(), mismatches(linux, ours));
            Ok(())
        })
    }

    /// Builds all that [`Self::cases`] boots.
    pub fn build_cases(&self) -> Result<()> {
        let contents = self.case_programs()?;
        self.plugin()?;
        self.runner()?;
        for setting in [self.case_settings(), vec![Setting::new(Mode::Linux, 1)]].concat() {
            self.bundle(&contents, setting)?;
        }
        Ok(())
    }

    pub fn load(&self, tally: &mut Tally) -> Result<()> {
        let contents = self.case_programs()?;
        let runs = if self.sample {
            vec![
                (Setting::debug(&[]), SAMPLE_LOAD_SECONDS),
                (Setting::debug(&[Ret, Nss]), SAMPLE_LOAD_SECONDS),
            ]
        } else {
            vec![
                (Setting::debug(&[]), LOAD_SECONDS),
                (Setting::debug(&[Ret]), LOAD_SECONDS / 10),
                (Setting::debug(&[Nss]), LOAD_SECONDS / 10),
            ]
        };
        for (setting, seconds) in runs {
            if setting.to_string().contains(self.filter) {
                self.run_load(&contents, setting, seconds)?;
                tally.record(&format!("{seconds} s of load, {setting}"), 1, Vec::new());
            }
        }
        if "warnings".contains(self.filter) {
            self.check_build_warnings(&contents, tally)?;
        }
        if "overflow".contains(self.filter) {
            self.check_stack_overflow(&contents, tally)?;
        }
        Ok(())
    }

    fn case_settings(&self) -> Vec<Setting> {
        let mut settings = Setting::every_mode();
        settings.push(Setting::debug(&[Ret, Nss]));
        if !self.sample {
            settings.extend([Setting::debug(&[]), Setting::debug(&[Ret]), Setting::debug(&[Nss])]);
        }
        settings.push(Setting { form: Form::Rewritten, ..Setting::new(Mode::Shortcut, 2) });
        settings.push(Setting { old_cpu: true, ..Setting::new(Mode::Shortcut, 2) });
        settings
    }

    /// A shared library for the cases to load.
    fn plugin(&self) -> Result<FileCopy> {
        let host = self.compile("plugin.c", &["-shared", "-fPIC", "-nostdlib"])?;
        Ok(FileCopy { host, guest: "/plugin.so".into() })
    }

    fn case_programs(&self) -> Result<Contents> {
        let c_cases = app(&self.builder, "xtask/guest/cases")?;
        let mut contents = c_cases.contents(self.builder.compile(&c_cases)?)?;
        let rust_cases = app(&self.builder, "xtask/guest/rust-cases")?;
        contents.programs.push(self.builder.compile(&rust_cases)?);
        Ok(contents)
    }

    /// The cases of one kind. Each program lists its own, which it can do on the host.
    fn list(&self, programs: &[Program], kind: &str) -> Result<Vec<Test>> {
        let mut tests = Vec::new();
        for program in programs {
            let listing = output(&mut command(&program.executable))?;
            let names = listing.lines().filter_map(|line| line.strip_suffix(kind)).map(str::trim);
            for name in names.filter(|name| name.contains(self.filter)) {
                let command = vec![format!("/ukl/{}", program.name), name.to_owned()];
                tests.push(Test { name: name.to_owned(), command });
            }
        }
        Ok(tests)
    }

    fn run_load(&self, contents: &Contents, setting: Setting, seconds: u64) -> Result<()> {
        let bundle = self.bundle(contents, setting)?;
        let mut trial = self.trial(&bundle, setting, &["load"], seconds + 240)?;
        trial.set_env("UKL_TEST_SECONDS", seconds);
        let report = trial.run()?;
        ensure!(report.contains("tainted 0"), "the load test has tainted the kernel:\n{report}");
        print!("{report}");
        Ok(())
    }

    /// objtool checks more in the debug kernel than in the usual one.
    fn check_build_warnings(&self, contents: &Contents, tally: &mut Tally) -> Result<()> {
        let kernel =
            self.builder.kernel(&Kernel { debug: true, ..contents.kernel.clone() }, true)?;
        let warnings = files::read_text(&kernel.join("warnings"))?;
        let mut mismatches = Vec::new();
        if !warnings.is_empty() {
            mismatches.push(Mismatch { name: "warnings".into(), details: warnings });
        }
        tally.record("a debug kernel without warnings", 1, mismatches);
        Ok(())
    }

    fn check_stack_overflow(&self, contents: &Contents, tally: &mut Tally) -> Result<()> {
        let setting = Setting::debug(&[]);
        let bundle = self.bundle(contents, setting)?;
        let ending = match self.trial(&bundle, setting, &["overflow_the_kernel_stack"], 120)?.run()
        {
            Ok(_) => "the guest lived on".to_owned(),
            Err(error) => format!("{error:#}"),
        };
        let mut mismatches = Vec::new();
        if !ending.contains("stack guard page was hit") {
            mismatches.push(Mismatch { name: "overflow".into(), details: ending });
        }
        tally.record("the report of a kernel stack overflow", 1, mismatches);
        Ok(())
    }
}

/// The cases that failed, or whose status or output is not what Linux gave.
fn mismatches(linux: &Verdicts, ours: &Verdicts) -> Vec<Mismatch> {
    let mut mismatches = Vec::new();
    for (name, verdict) in ours {
        let details = match linux.get(name) {
            Some(on_linux) if on_linux != verdict => format!("On Linux: {on_linux}Here: {verdict}"),
            _ if !verdict.passed() => verdict.to_string(),
            _ => continue,
        };
        mismatches.push(Mismatch { name: name.clone(), details });
    }
    mismatches
}
