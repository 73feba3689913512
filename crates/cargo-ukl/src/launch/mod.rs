//! From the command line to a booted guest, for every command that starts one.

mod boot;
pub mod load;
pub mod values;

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::process;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use ukl_build::Bundle;
use ukl_build::app::Found;
use ukl_host::{Cache, files, log, tools};
use ukl_manifest::{Feature, GuestPath, Publish, Size};
use ukl_vm::{Addressing, Media, Ports, Spec, Streams, Tap, Vm, Volume};

pub use self::boot::BootArgs;
pub use self::values::AccelChoice;
use self::values::{mapping, seconds};
use crate::app::{AppArgs, Target};
use crate::{Global, Ui};

#[derive(Args, Debug)]
pub struct GuestArgs {
    /// How to run the guest's instructions
    #[arg(long, default_value = "auto")]
    pub accel: AccelChoice,

    /// The guest's CPUs [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<NonZeroU8>,

    /// The guest's memory [default: 256M]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,

    /// Reach a guest port from the host, on loopback unless an address is given
    #[arg(long, value_name = "[IPV4:]HOST:GUEST[/udp]")]
    publish: Vec<Publish>,

    /// Give the guest a second interface, on this tap device
    #[arg(long, value_name = "DEVICE")]
    tap: Option<String>,

    /// Mount a volume, whose files outlive the guest
    #[arg(long, value_name = "IMAGE:GUEST_DIR", value_parser = OsStringValueParser::new().try_map(mapping))]
    volume: Vec<(PathBuf, GuestPath)>,

    /// Stop the guest, and fail, after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Write the kernel's log here, in place of the cache
    #[arg(long, value_name = "FILE")]
    pub kernel_log: Option<PathBuf>,

    #[command(flatten)]
    app: AppArgs,

    #[command(flatten)]
    pub boot: BootArgs,
}

/// A guest whose ports and volumes are held. It can boot any number of times.
pub struct Launch {
    pub spec: Spec,
    pub boot: BootArgs,
}

impl GuestArgs {
    /// Checks all that can be checked before a build, the host's tools last.
    pub fn prepare(mut self, global: &Global, ui: &Ui, cache: &Cache) -> Result<(Target, Launch)> {
        let mut target = self.app.find(cache)?;
        let defaults = target.defaults().run;
        let log =
            self.kernel_log.unwrap_or_else(|| cache.log_path(&format!("guest-{}", process::id())));
        if log.is_file() {
            files::write(&log, "")?;
            files::remove(&log::older(&log))?;
        }

        let mut spec = Spec::new(log);
        spec.accel = self.accel.resolve(ui)?;
        spec.cpus = self.cpus.or(defaults.cpus).unwrap_or(spec.cpus);
        spec.memory = self.memory.or(defaults.memory).unwrap_or(spec.memory);
        spec.timeout = self.timeout;
        spec.ports = Ports::reserve(if self.publish.is_empty() {
            &defaults.publish
        } else {
            &self.publish
        })?;
        ensure!(self.tap.is_some() || self.boot.ip.is_none(), "--ip needs --tap");
        if let Some(device) = &self.tap {
            spec.tap = Some(Tap::open(device)?.into());
            self.boot.ip.get_or_insert(Addressing::Dhcp);
        }
        require_volumes(&defaults.volumes, &self.volume, "--volume IMAGE")?;
        for (image, target) in self.volume {
            spec.add_volume(Volume::open(&image, target)?)?;
        }
        for (host, guest) in self.boot.files(target.is_image())? {
            spec.add_file(host, guest)?;
        }

        let launch = Launch { spec, boot: self.boot };
        if let Found::App(app) = &mut target.found {
            app.needs.extend(launch.features());
        }
        global.require(ui, &[&target.tools(), tools::RUN].concat())?;
        Ok((target, launch))
    }
}

impl Launch {
    fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let published = !self.spec.ports.mappings().is_empty();
        let ours = [
            self.spec.has_volumes().then_some(Feature::Volumes),
            published.then_some(Feature::Network),
        ];
        self.boot.features().chain(ours.into_iter().flatten())
    }

    /// Boots `bundle`.
    pub fn start(&mut self, bundle: &Bundle, streams: Streams) -> Result<Vm> {
        if bundle.specialized.is_some() {
            for feature in self.features().filter(|it| *it != Feature::Neighbours) {
                ensure!(
                    !bundle.lacks(feature),
                    "this specialised kernel has no {feature}; build it with `keep = [\"{feature}\"]` in [kernel]"
                );
            }
        }
        let mut spec = self.spec.next_boot()?;
        let terminal = spec.boot.terminal;
        spec.boot = self.boot.boot(bundle);
        spec.boot.terminal = terminal;
        Vm::start(&media(bundle), spec, streams)
    }
}

/// What QEMU boots of `bundle`.
pub fn media(bundle: &Bundle) -> Media {
    Media {
        kernel: bundle.vmlinux(),
        small: bundle.specialized.is_some(),
        layer: bundle.layer(),
        root: bundle.root(),
    }
}

/// Data that was meant for a disk must never go to memory.
pub fn require_volumes(
    needed: &[GuestPath],
    given: &[(PathBuf, GuestPath)],
    flag: &str,
) -> Result<()> {
    for folder in needed.iter().map(GuestPath::as_path) {
        let shown = folder.display();
        ensure!(
            given.iter().any(|(_, target)| folder.starts_with(target.as_path())),
            "the application keeps data in {shown}, which needs {flag}:{shown}"
        );
    }
    Ok(())
}
