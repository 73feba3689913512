//! glibc's tests and Linux's selftests. Each that passes on Linux must pass in ring 0.

use std::path::PathBuf;
use std::slice;

use anyhow::Result;
use ukl_build::{Contents, Gate, Libc, Program};
use ukl_host::files;
use ukl_image::FileCopy;
use ukl_manifest::{Kernel, Mode, Size};

use super::harness::{Batch, Floor, Harness, Test};
use super::outside::Suite;
use super::setting::{Form, Setting, against_linux};
use super::tally::{Mismatch, Tally};
use super::verdict::{Verdict, Verdicts};
use crate::parallel::{host_cpus, in_parallel};

/// The programs in one image.
const PER_BOOT: usize = 110;

/// How often a test that has missed its deadline is tried again.
const RETRIES: usize = 2;

const GLIBC_FLOOR: Floor = Floor { whole: 370, sample: 20 };
const SELFTESTS_FLOOR: Floor = Floor { whole: 20, sample: 7 };

/// Tests that take minutes under emulation, and so are never in the sample.
const SLOW: [&str; 3] =
    ["malloc.tst-malloc-t", "rseq.basic_percpu_ops_test", "x86.syscall_numbering"];

/// The tests that run only in ring 3. docs/compatibility.md gives the reasons.
const INHERENT: [&str; 7] = [
    "x86.fsgsbase",
    "x86.fsgsbase_restore",
    "x86.syscall_arg_fault",
    "x86.ioperm",
    "x86.iopl",
    "x86.mov_ss_trap",
    "x86.sigreturn",
];

/// A test of many minutes under emulation, and the arguments that make it short.
const LONG_TEST: &str = "rseq.param_test";
const SHORTENING_ARGS: [&str; 4] = ["-t", "4", "-r", "500"];

impl Harness<'_> {
    pub fn glibc(&self, tally: &mut Tally) -> Result<()> {
        let source = self.builder.glibc_source()?;
        let suite = Suite { name: "glibc", source, folder: "", sample_stride: 16 };
        self.compare(&suite, GLIBC_FLOOR, &self.settings(), tally)
    }

    pub fn selftests(&self, tally: &mut Tally) -> Result<()> {
        let source = self.builder.linux_source()?;
        let folder = "tools/testing/selftests";
        let suite = Suite { name: "selftests", source, folder, sample_stride: 2 };
        let mut settings = self.settings();
        settings.push(Setting { form: Form::Ordinary, ..Setting::new(Mode::Shortcut, 2) });
        self.compare(&suite, SELFTESTS_FLOOR, &settings, tally)
    }

    fn settings(&self) -> Vec<Setting> {
        self.cpus.map_or_else(Setting::every_mode, Setting::ring0_modes)
    }

    fn compare(
        &self,
        suite: &Suite,
        floor: Floor,
        settings: &[Setting],
        tally: &mut Tally,
    ) -> Result<()> {
        let programs = self.chosen_programs(suite)?;
        if programs.is_empty() {
            return Ok(());
        }
        self.ui.note(&format!(
            "Linking the {} programs of the {} suite",
            programs.len(),
            suite.name
        ));
        self.link_ahead(&programs)?;

        let boot = |setting: Setting, linux: Option<&Verdicts>| {
            let Some(linux) = linux else { return self.run_programs(&programs, setting) };
            let mut compared = programs.clone();
            compared.retain(|program| linux[&program.name].passed());
            if setting.ring() == 0 {
                compared.retain(|program| !INHERENT.contains(&program.name.as_str()));
            }
            self.run_with_retries(&compared, setting)
        };
        let floor = self.least_compared(floor);
        against_linux(settings, boot, |setting, linux, ours| {
            // This is said once for each oracle.
            if setting.mode == Mode::Base {
                print_failures_on_linux(linux);
            }
            let mismatches = failures(ours).map(|(name, verdict)| Mismatch {
                name: name.clone(),
                details: verdict.to_string(),
            });
            let title = format!("{}, {setting}", suite.name);
            tally.record_at_least(floor, &title, ours.len(), mismatches.collect());
            Ok(())
        })
    }

    /// The tests that the filter and the sample leave.
    fn chosen_programs(&self, suite: &Suite) -> Result<Vec<Program>> {
        let folder = suite.build(&self.builder, self.sample)?;
        let mut programs = Vec::new();
        for file in files::list(&folder)? {
            let name = file.to_string_lossy().into_owned();
            let is_too_slow = self.sample && SLOW.iter().any(|slow| name.starts_with(slow));
            if name.contains(self.filter) && !is_too_slow {
                programs.push(Program { name, executable: folder.join(file) });
            }
        }
        Ok(programs)
    }

    /// Fills the cache with every program's link, on all the host's CPUs.
    fn link_ahead(&self, programs: &[Program]) -> Result<()> {
        for mode in [Mode::Linux, Mode::Shortcut] {
            let kernel = self.builder.kernel(&Kernel::default(), mode.is_ring0())?;
            let ring0_kernel = mode.is_ring0().then_some(kernel.as_path());
            self.builder.libc(Libc::of(mode))?;
            let link = |program: &Program| self.builder.link(program, ring0_kernel, Gate::Usual);
            self.ui.quietly(|| in_parallel(programs, host_cpus(), link))?;
        }
        Ok(())
    }

    /// A test can miss a deadline in a busy guest, and is then tried again alone.
    fn run_with_retries(&self, programs: &[Program], setting: Setting) -> Result<Verdicts> {
        let mut verdicts = self.run_programs(programs, setting)?;
        for program in programs {
            for _ in 0..RETRIES {
                let verdict = &verdicts[&program.name];
                if !verdict.only_missed_its_deadline() {
                    break;
                }
                println!("Trying {} alone in {setting}: it ran out of time", program.name);
                verdicts.extend(self.run_programs(slice::from_ref(program), setting)?);
            }
        }
        Ok(verdicts)
    }

    fn run_programs(&self, programs: &[Program], setting: Setting) -> Result<Verdicts> {
        let mut verdicts = Verdicts::new();
        for share in programs.chunks(PER_BOOT) {
            verdicts.extend(self.run_in_one_boot(share, setting)?);
        }
        Ok(verdicts)
    }

    fn run_in_one_boot(&self, programs: &[Program], setting: Setting) -> Result<Verdicts> {
        let folder = if setting.form == Form::Ordinary { "/ordinary" } else { "/ukl" };
        let mut tests = Vec::new();
        let mut files = Vec::new();
        for Program { name, executable } in programs {
            let path = format!("{folder}/{name}");
            if setting.form == Form::Ordinary {
                files.push(FileCopy { host: executable.clone(), guest: PathBuf::from(&path) });
            }
            let mut command = vec![path];
            if name == LONG_TEST {
                command.extend(SHORTENING_ARGS.map(String::from));
            }
            tests.push(Test { name: name.clone(), command });
        }

        let contents = Contents { programs: programs.to_vec(), ..Contents::default() };
        let bundle = self.ui.quietly(|| self.bundle(&contents, setting))?;
        let memory = Size::mebibytes(2048);
        let batch = Batch { tests: &tests, files, parallel: 6, seconds: 90, memory };
        self.run_batch(&bundle, setting, &batch)
    }
}

fn print_failures_on_linux(linux: &Verdicts) {
    let failed: Vec<_> =
        failures(linux).map(|(name, verdict)| format!("{name} ({})", verdict.status)).collect();
    if !failed.is_empty() {
        println!("Not compared, as they fail on Linux here: {}", failed.join(", "));
    }
}

fn failures(verdicts: &Verdicts) -> impl Iterator<Item = (&String, &Verdict)> {
    verdicts.iter().filter(|(_, verdict)| !verdict.passed())
}
