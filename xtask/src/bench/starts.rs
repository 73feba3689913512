//! How soon `run` has a guest at work: from a snapshot, beside many others, and from a large image.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use ukl_bundle::Bundle;
use ukl_host::process::{command, output};
use ukl_host::tools::{Tool, tool};
use ukl_host::{files, interrupt, this_program};
use ukl_manifest::Mode;
use ukl_vm::Accel;

use super::report::{Measure, Report};
use super::run::Run;
use crate::app;
use crate::image::Recipe;

pub const REDIS: &str = "examples/redis";
pub const IDLE: &str = "benches/idle.c";
pub const TOOLS: &[Tool] = &[tool("redis-cli", "redis-tools")];

const KEYS: usize = 1_000_000;
const CROWD: usize = 200;

/// The starts that are timed for each repeat. One varies by a tenth, and takes only half a second.
const STARTS: usize = 5;

/// A guest has work left for a moment after its application has started.
const SETTLE: Duration = Duration::from_secs(5);

/// Each image's name, and its count of files. These do not compress.
const IMAGES: [(&str, u64); 2] = [("30 MiB", 300), ("3 GiB", 30 * 1024)];
const FILE_SIZE: u64 = (1 << 30) / (10 * 1024) + 1;

/// The pause between two questions to a server that is still loading. Each costs it some time.
const POLL: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(600);

/// Detached guests with a folder of their own, which are stopped on drop.
struct Guests {
    folder: TempDir,
    accel: &'static str,
}

impl Run<'_> {
    pub(super) fn shortcut_bundle(&self, path: &str) -> Result<Bundle> {
        self.builder.build(&app(&self.builder, path)?, Mode::Shortcut)
    }

    /// The time until a Redis with many keys answers: by loading its dump, and from a snapshot.
    pub(super) fn resume(&self, report: &mut Report) -> Result<()> {
        let bundle = self.shortcut_bundle(REDIS)?;
        let guests = Guests::new(self.accel)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let published = format!("--publish {port}:6379");
        let booted = format!("{published} --memory 512M");

        guests.start("g", bundle.dir(), &format!("{booted} -- --enable-debug-command yes"))?;
        guests.tool("wait g")?;
        guests.redis(port, &format!("debug populate {KEYS}"))?;
        guests.redis(port, "--rdb dump.rdb")?;
        guests.tool("snapshot g --out saved --stop")?;

        let loading = format!("{booted} --file dump.rdb:/data/dump.rdb");
        let ways = [("loading", bundle.dir(), loading), ("snapshot", "saved".as_ref(), published)];
        for (variant, app, flags) in self.interleaved(&ways) {
            self.ui.note(&format!("Starting Redis by {variant}"));
            let began = Instant::now();
            guests.start("g", app, flags)?;
            while !guests.redis(port, "dbsize").is_ok_and(|keys| keys.trim() == KEYS.to_string()) {
                ensure!(began.elapsed() < DEADLINE, "Redis has not answered with all its keys");
                thread::sleep(POLL);
                interrupt::check()?;
            }
            let time = began.elapsed().as_secs_f64();
            report.add("A Redis with a million keys", Measure::Seconds, variant, time);
            guests.tool("stop g")?;
        }
        Ok(())
    }

    /// The time to start a guest alone and beside many idle ones, and the memory that those take.
    pub(super) fn crowd(&self, report: &mut Report) -> Result<()> {
        let bundle = self.shortcut_bundle(IDLE)?;
        let guests = Guests::new(self.accel)?;
        let start = |name: &str| guests.start(name, bundle.dir(), "--memory 64M");
        let time_starts = |variant, report: &mut Report| {
            for _ in 0..STARTS * usize::from(self.settings.repeats) {
                let began = Instant::now();
                start("g")?;
                report.add("Start", Measure::Seconds, variant, began.elapsed().as_secs_f64());
                guests.tool("stop g")?;
            }
            anyhow::Ok(())
        };

        time_starts("alone", report)?;
        self.ui.note(&format!("Starting {CROWD} guests"));
        let available = available_mib()?;
        for number in 0..CROWD {
            ensure!(available_mib()? > available / 10.0, "this host has room for {number} guests");
            start(&number.to_string())?;
        }
        thread::sleep(SETTLE);
        let each = (available - available_mib()?) / CROWD as f64;
        report.add("An idle guest", Measure::HostMemory, "crowded", each);
        time_starts("crowded", report)
    }

    pub(super) fn sized_images(&self) -> Result<Vec<(&'static str, PathBuf, u64)>> {
        let mut images = Vec::new();
        for (name, count) in IMAGES {
            let size = count * FILE_SIZE;
            let script = format!(
                "cp --parents /bin/sh /bin/cat /bin/wc $(ldd /bin/sh | grep -o '/lib[^ ]*') .
                mkdir files; head -c {size} /dev/urandom | split -b {FILE_SIZE} -a 4 - files/"
            );
            images.push((name, Recipe::of_script(script).build(name, &self.builder)?, size));
        }
        Ok(images)
    }

    /// The time of a whole run, after a first one that reads every file in 128 MiB of memory.
    pub(super) fn image(&self, report: &mut Report) -> Result<()> {
        let guests = Guests::new(self.accel)?;
        let words = format!("run --timeout 3600 --memory 128M --accel {}", guests.accel);
        let run = |image: &Path, script: &str| {
            output(guests.command(&words)?.arg(image).args(["--entrypoint=sh", "--", "-c", script]))
        };

        let images = self.sized_images()?;
        for (name, image, size) in &images {
            self.ui.note(&format!("Reading all of {name}"));
            let read = run(image, "cat /files/* | wc -c")?;
            ensure!(read.trim() == size.to_string(), "the guest has read {read} bytes of {size}");
        }
        for (name, image, _) in self.interleaved(&images) {
            let began = Instant::now();
            run(image, "true")?;
            report.add("A run of an image", Measure::Seconds, name, began.elapsed().as_secs_f64());
        }
        Ok(())
    }
}

impl Guests {
    fn new(accel: Accel) -> Result<Self> {
        let accel = if accel == Accel::Kvm { "kvm" } else { "tcg" };
        Ok(Self { folder: tempfile::tempdir()?, accel })
    }

    fn start(&self, name: &str, app: &Path, flags: &str) -> Result<String> {
        let ours = format!("run --detach --name {name} --timeout 3600 --accel {}", self.accel);
        output(self.command(&ours)?.arg(app).args(flags.split(' ')))
    }

    fn redis(&self, port: u16, words: &str) -> Result<String> {
        let mut client = command("redis-cli");
        output(client.args(format!("-p {port} {words}").split(' ')).current_dir(&self.folder))
    }

    fn tool(&self, words: &str) -> Result<String> {
        output(&mut self.command(words)?)
    }

    fn command(&self, words: &str) -> Result<Command> {
        let mut tool = command(this_program::path()?);
        tool.args(words.split(' ')).current_dir(&self.folder);
        tool.env("UKL_STATE_DIR", self.folder.path());
        Ok(tool)
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        for guest in self.folder.path().join("guests").read_dir().into_iter().flatten().flatten() {
            let _ = self.tool(&format!("stop {}", guest.file_name().display()));
        }
    }
}

/// The host's memory that programs could still have.
fn available_mib() -> Result<f64> {
    let text = files::read_text(Path::new("/proc/meminfo"))?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.context("/proc/meminfo has no MemAvailable")?.parse::<f64>()? / 1024.0)
}
