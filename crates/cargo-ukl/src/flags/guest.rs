//! The flags of every command that boots a guest.

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use ukl_guest::{Flags, Mapping, SharedFolder};
use ukl_manifest::{Publish, Size};
use ukl_vm::{Accel, kvm_problem};

use super::values::{copy, mapping, seconds, share};
use super::{AppArgs, ProcessArgs};
use crate::Ui;

#[derive(Args, Debug)]
pub struct GuestArgs {
    /// How to run the guest's instructions
    #[arg(long, default_value = "auto")]
    pub accel: AccelChoice,

    /// The guest's CPUs [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<NonZeroU8>,

    /// The guest's memory [default: 256M, or more for a large program; 1G for an image or packages]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,

    /// Reach a guest port from the host, on loopback unless an address is given
    #[arg(long, value_name = "[ADDRESS:]HOST:GUEST[/udp]")]
    publish: Vec<Publish>,

    /// Give the guest a second interface, on this tap device
    #[arg(long, value_name = "DEVICE")]
    tap: Option<String>,

    /// Mount a volume, whose files outlive the guest
    #[arg(long, value_name = "IMAGE:GUEST_DIR", value_parser = mapping())]
    volume: Vec<Mapping>,

    /// Mount a folder of the host's. Each side sees the other's changes at once
    #[arg(long, value_name = "HOST_DIR:GUEST_DIR[:ro]", value_parser = share())]
    share: Vec<SharedFolder>,

    /// Put a file in the guest's memory, and in no bundle, record or log
    #[arg(long, value_name = "HOST_FILE:GUEST_PATH", value_parser = copy())]
    secret: Vec<Mapping>,

    /// Stop the guest, and fail, after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Write the kernel's log here, in place of the cache
    #[arg(long, value_name = "FILE")]
    kernel_log: Option<PathBuf>,

    #[command(flatten)]
    pub app: AppArgs,

    #[command(flatten)]
    process: ProcessArgs,
}

impl GuestArgs {
    /// What these ask of the guest.
    pub fn flags(&self, ui: &Ui) -> Result<Flags> {
        Ok(Flags {
            accel: self.accel.resolve(ui)?,
            may_emulate: self.accel == AccelChoice::Auto,
            cpus: self.cpus,
            memory: self.memory,
            publish: self.publish.clone(),
            tap: self.tap.clone(),
            volumes: self.volume.clone(),
            shares: self.share.clone(),
            secrets: self.secret.clone(),
            timeout: self.timeout,
            kernel_log: self.kernel_log.clone(),
            ..self.process.clone().into_flags()
        })
    }
}

/// The values of `--accel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AccelChoice {
    /// KVM where it works, and otherwise emulation
    Auto,
    /// Hardware virtualisation
    Kvm,
    /// Emulation
    Tcg,
    /// Emulation in which one guest nanosecond is one instruction
    Icount,
}

impl AccelChoice {
    /// The accelerator that this means on this host.
    pub fn resolve(self, ui: &Ui) -> Result<Accel> {
        Ok(match (self, kvm_problem()) {
            (Self::Auto | Self::Kvm, None) => Accel::Kvm,
            (Self::Kvm, Some(problem)) => {
                bail!("KVM does not work here: {problem}. Use --accel tcg")
            }
            (Self::Auto, Some(problem)) => {
                ui.note(&format!("Emulating, which is slow: {problem}"));
                Accel::Tcg
            }
            (Self::Tcg, _) => Accel::Tcg,
            (Self::Icount, _) => Accel::Icount,
        })
    }
}
