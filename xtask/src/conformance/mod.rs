//! `conformance`: Linux is the oracle, and ring 0 must give the same answers.

mod apps;
mod cases;
mod harness;
mod net_selftests;
mod outside;
mod packets;
mod redis;
mod setting;
mod solo_boot;
mod solo_suite;
mod stress_ng;
mod suites;
mod tally;
mod verdict;

use anyhow::{Result, ensure};
use cargo_ukl::{AccelChoice, Global, Ui};
use clap::{Args, ValueEnum};
use ukl_host::Cache;
use ukl_host::tools::{self, Tool, tool};
use ukl_vm::Accel;

use self::harness::Harness;
use self::tally::Tally;
use crate::lab;

#[derive(Args)]
pub struct Conformance {
    /// The suites to run [default: all]
    suites: Vec<Suite>,

    /// Run the fixed sample that `cargo xtask test --long` does
    #[arg(long)]
    sample: bool,

    /// Run glibc's tests, the selftests and stress-ng only on guests with this many CPUs
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=2))]
    cpus: Option<u8>,

    /// Run only the tests whose names contain this
    #[arg(long, default_value = "")]
    filter: String,

    /// Run the guests under KVM. On a host that has none, the cases run in the lab
    #[arg(long)]
    accel: Option<Accelerator>,

    /// In the packets suite, play only the random schedule with this seed
    #[arg(long)]
    seed: Option<u64>,
}

/// Without the flag, guests use KVM where it works.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Accelerator {
    Kvm,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Suite {
    /// Our own cases, in C, C++ and Rust
    Cases,
    /// Threads, forks, signals and sockets under NMIs, on the debug kernel
    Load,
    /// Scripted and random TCP traffic, compared packet by packet
    Packets,
    /// glibc's thread, signal, setjmp and malloc tests
    Glibc,
    /// Linux's x86, rseq, futex and membarrier selftests
    Selftests,
    /// Linux's net selftests
    NetSelftests,
    /// stress-ng's stressors
    StressNg,
    /// Redis's own suite
    Redis,
    /// The most pulled applications, as container images
    Apps,
}

impl Conformance {
    pub fn sample() -> Self {
        Self {
            suites: Vec::new(),
            sample: true,
            cpus: None,
            filter: String::new(),
            accel: None,
            seed: None,
        }
    }

    pub fn tools() -> Vec<Tool> {
        [
            &tools::for_building(),
            tools::RUN,
            apps::TOOLS,
            net_selftests::TOOLS,
            stress_ng::TOOLS,
            &[tool("tclsh", "tcl"), tool("redis-cli", "redis-tools")],
        ]
        .concat()
    }

    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, &Self::tools())?;
        let cache = Cache::open(ui)?;
        let harness = Harness {
            builder: global.builder(&cache)?,
            ui,
            sample: self.sample,
            cpus: self.cpus.or(self.sample.then_some(2)),
            filter: &self.filter,
        };
        if self.accel == Some(Accelerator::Kvm) {
            if lab::is_needed() {
                ensure!(self.suites == [Suite::Cases], "only the suite `cases` can run in the lab");
                harness.build_cases()?;
                return lab::run_this_command(&harness.builder, ui, Accel::Tcg);
            }
            AccelChoice::Kvm.resolve(ui)?;
        }

        // A filter that is for no suite in particular leaves most of them empty.
        let may_be_empty = self.suites.is_empty() && !self.filter.is_empty();
        let mut tally = Tally::default();
        for suite in if self.suites.is_empty() { Suite::value_variants() } else { &self.suites } {
            let compared_before = tally.compared();
            match suite {
                Suite::Cases => harness.cases(&mut tally),
                Suite::Load => harness.load(&mut tally),
                Suite::Packets => harness.packets(self.seed, &mut tally),
                Suite::Glibc => harness.glibc(&mut tally),
                Suite::Selftests => harness.selftests(&mut tally),
                Suite::NetSelftests => harness.net_selftests(&mut tally),
                Suite::StressNg => harness.stress_ng(&mut tally),
                Suite::Redis => harness.redis(&mut tally),
                Suite::Apps => harness.apps(global, &mut tally),
            }?;
            let has_compared = tally.compared() > compared_before;
            ensure!(has_compared || may_be_empty, "the suite {suite:?} has compared no test");
        }
        tally.finish()
    }
}
