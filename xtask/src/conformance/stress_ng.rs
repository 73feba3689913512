//! The stressors of the host's stress-ng, which runs as a prebuilt executable.

use std::path::Path;

use anyhow::{Context, Result, bail};
use ukl_build::app::{self, Choices, Found};
use ukl_host::process::{command, output};
use ukl_host::tools::{self, Tool, tool};
use ukl_image::program_files;

use super::harness::{Floor, Harness, Test};
use super::solo_suite::{Inherent, SoloSuite};
use super::tally::Tally;
use super::verdict::{Verdict, Verdicts};

pub const TOOLS: &[Tool] = &[tool("setpriv", "util-linux"), tool("stress-ng", "stress-ng")];

/// Without `--verbose`, stress-ng restarts a worker that has crashed and says nothing.
const ARGS: [&str; 6] = [
    "--verify",
    "--timeout=1",
    "--metrics-brief",
    "--verbose",
    "--pathological",
    "--temp-path=/tmp",
];

/// Starts a command as `nobody`, with the one capability that it needs to enter ring 0.
const AS_NOBODY: &[&str] = &[
    "/usr/bin/setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--inh-caps=+sys_module",
    "--ambient-caps=+sys_module",
];

/// It fills so many pages with code that an emulated guest is slow ever after, so it goes last.
const LAST: &str = "far-branch";

/// The stressors that work, but count no operation in the time that they have.
const UNCOUNTED: [&str; 2] = ["forkheavy", "inode-flags"];

/// What stress-ng prints when something is wrong, even if it then exits with 0.
const TROUBLE: [&str; 3] = [": fail: ", ": error: ", "killed by SIGSEGV"];

/// What it prints when a stressor cannot run here.
const SKIPPED: [&str; 2] = ["skipping", "skipped"];

const FLOOR: Floor = Floor { whole: 235, sample: 9 };

/// Stressors of signals, faults, processes and sockets, which check no time and start quickly.
const SAMPLE: &[&str] = &[
    "bad-altstack",
    "fork",
    "futex",
    "pipe",
    "pthread",
    "ptrace",
    "sigsegv",
    "sigtrap",
    "sock",
    "usersyscall",
];

const DIRECT_TCP: &[&str] = &["sock"];

const INHERENT: &[Inherent] = &[
    Inherent {
        name: "opcode",
        reason: "It executes random bytes, which in ring 0 can do anything",
        is_run: false,
    },
    Inherent {
        name: "priv-instr",
        reason: "It expects privileged instructions to fault, and so loads an empty GDT",
        is_run: true,
    },
];

impl Harness<'_> {
    pub fn stress_ng(&self, tally: &mut Tally) -> Result<()> {
        let executable = tools::find("stress-ng").context("this host has no stress-ng")?;
        let found = app::find(executable.as_os_str(), &Choices::default(), self.builder.cache())?;
        let Found::App(app) = found else { bail!("{} is a bundle", executable.display()) };
        let program = self.builder.compile(&app)?;

        let listing = output(command(&executable).arg("--stressors"))?;
        let mut names: Vec<_> = listing.split_whitespace().collect();
        names.sort_by_key(|&name| name == LAST);
        let tests = names.iter().map(|name| test(name, &program.guest_path())).collect();

        let mut contents = app.contents(program)?;
        // Without this, even root cannot open a ping socket.
        contents.defaults.run.sysctls.insert("net.ipv4.ping_group_range".into(), "0 0".into());

        let suite = SoloSuite {
            name: "stress-ng",
            contents,
            files: [program_files("env")?, program_files("setpriv")?].concat(),
            tests,
            seconds: 60,
            patient_args: &["--timeout=10"],
            interpret,
            sample: SAMPLE,
            direct_tcp: DIRECT_TCP,
            inherent: INHERENT,
            floor: FLOOR,
        };
        self.compare_solo(&suite, tally)
    }
}

fn test(name: &str, stress_ng: &Path) -> Test {
    let stress_ng = stress_ng.to_string_lossy();
    let one_worker = format!("--{name}=1");
    let words = [launcher(name), &[&stress_ng, &one_worker], &ARGS, own_args(name)].concat();
    Test { name: name.to_owned(), command: words.into_iter().map(String::from).collect() }
}

/// The command that starts a stressor that would otherwise be skipped.
fn launcher(name: &str) -> &'static [&'static str] {
    match name {
        "bad-ioctl" | "exec" | "spawn" => AS_NOBODY,
        "rseq" => &["/usr/bin/env", "GLIBC_TUNABLES=glibc.pthread.rseq=0"],
        _ => &[],
    }
}

/// Most of these make a stressor small enough for the guest's memory, and for an emulated second.
fn own_args(name: &str) -> &'static [&'static str] {
    match name {
        "heapsort" => &["--heapsort-size=4096"],
        "iomix" => &["--iomix-bytes=16M"],
        "memrate" => &["--memrate-bytes=1M"],
        // It crashes, on Linux too, if its time ends before it has started its threads.
        "memthrash" => &["--timeout=40", "--memthrash-ops=4"],
        "mergesort" => &["--mergesort-size=4096"],
        "mmap" => &["--mmap-bytes=1M"],
        "mremap" => &["--mremap-bytes=1M"],
        "qsort" => &["--qsort-size=4096"],
        "radixsort" => &["--radixsort-size=4096"],
        "readahead" => &["--readahead-bytes=4M"],
        _ => &[],
    }
}

/// stress-ng exits with 0 after much else than a pass. A stressor must also have done some work.
fn interpret(name: &str, mut verdict: Verdict) -> Verdicts {
    let has_trouble = TROUBLE.iter().any(|mark| verdict.output.contains(mark));
    let is_idle = operations(name, &verdict.output) == 0;
    let is_skipped = SKIPPED.iter().any(|mark| verdict.output.contains(mark));
    if verdict.passed() && is_idle && is_skipped {
        verdict.status = "skipped".into();
    } else if has_trouble && (verdict.passed() || verdict.status == "timeout") {
        verdict.status = "reported a failure".into();
    } else if verdict.passed() && is_idle && !UNCOUNTED.contains(&name) {
        verdict.status = "timeout".into();
    }
    Verdicts::from([(name.to_owned(), verdict)])
}

/// The count in a line such as `stress-ng: metrc: [41] NAME 3016 1.00 ...`, or else 0.
fn operations(name: &str, output: &str) -> u64 {
    let count = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "metrc:", _, stressor, count, ..] if stressor == name => count.parse().ok(),
        _ => None,
    };
    output.lines().find_map(count).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKED: &str = "stress-ng: metrc: [41] pipe     3016      1.00      0.10\n";
    const IDLE: &str = "stress-ng: metrc: [41] pipe        0      1.00      0.10\n";

    fn status(exit: &str, output: &str) -> String {
        let verdict = Verdict { status: exit.into(), output: output.into() };
        interpret("pipe", verdict)["pipe"].status.clone()
    }

    #[test]
    fn a_stressor_passes_only_if_it_has_done_some_work() {
        assert_eq!(status("exit 0", WORKED), "exit 0");
        assert_eq!(status("exit 0", IDLE), "timeout");
        assert_eq!(status("exit 0", "stress-ng: info:  [41] dispatching: 1 skiplist\n"), "timeout");
        assert_eq!(status("exit 0", "stress-ng: info:  [41] pipe: skipping stressor\n"), "skipped");
    }

    #[test]
    fn a_failed_check_or_a_crashed_worker_fails_it_whatever_its_status() {
        let failed_check = format!("stress-ng: fail:  [42] pipe: wrong data\n{WORKED}");
        let crashed =
            format!("stress-ng: debug: [42] pipe: killed by SIGSEGV, restarting\n{WORKED}");
        assert_eq!(status("exit 0", &failed_check), "reported a failure");
        assert_eq!(status("timeout", &failed_check), "reported a failure");
        assert_eq!(status("exit 0", &crashed), "reported a failure");
    }
}
