//! Docker Hub's twenty most pulled applications, by Lupine's table, each as an image.
//!
//! Each has a file in guest/apps. It runs through the user's own commands, on Linux and in ring 0.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cargo_ukl::Global;
use serde::Deserialize;
use tempfile::TempDir;
use ukl_guest::Counters;
use ukl_host::process::{command, output};
use ukl_host::tools::{Tool, tool};
use ukl_host::{files, interrupt, this_program};
use ukl_manifest::Mode;

use super::harness::Harness;
use super::tally::{Mismatch, Tally};
use crate::checkout;
use crate::image::Recipe;
use crate::sources::pass_sources;

pub const TOOLS: &[Tool] =
    &[tool("curl", "curl"), tool("mmdebstrap", "mmdebstrap"), tool("psql", "postgresql-client")];

const SAMPLE: [&str; 3] = ["haproxy", "nginx", "postgres"];

/// The longest that a guest may run, in seconds.
const DEADLINE: &str = "3600";

/// What each check begins with.
const PRELUDE: &str = r#"
guest() { "$UKL" exec g "$@"; }
get() { page=$1; shift; curl -sSf --noproxy '*' -m 900 "$@" "http://127.0.0.1:$PORT$page"; }
"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct App {
    /// Why it cannot be run, if so.
    missing: Option<String>,
    /// The file name of the program that must be in ring 0.
    program: String,
    /// That of a server. Any other application must end by itself.
    port: Option<u16>,
    /// More for `run`.
    flags: Vec<String>,
    checks: Vec<Check>,
    guide: Option<Guide>,
    image: Recipe,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Check {
    /// For the host's shell.
    script: String,
    /// All of its output.
    prints: String,
    /// Whether the sample leaves it out.
    #[serde(default)]
    long: bool,
}

/// A page of the manual that runs the official image, for which ours stands in.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Guide {
    page: String,
    /// What it calls the image.
    image: String,
    /// Parts of its output.
    prints: Vec<String>,
}

/// A place for a detached guest, which is stopped on drop.
struct Guest<'a> {
    global: &'a Global,
    folder: TempDir,
    port: u16,
}

impl Harness<'_> {
    pub fn apps(&self, global: &Global, tally: &mut Tally) -> Result<()> {
        let mut compared = 0;
        let mut mismatches = Vec::new();
        for (name, mut app) in self.chosen_apps()? {
            if let Some(reason) = app.missing {
                println!("{name:<14} not run: {reason}");
                continue;
            }
            app.checks.retain(|check| !(self.sample && check.long));
            let image = app.image.build(&name, &self.builder)?;
            let began = Instant::now();
            let result = [Mode::Linux, Mode::Shortcut].into_iter().try_for_each(|mode| {
                app.run(&image, mode, global).with_context(|| format!("in {mode} mode"))
            });
            let result = result.and_then(|()| match &app.guide {
                Some(guide) => guide.follow(&image, global),
                None => Ok(()),
            });
            interrupt::check()?;

            compared += 1;
            let (program, seconds) = (&app.program, began.elapsed().as_secs());
            match result {
                Ok(()) => println!("{name:<14} passes in {seconds} s, with {program} in ring 0"),
                Err(error) => mismatches.push(Mismatch { name, details: format!("{error:#}") }),
            }
        }
        if compared > 0 {
            tally.record("apps", compared, mismatches);
        }
        Ok(())
    }

    fn chosen_apps(&self) -> Result<Vec<(String, App)>> {
        let entries = fs::read_dir(checkout("xtask/guest/apps"))?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>>>()?;
        paths.sort();

        let mut apps = Vec::new();
        for path in paths {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if name.contains(self.filter) && (!self.sample || SAMPLE.contains(&name.as_str())) {
                let app = toml::from_str(&files::read_text(&path)?);
                apps.push((name, app.with_context(|| format!("in {}", path.display()))?));
            }
        }
        Ok(apps)
    }
}

impl App {
    fn run(&self, image: &Path, mode: Mode, global: &Global) -> Result<()> {
        let guest = Guest::new(global)?;
        let mut run = guest.ukl(&["run", "--detach", "--name=g", "--timeout", DEADLINE])?;
        run.args(self.port.map(|port| format!("--publish={}:{port}", guest.port)));
        output(run.args(["--mode", mode.name()]).arg(image).args(&self.flags))?;

        let result = self.exercise(&guest, mode);
        let log = guest.ask(&["logs", "g", "--tail=30"])?;
        result.with_context(|| format!("after this output:\n{log}"))?;
        // The tool repeats a kernel's warning there.
        let log = guest.ask(&["logs", "g"])?;
        ensure!(!log.contains("the guest's kernel reported:"), "the kernel has complained:\n{log}");
        Ok(())
    }

    fn exercise(&self, guest: &Guest, mode: Mode) -> Result<()> {
        let is_server = self.port.is_some();
        guest.ask(if is_server {
            &["wait", "g", "--timeout=900"]
        } else {
            &["logs", "g", "--follow"]
        })?;
        for Check { script, prints, .. } in &self.checks {
            let printed = guest.shell(script)?;
            ensure!(printed.trim() == prints.trim(), "`{script}` has printed:\n{printed}");
        }

        let log = guest.ask(&["logs", "g", "--kernel"])?;
        let last = log.lines().rev().find_map(|line| line.split_once("ukl: now running in "));
        let expected = (mode != Mode::Linux).then(|| format!("ring 0: {}", self.program));
        let last = last.map(|(_, rest)| rest);
        ensure!(last == expected.as_deref(), "the last program is {last:?}, not {expected:?}");

        if is_server && mode != Mode::Linux {
            let counters = guest.ask(&["exec", "g", "cat", "/proc/ukl"])?;
            let sent = Counters::parse(&counters).get("tcp_send");
            ensure!(sent > 0, "no reply has taken the fast path:\n{counters}");
        }
        if is_server {
            guest.ask(&["stop", "g", "--timeout=300"])?;
        }
        Ok(())
    }
}

impl Guide {
    fn follow(&self, image: &Path, global: &Global) -> Result<()> {
        let page = files::read_text(&checkout(&self.page))?;
        let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let script = String::from_iter(blocks)
            .replace("cargo ukl", "\"$UKL\"")
            .replace("8000", "$PORT")
            .replace(&self.image, "./image");

        let guest = Guest::new(global)?;
        symlink(image, guest.folder.path().join("image"))?;
        let printed = guest.shell(&script).with_context(|| format!("in {}", self.page))?;
        for part in &self.prints {
            ensure!(printed.contains(part), "{} has not printed `{part}`:\n{printed}", self.page);
        }
        Ok(())
    }
}

impl<'a> Guest<'a> {
    fn new(global: &'a Global) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        Ok(Self { global, folder: tempfile::tempdir()?, port })
    }

    fn ukl(&self, args: &[&str]) -> Result<Command> {
        let mut ukl = command(this_program::path()?);
        pass_sources(&mut ukl, self.global)?;
        ukl.args(args).env("UKL_STATE_DIR", self.folder.path());
        Ok(ukl)
    }

    fn ask(&self, args: &[&str]) -> Result<String> {
        output(&mut self.ukl(args)?)
    }

    fn shell(&self, script: &str) -> Result<String> {
        let mut shell = command("sh");
        shell.arg("-ec").arg(format!("{PRELUDE}{script}")).current_dir(self.folder.path());
        pass_sources(&mut shell, self.global)?;
        shell.env("UKL", this_program::path()?).env("UKL_STATE_DIR", self.folder.path());
        output(shell.env("PORT", self.port.to_string()))
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        for guest in self.folder.path().join("guests").read_dir().into_iter().flatten().flatten() {
            if let Ok(mut stop) = self.ukl(&["stop", "--timeout=1"]) {
                let _ = stop.arg(guest.file_name()).output();
            }
        }
    }
}
