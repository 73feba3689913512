//! A guest under QEMU, from its command line to its outcome. This crate builds nothing.

mod accel;
mod console;
mod errand;
mod handle;
pub mod initramfs;
mod monitor;
mod ports;
mod qemu;
mod session;
mod streams;
mod tap;

use std::net::TcpListener;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use accel::{Accel, kvm_problem};
use anyhow::{Context, Result, ensure};
pub use errand::Errand;
pub use handle::Handle;
pub use initramfs::Media;
pub use ports::Ports;
pub use session::{Event, Failure, Outcome, Vm};
pub use streams::{Capture, Streams};
pub use tap::Tap;
pub use ukl_bundle::volume::{self, Volume};
use ukl_manifest::Size;
pub use ukl_protocol::{Addressing, Boot, Crash, Exit, Interface, Lease, Transport, user_network};

/// One run of one guest.
#[derive(Debug)]
pub struct Spec {
    files: Vec<(PathBuf, PathBuf)>,
    /// What init does. The runner fills in the volumes and the seed.
    pub boot: Boot,
    /// How QEMU runs it.
    pub accel: Accel,
    /// QEMU's `-cpu`, if not the best that it has.
    pub cpu_model: Option<String>,
    /// Whether ACPI describes its devices, for a kernel that cannot take them from its command line.
    pub acpi: bool,
    /// Its CPUs.
    pub cpus: NonZeroU8,
    /// Whether emulated CPUs run at the same time, even on a QEMU where that can crash the guest.
    pub parallel: bool,
    /// Its memory.
    pub memory: Size,
    /// Its published ports.
    pub ports: Ports,
    volumes: Vec<Arc<Volume>>,
    /// Its second network interface.
    pub tap: Option<Arc<Tap>>,
    /// With this, it waits for gdb to connect before its first instruction.
    pub debugger: Option<TcpListener>,
    /// How long it may take, from the start of QEMU.
    pub timeout: Option<Duration>,
    /// The file that the kernel's log is added to.
    pub log: PathBuf,
}

impl Spec {
    /// An emulated guest with one CPU and 256 MiB.
    pub fn new(log: PathBuf) -> Self {
        Self {
            files: Vec::new(),
            boot: Boot::default(),
            accel: Accel::Tcg,
            cpu_model: None,
            acpi: false,
            parallel: false,
            cpus: NonZeroU8::MIN,
            memory: Size::mebibytes(256),
            ports: Ports::default(),
            volumes: Vec::new(),
            tap: None,
            debugger: None,
            timeout: None,
            log,
        }
    }

    /// Copies a file or folder into the guest. A later one overrides an earlier.
    pub fn add_file(&mut self, host: PathBuf, guest: PathBuf) -> Result<()> {
        host.metadata().with_context(|| format!("cannot read {}", host.display()))?;
        self.files.push((host, guest));
        Ok(())
    }

    /// Copies in a program of this host, and its libraries.
    pub fn add_program(&mut self, name: &str) -> Result<()> {
        self.files.extend(ukl_image::program_files(name)?.into_iter().map(Into::into));
        Ok(())
    }

    /// Attaches a volume.
    pub fn add_volume(&mut self, volume: Volume) -> Result<()> {
        let target = volume.target();
        ensure!(
            self.volumes.iter().all(|it| it.target() != target),
            "two volumes are mounted on {}",
            target.display()
        );
        self.volumes.push(volume.into());
        Ok(())
    }

    /// Whether it has any volume.
    pub fn has_volumes(&self) -> bool {
        !self.volumes.is_empty()
    }

    /// A copy for one boot. The volumes stay locked from each boot to the next.
    pub fn next_boot(&mut self) -> Result<Self> {
        Ok(Self {
            files: self.files.clone(),
            boot: self.boot.clone(),
            cpu_model: self.cpu_model.clone(),
            ports: self.ports.take()?,
            volumes: self.volumes.clone(),
            tap: self.tap.clone(),
            debugger: self.debugger.take(),
            log: self.log.clone(),
            ..*self
        })
    }
}
