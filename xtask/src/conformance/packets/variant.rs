//! The kernels and machines that the scripts are played on.

use ukl_build::Contents;
use ukl_manifest::{KernelProfile, Mode};
use ukl_vm::Card;

use super::network::Family;
use crate::checkout;
use crate::conformance::setting::Setting;

/// A guest in `shortcut` mode. Its oracle has the same CPUs and card, and an ordinary kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    OneCpu,
    TwoCpus,
    /// The debug kernel, on two CPUs.
    Debug,
    Ipv6,
    Mapped,
    Offloads,
    OffloadsIpv6,
    E1000,
    Kasan,
}

impl Variant {
    pub const ALL: [Self; 9] = [
        Self::OneCpu,
        Self::TwoCpus,
        Self::Debug,
        Self::Ipv6,
        Self::Mapped,
        Self::Offloads,
        Self::OffloadsIpv6,
        Self::E1000,
        Self::Kasan,
    ];

    /// These need no kernel that the other suites do not.
    pub const SAMPLE: [Self; 4] = [Self::OneCpu, Self::Debug, Self::Ipv6, Self::Offloads];

    /// What the names of its tests begin with.
    pub fn name(self) -> &'static str {
        match self {
            Self::OneCpu => "one_cpu",
            Self::TwoCpus => "two_cpus",
            Self::Debug => "debug",
            Self::Ipv6 => "ipv6",
            Self::Mapped => "mapped",
            Self::Offloads => "offloads",
            Self::OffloadsIpv6 => "offloads_ipv6",
            Self::E1000 => "e1000",
            Self::Kasan => "kasan",
        }
    }

    pub fn card(self) -> Card {
        if self == Self::E1000 { Card::E1000 } else { Card::Virtio }
    }

    /// Whether the card has checksum offload and TSO, in both directions.
    pub fn has_offloads(self) -> bool {
        matches!(self, Self::Offloads | Self::OffloadsIpv6)
    }

    pub fn family(self) -> Family {
        match self {
            Self::Ipv6 | Self::OffloadsIpv6 => Family::Ipv6,
            Self::Mapped => Family::Mapped,
            _ => Family::Ipv4,
        }
    }

    pub fn cpus(self) -> u8 {
        if matches!(self, Self::TwoCpus | Self::Debug) { 2 } else { 1 }
    }

    /// How it runs in `mode`.
    pub fn setting(self, mode: Mode) -> Setting {
        Setting { debug: self == Self::Debug && mode.is_ring0(), ..Setting::new(mode, self.cpus()) }
    }

    /// `contents`, with the kernel that it needs in `mode`.
    pub fn contents(self, contents: &Contents, mode: Mode) -> Contents {
        let mut contents = contents.clone();
        if self == Self::E1000 {
            contents.kernel.profiles.insert(KernelProfile::Hardware);
        }
        if self == Self::Kasan && mode.is_ring0() {
            contents.kernel.config.push(checkout("xtask/guest/packets/kasan.config"));
        }
        contents
    }
}
