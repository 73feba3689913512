//! `test` and `bench`, for a Cargo project.

use anyhow::{Result, ensure};
use clap::Args;
use ukl_build::App;
use ukl_build::app::Harness;
use ukl_guest::{Flags, Streams, Supervisor};
use ukl_host::Cache;

use crate::flags::GuestArgs;
use crate::target::Target;
use crate::{Global, Ui, report};

/// Which of a project's harnesses a command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tests,
    Benchmarks,
}

#[derive(Args, Debug)]
pub struct Harnesses {
    /// Only the library's unit tests
    #[arg(long)]
    lib: bool,

    /// Only this integration test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,

    /// Only this benchmark
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,

    #[command(flatten)]
    guest: GuestArgs,
}

impl Harnesses {
    /// Boots a guest for each harness. Returns the first status that is not 0.
    pub fn run(self, kind: Kind, global: &Global, ui: &Ui) -> Result<u8> {
        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.guest.app, global, ui, &cache)?;
        // The manifest's arguments would mean something else to a harness.
        let mut flags = Flags { without_manifest_args: true, ..self.guest.flags(ui)? };
        if kind == Kind::Benchmarks {
            flags.args.push("--bench".into());
        }
        let mut guest = target.reserve(flags, global, ui, &cache)?;

        let mode = target.mode;
        let app = target.app()?;
        let profile = app.manifest.cargo.profile.as_deref();
        ensure!(
            matches!(profile, None | Some("dev" | "test" | "release" | "bench")),
            "harnesses are built with cargo's test or bench profile; pass --profile test or --release"
        );
        let optimised = kind == Kind::Benchmarks || matches!(profile, Some("release" | "bench"));
        let harnesses = self.select(app, kind)?;

        let builder = global.builder(&cache)?;
        let supervisor = Supervisor::passing_signals()?;
        for (index, harness) in harnesses.iter().enumerate() {
            let program = builder.compile_harness(app, harness, optimised)?;
            let bundle = builder.bundle(&app.contents(program)?, mode)?;
            // They all have the same kernel options.
            if index == 0 {
                report::lost_fast_paths(ui, &bundle)?;
            }
            ui.note(&format!("Running {} in {mode} mode", harness.title));
            let events = report::events(ui, &bundle, guest.plan());
            let status =
                supervisor.boot(&mut guest, &bundle, Streams::inherit(), events)?.exit.status();
            if status != 0 {
                return Ok(status);
            }
        }
        Ok(0)
    }

    /// The harnesses that the flags name, or else all of this kind.
    fn select(&self, app: &App, kind: Kind) -> Result<Vec<Harness>> {
        let mut selectors = Vec::new();
        if self.lib {
            selectors.push("--lib".to_owned());
        }
        selectors.extend(self.test.iter().map(|name| format!("--test={name}")));
        selectors.extend(self.bench.iter().map(|name| format!("--bench={name}")));

        let mut harnesses = app.harnesses(kind == Kind::Benchmarks)?;
        harnesses.retain(|harness| selectors.is_empty() || selectors.contains(&harness.selector));
        for selector in &selectors {
            let is_found = harnesses.iter().any(|harness| harness.selector == *selector);
            ensure!(is_found, "nothing matches {selector}");
        }
        let what = if kind == Kind::Benchmarks { "benchmarks" } else { "tests" };
        ensure!(!harnesses.is_empty(), "the project has no {what}");
        Ok(harnesses)
    }
}
