//! Redis's own suite, on the host, against the server in the guest.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use ukl_build::sources::Fetched;
use ukl_host::cache::Scratch;
use ukl_host::files;
use ukl_host::process::command;
use ukl_manifest::{Mode, Size};

use super::harness::{Floor, Harness};
use super::setting::{Setting, against_linux};
use super::tally::{Mismatch, Tally};
use crate::app;

/// The units of the sample, then the rest. The others need replicas, modules or many minutes.
const SAMPLE: [&str; 3] = ["unit/type/incr", "unit/protocol", "unit/pubsub"];
const REST: [&str; 9] = [
    "unit/type/string",
    "unit/type/hash",
    "unit/type/set",
    "unit/type/stream-cgroups",
    "unit/keyspace",
    "unit/expire",
    "unit/multi",
    "unit/scripting",
    "unit/dump",
];

const FLOOR: Floor = Floor { whole: 650, sample: 60 };

/// The names of the tests that passed.
type Passed = BTreeSet<String>;

impl Harness<'_> {
    pub fn redis(&self, tally: &mut Tally) -> Result<()> {
        let mut units = if self.sample { SAMPLE.to_vec() } else { [&SAMPLE[..], &REST].concat() };
        units.retain(|unit| unit.contains(self.filter));
        if units.is_empty() {
            return Ok(());
        }
        let redis = app(&self.builder, "examples/redis")?;
        let contents = redis.contents(self.builder.compile(&redis)?)?;
        let source = redis.manifest.source.as_ref().context("the example has no source")?;
        let source = self.builder.source(source)?;

        let boot = |setting: Setting, _: Option<&Passed>| {
            let bundle = self.bundle(&contents, setting)?;
            let args = ["--enable-debug-command", "yes", "--enable-protected-configs", "yes"];
            let mut trial = self.trial(&bundle, setting, &args, 1800)?;
            trial.flags.memory = Some(Size::mebibytes(1024));
            trial.serve(6379, |server| self.run_units(&source, &units, server.port(), setting.mode))
        };
        let floor = self.least_compared(FLOOR);
        against_linux(&Setting::ring0_modes(1), boot, |setting, linux, ours| {
            let mismatches = linux.difference(ours).map(|name| Mismatch {
                name: name.clone(),
                details: "It did not pass; see the suite's log".to_owned(),
            });
            let title = format!("redis, {setting}");
            tally.record_at_least(floor, &title, linux.len(), mismatches.collect());
            Ok(())
        })
    }

    /// Runs `units` of the suite in `source` against the server on the host's `port`.
    fn run_units(&self, source: &Fetched, units: &[&str], port: u16, mode: Mode) -> Result<Passed> {
        let cache = self.builder.cache();
        let name = format!("redis-suite-{mode}-{}", process::id());
        let title = format!("Running Redis's suite in {mode} mode");
        let (work, _lock) = cache.workspace(&name, &title)?;
        let work = Scratch::new(work)?;
        let tree = work.path().join("source");
        cache.stage(&name, &title, |job| {
            source.unpack(job, &tree)?;
            // The status is not the verdict: a test may fail on Linux too.
            let _ = job.run(&mut runtest(&tree, port, units)?);
            let log = files::read_text(job.log_path())?;
            let shown = job.log_path().display();
            ensure!(log.contains("The End"), "Redis's suite did not finish; the log is {shown}");
            Ok(passed(&log))
        })
    }
}

fn runtest(tree: &Path, port: u16, units: &[&str]) -> Result<Command> {
    // The suite's own processes talk on a port just below this one.
    let base = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut runtest = command("./runtest");
    runtest.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    runtest.args(["--baseport", &base.to_string()]);
    runtest.args(["--durable", "--no-latency", "--tags", "-slow", "--timeout", "300"]);
    // It needs the host's clock and the guest's to agree within a millisecond.
    runtest.args(["--skiptest", "GETEX PXAT option"]);
    for unit in units {
        runtest.args(["--single", unit]);
    }
    runtest.env("TERM", "dumb").current_dir(tree);
    Ok(runtest)
}

/// The names in lines such as `[ok]: NAME (3 ms)`.
fn passed(log: &str) -> Passed {
    let name = |line: &str| Some(line.strip_prefix("[ok]: ")?.rsplit_once(" (")?.0.to_owned());
    log.lines().filter_map(name).collect()
}
