//! Values that the manifest and the command line write the same way.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::{as_text, choice};

choice! {
    /// How the application reaches the kernel.
    #[derive(Default)]
    Mode, "a mode" {
        /// An ordinary process, on the same kernel with UKL compiled out.
        Linux = "linux",
        /// Ring 0, with all of Linux's entry and exit work.
        Base = "base",
        /// Ring 0, skipping that work unless some is pending.
        Bypass = "bypass",
        /// Bypass, and the shortcut calls go direct.
        #[default]
        Shortcut = "shortcut",
    }
}

impl Mode {
    /// Every mode, the baseline first.
    pub const ALL: [Self; 4] = [Self::Linux, Self::Base, Self::Bypass, Self::Shortcut];

    /// Whether the application runs in ring 0.
    pub fn is_ring0(self) -> bool {
        self != Self::Linux
    }
}

choice! {
    /// A fast path that ring 0 takes only when asked to.
    KernelOption, "an option" {
        /// Return from interrupts and faults without IRET.
        Ret = "ret",
        /// Answer a few audited calls on the application's own stack.
        Nss = "nss",
    }
}

choice! {
    /// A set of kernel options beyond the small general guest's.
    KernelProfile, "a kernel profile" {
        /// PCI, ACPI, EFI, NVMe and common network cards.
        Hardware = "hardware",
        /// ACPI, PCI and a keyboard, as Firecracker has them.
        Firecracker = "firecracker",
        /// ftrace, kprobes and BPF.
        Tracing = "tracing",
    }
}

choice! {
    /// Something that a kernel may be needed for, though the application's calls do not show it.
    Feature, "a feature to keep" {
        /// Disks and ext4.
        Volumes = "volumes",
        /// The network.
        Network = "network",
        /// Folders that the host shares.
        Shares = "shares",
        /// Ordinary processes in the guest, which may make any call.
        Neighbours = "neighbours",
    }
}

/// A number of bytes. Every unit is a power of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

struct Unit {
    letter: &'static str,
    bytes: u64,
}

/// The smallest is first.
const UNITS: [Unit; 4] = [
    Unit { letter: "K", bytes: 1 << 10 },
    Unit { letter: "M", bytes: 1 << 20 },
    Unit { letter: "G", bytes: 1 << 30 },
    Unit { letter: "T", bytes: 1 << 40 },
];

as_text!(Size);

impl Size {
    /// This many mebibytes.
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    /// The whole mebibytes in it.
    pub const fn in_mebibytes(self) -> u64 {
        self.0 >> 20
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let digits = text.find(|character: char| !character.is_ascii_digit())?;
        let (number, suffix) = text.split_at(digits);
        let unit = UNITS.iter().find(|unit| {
            matches!(suffix.trim_start().strip_prefix(unit.letter), Some("" | "B" | "IB"))
        })?;
        let bytes = number.parse::<u64>().ok()?.checked_mul(unit.bytes)?;
        if bytes > 0 { Some(Self(bytes)) } else { None }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The largest unit that is exact, or else the smallest, rounded up.
        let unit =
            UNITS.iter().rfind(|unit| self.0.is_multiple_of(unit.bytes)).unwrap_or(&UNITS[0]);
        write!(f, "{}{}", self.0.div_ceil(unit.bytes), unit.letter)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!(
                "`{text}` is not a size: write a whole number and a unit, such as 256M or 1 GiB"
            )
        })
    }
}

/// A guest port, reachable on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Publish {
    /// Where the host listens.
    pub host: SocketAddr,
    /// The guest's port.
    pub guest: u16,
    /// UDP in place of TCP.
    pub udp: bool,
}

as_text!(Publish);

impl Publish {
    fn parse(text: &str) -> Option<Self> {
        let (ports, udp) = match text.split_once('/') {
            None => (text, false),
            Some((ports, "tcp")) => (ports, false),
            Some((ports, "udp")) => (ports, true),
            Some(_) => return None,
        };
        // The address may be left out, so read from the right.
        let mut parts = ports.rsplitn(3, ':');
        let guest: NonZeroU16 = parts.next()?.parse().ok()?;
        let host: NonZeroU16 = parts.next()?.parse().ok()?;
        let address = match parts.next() {
            None | Some("localhost") => "127.0.0.1",
            Some(address) => address,
        };
        let host: SocketAddr = format!("{address}:{host}").parse().ok()?;
        (host.is_ipv4() || !udp).then_some(Self { host, guest: guest.get(), udp })
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.host, self.guest, if self.udp { "/udp" } else { "" })
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!(
                "`{text}` is not a port mapping: write [IPV4:]HOST:GUEST[/udp], \
                 with ports from 1 to 65535. For TCP, an IPv6 address in brackets will do"
            )
        })
    }
}

/// The name of a Debian package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Package(String);

as_text!(Package);

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Package {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed =
            |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
        if name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(is_allowed)
        {
            Ok(Self(name.to_owned()))
        } else {
            Err(format!("`{name}` is not a package name"))
        }
    }
}

/// Whom the application runs as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a user is \"USER\", \"USER:GROUP\", or two numbers such as [33, 33]"
)]
pub enum User {
    /// A user and a group.
    Ids(u32, u32),
    /// `USER` or `USER:GROUP`, each a name or a number.
    Named(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["1G", "1g", "1 GiB", "1GB", " 1024m ", "1048576K"] {
            assert_eq!(text.parse(), Ok(Size(1 << 30)), "{text}");
        }
        for text in ["", "256", "0M", "1.5G", "-1G", "1Gx", "G", "99999999999T"] {
            assert!(text.parse::<Size>().unwrap_err().contains("such as 256M"), "{text}");
        }
        assert_eq!(Size::mebibytes(1536).to_string(), "1536M");
    }

    #[test]
    fn ports_bind_to_loopback_unless_told() {
        let shown = |text: &str| text.parse::<Publish>().map(|publish| publish.to_string());
        assert_eq!(shown("80:8080").unwrap(), "127.0.0.1:80:8080");
        assert_eq!(shown("0.0.0.0:53:53/udp").unwrap(), "0.0.0.0:53:53/udp");
        for text in ["80", "0:80", "80:70000", "80:80/sctp", "x:80:80", "1:2,hostfwd=3"] {
            assert!(shown(text).is_err(), "{text}");
        }
    }
}
