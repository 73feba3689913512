//! Those of Linux's net selftests that the ordinary kernel can run. guest/net/tests.sh has them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_build::{Contents, Program};
use ukl_host::files;
use ukl_host::tools::{Tool, tool};
use ukl_image::FileCopy;

use super::harness::{Floor, Harness, Test};
use super::outside::Suite;
use super::solo_suite::SoloSuite;
use super::tally::Tally;
use super::verdict::{Verdict, Verdicts};
use crate::checkout;

pub const TOOLS: &[Tool] = &[
    tool("/usr/include/sys/capability.h", "libcap-dev"),
    tool("ip", "iproute2"),
    tool("sysctl", "procps"),
];

/// The host's programs that the scripts run, as ordinary processes.
const HELPERS: [&str; 7] = ["bash", "grep", "ln", "nstat", "sleep", "sysctl", "timeout"];

/// Where the guest has the scripts.
const SCRIPTS: &str = "/net";

const FLOOR: Floor = Floor { whole: 520, sample: 170 };

const DIRECT_TCP: &[&str] = &[
    "fin_ack_lat",
    "msg_oob",
    "nettest",
    "reuseport_addr_any",
    "reuseport_bpf_cpu",
    "reuseport_dualstack",
    "sk_so_peek_off",
    "tcp_inq",
];

impl Harness<'_> {
    pub fn net_selftests(&self, tally: &mut Tally) -> Result<()> {
        let source = self.builder.linux_source()?;
        let folder = "tools/testing/selftests/net";
        // The makefile has a list for the sample, which any stride but 1 selects.
        let build = Suite { name: "net-selftests", source, folder, sample_stride: 2 };
        let built = build.build(&self.builder, self.sample)?;

        let mut contents = Contents::default();
        let mut guest_files = Vec::new();
        for file in files::list(&built)? {
            let name = file.to_string_lossy().into_owned();
            if name.ends_with(".sh") {
                guest_files.push(script(built.join(file), &name));
            } else {
                contents.programs.push(Program { name, executable: built.join(file) });
            }
        }
        for name in ["in_netns.sh", "tests.sh"] {
            guest_files.push(script(checkout("xtask/guest/net").join(name), name));
        }
        for helper in HELPERS {
            guest_files.extend(ukl_image::program_files(helper)?);
        }

        let programs = contents.programs.clone();
        let built_names: Vec<_> = programs.iter().map(|program| program.name.as_str()).collect();
        let suite = SoloSuite {
            name: "net-selftests",
            contents,
            files: guest_files,
            tests: tests_in(&files::read_text(&checkout("xtask/guest/net/tests.sh"))?),
            seconds: 600,
            patient_args: &[],
            interpret: with_cases,
            sample: if self.sample { &built_names } else { &[] },
            direct_tcp: DIRECT_TCP,
            inherent: &[],
            floor: FLOOR,
        };
        self.compare_solo(&suite, tally)
    }
}

fn script(host: PathBuf, name: &str) -> FileCopy {
    FileCopy { host, guest: Path::new(SCRIPTS).join(name) }
}

/// A test for each function `test_NAME` of `script`.
fn tests_in(script: &str) -> Vec<Test> {
    let test = |line: &str| {
        let (name, _) = line.strip_prefix("test_")?.split_once("()")?;
        let command = ["/net/in_netns.sh", "bash", "/net/tests.sh", name].map(String::from);
        Some(Test { name: name.to_owned(), command: command.to_vec() })
    };
    script.lines().filter_map(test).collect()
}

/// Adds a verdict for each case that a test reports as `ok N CASE` or `not ok N CASE`. So a case
/// that needs more of the kernel does not keep the others from being compared.
fn with_cases(name: &str, verdict: Verdict) -> Verdicts {
    let mut verdicts = Verdicts::new();
    // What a case prints comes before its result.
    let mut output = String::new();
    for line in verdict.output.lines() {
        output.extend([line, "\n"]);
        if let Some((case, status)) = case_result(line) {
            let output = std::mem::take(&mut output);
            verdicts.insert(format!("{name}/{case}"), Verdict { status: status.into(), output });
        }
    }
    verdicts.insert(name.to_owned(), verdict);
    verdicts
}

/// The case that `line` is the result of, and its status.
fn case_result(line: &str) -> Option<(&str, &'static str)> {
    let (numbered, status) = match line.strip_prefix("not ok ") {
        Some(numbered) => (numbered, "failed"),
        None if line.contains("# SKIP") => (line.strip_prefix("ok ")?, "skipped"),
        None => (line.strip_prefix("ok ")?, "exit 0"),
    };
    Some((numbered.split_whitespace().nth(1)?, status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_case_has_a_verdict_of_its_own_and_a_skipped_one_has_not_passed() {
        let output = "1..3\nok 1 a.first\n# wrong\nnot ok 2 a.second\nok 3 a.third # SKIP no\n";
        let verdicts =
            with_cases("tls", Verdict { status: "exit 1".into(), output: output.into() });
        let statuses: Vec<_> =
            verdicts.iter().map(|(name, verdict)| format!("{name} {}", verdict.status)).collect();
        assert_eq!(
            statuses,
            ["tls exit 1", "tls/a.first exit 0", "tls/a.second failed", "tls/a.third skipped"]
        );
        assert_eq!(verdicts["tls/a.second"].output, "# wrong\nnot ok 2 a.second\n");
    }
}
