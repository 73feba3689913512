//! The differential packet test. A scripted peer speaks Ethernet to the guest, and all that it and
//! the application see must be the same in ring 0 as on Linux. docs/packets.md has the method.

mod cable;
mod connection;
mod frames;
mod network;
mod rig;
mod scene;
mod schedule;
mod scripts;
mod stream;
mod trace;
mod variant;
mod words;

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ukl_build::Contents;
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_manifest::Mode;
use ukl_vm::{Accel, Clock};

use self::cable::Cable;
use self::network::GUEST_MAC;
use self::rig::Rig;
use self::scene::Scene;
use self::scripts::Script;
use self::trace::Trace;
use self::variant::Variant;
use self::words::GUEST_PORT;
use super::harness::Harness;
use super::tally::{Mismatch, Tally};
use crate::app;
use crate::parallel::{host_cpus, in_parallel};

const BOOT_SECONDS: u64 = 1800;

/// The schedules that follow the scripts, in the sample and in the full suite.
const SAMPLE_SEEDS: Range<u64> = 0..8;
const FULL_SEEDS: Range<u64> = 0..40;

/// The hour's name for a filter, its variants, and how many schedules share one of its boots.
const HOUR_NAME: &str = "hour";
const HOUR_VARIANTS: [Variant; 3] = [Variant::OneCpu, Variant::TwoCpus, Variant::Debug];
const SCHEDULES_PER_BOOT: u64 = 20;
const HOUR: Duration = Duration::from_secs(60 * 60);

/// A variant, built for both modes.
struct Pair {
    variant: Variant,
    linux: Bundle,
    shortcut: Bundle,
}

impl Harness<'_> {
    /// With a `seed`, plays only that schedule.
    pub fn packets(&self, seed: Option<u64>, tally: &mut Tally) -> Result<()> {
        let puppet = app(&self.builder, "xtask/guest/packets")?;
        let contents = puppet.contents(self.builder.compile(&puppet)?)?;

        let variants = if self.sample { &Variant::SAMPLE[..] } else { &Variant::ALL };
        for &variant in variants {
            let mut scripts = match seed {
                Some(seed) => vec![schedule::script(seed, variant.card())],
                None => self.scripts_for(variant),
            };
            scripts.retain(|script| test_name(variant, script).contains(self.filter));
            if !scripts.is_empty() {
                self.compare_traces(&self.build_pair(&contents, variant)?, &scripts, tally)?;
            }
        }
        if !self.sample && seed.is_none() && HOUR_NAME.contains(self.filter) {
            self.play_for_an_hour(&contents, tally)?;
        }
        Ok(())
    }

    fn scripts_for(&self, variant: Variant) -> Vec<Script> {
        let mut scripts = Vec::new();
        // It goes first, while the kernel has no freed objects to use again.
        if variant == Variant::OneCpu {
            scripts.push(scripts::memory());
        }
        scripts.extend(scripts::for_variant(variant));
        let seeds = if self.sample { SAMPLE_SEEDS } else { FULL_SEEDS };
        scripts.extend(seeds.map(|seed| schedule::script(seed, variant.card())));
        scripts
    }

    /// Plays ever new schedules, on each of the hour's variants in turn.
    fn play_for_an_hour(&self, contents: &Contents, tally: &mut Tally) -> Result<()> {
        let mut pairs = Vec::new();
        for variant in HOUR_VARIANTS {
            pairs.push(self.build_pair(contents, variant)?);
        }
        let began = Instant::now();
        let mut first_seed = FULL_SEEDS.end;
        for pair in pairs.iter().cycle().take_while(|_| began.elapsed() < HOUR) {
            let seeds = first_seed..first_seed + SCHEDULES_PER_BOOT;
            first_seed = seeds.end;
            let scripts = seeds.map(|seed| schedule::script(seed, pair.variant.card()));
            self.compare_traces(pair, &Vec::from_iter(scripts), tally)?;
        }
        Ok(())
    }

    fn build_pair(&self, contents: &Contents, variant: Variant) -> Result<Pair> {
        let build = |mode| self.bundle(&variant.contents(contents, mode), variant.setting(mode));
        Ok(Pair { variant, linux: build(Mode::Linux)?, shortcut: build(Mode::Shortcut)? })
    }

    /// Plays `scripts` in one boot of each mode, and records which agree.
    fn compare_traces(&self, pair: &Pair, scripts: &[Script], tally: &mut Tally) -> Result<()> {
        let variant = pair.variant;
        let traces = in_parallel(&[&pair.linux, &pair.shortcut], host_cpus().min(2), |bundle| {
            let place = || format!("in {} mode, in the variant {}", bundle.mode, variant.name());
            self.play(bundle, variant, scripts).with_context(place)
        })?;
        let (linux, ours) = (&traces[0], &traces[1]);

        let mut mismatches = Vec::new();
        for (index, script) in scripts.iter().enumerate() {
            print!("{}", ours[index].memory_report(&linux[index]));
            if let Some(mut details) = ours[index].difference(&linux[index]) {
                let stem = format!("packets-{}-{}", variant.name(), script.name);
                details += &self.save_trace(&format!("{stem}-linux"), &linux[index])?;
                details += &self.save_trace(&format!("{stem}-shortcut"), &ours[index])?;
                mismatches.push(Mismatch { name: test_name(variant, script), details });
            }
        }
        let title = format!("packets, {} ({})", variant.name(), trace::totals(ours));
        tally.record(&title, scripts.len(), mismatches);
        schedule::require_fast_paths(scripts, ours)
    }

    /// Returns a line that says where it is.
    fn save_trace(&self, name: &str, trace: &Trace) -> Result<String> {
        let path = self.builder.cache().log_path(name);
        files::write(&path, trace.lines.join("\n") + "\n")?;
        Ok(format!("See {}\n", path.display()))
    }

    /// Boots `bundle`, and returns the trace of each script.
    fn play(&self, bundle: &Bundle, variant: Variant, scripts: &[Script]) -> Result<Vec<Trace>> {
        let (near_end, far_end) = UnixStream::pair()?;
        let far_end = Arc::new(far_end);
        let mac = GUEST_MAC.0.map(|byte| format!("{byte:02x}")).join(":");
        let address = variant.family().socket_address().to_string();
        let args = [&mac[..], &address, &GUEST_PORT.to_string()];
        let mut trial = self.trial(bundle, variant.setting(bundle.mode), &args, BOOT_SECONDS)?;
        trial.flags.accel = Accel::Tcg;
        trial.flags.experiment.clock = Clock::Ticks;
        let build_tap_library = || self.compile("packets/tap_library.c", &["-shared", "-fPIC"]);
        trial.flags.experiment.cable = Some(ukl_guest::Cable {
            socket: Arc::clone(&far_end),
            card: variant.card(),
            mac,
            tap_library: variant.has_offloads().then(build_tap_library).transpose()?,
        });

        let has_fast_paths = bundle.mode == Mode::Shortcut;
        trial.converse(|puppet, boot| {
            let cable = Cable::new(near_end, &far_end, variant.has_offloads());
            let mut rig = Rig::new(boot, puppet, cable)?;
            let mut traces = Vec::new();
            for (number, script) in (0..).zip(scripts) {
                let trace =
                    Scene::play(&mut rig, variant.family(), number, has_fast_paths, &script.play);
                traces.push(trace.with_context(|| format!("in {}", script.name))?);
            }
            Ok(traces)
        })
    }
}

fn test_name(variant: Variant, script: &Script) -> String {
    format!("{}/{}", variant.name(), script.name)
}
