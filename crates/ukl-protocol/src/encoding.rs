//! A [`Boot`] as JSON that every init and every `run` of bundle format 1 understands.
//!
//! The first release's init is not told its transport, interfaces or names. It reads two other
//! keys, `standalone` and `network`, and takes the rest to be as on QEMU's user network. So the
//! JSON has those keys too, and JSON that has only those is completed here.

use std::net::Ipv4Addr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Addressing, Boot, Interface, Lease, Names, Transport};

/// The addresses of QEMU's user network. The first release's init has them built in, so `run`
/// must keep to them for as long as it boots format 1 bundles.
pub mod user_network {
    use super::*;

    /// The hardware address of the guest's interface.
    pub const MAC: &str = "52:54:00:12:34:56";
    /// The guest's address.
    pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
    const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
    const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
    const HOSTNAME: &str = "ukl";

    /// The guest's interface.
    pub fn interface() -> Interface {
        let lease = Lease { address: GUEST, prefix: 24, gateway: Some(GATEWAY), dns: Vec::new() };
        Interface { mac: Some(MAC.into()), addressing: Addressing::Static(lease), fallback: true }
    }

    /// The names of the guest and of the host, and QEMU's name server.
    pub fn names() -> Names {
        Names {
            hostname: HOSTNAME.into(),
            hosts: vec![(GUEST, HOSTNAME.into()), (GATEWAY, "host".into())],
            servers: vec![NAME_SERVER],
        }
    }
}

/// The keys of the first release.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FirstRelease {
    /// Whether the transport is the console.
    standalone: bool,
    /// How to address the interface that is not on the user network.
    network: Option<Addressing>,
    /// Present in the JSON of every later release.
    #[serde(skip_serializing)]
    transport: Option<IgnoredAny>,
}

#[derive(Serialize)]
struct BothReleases<'a> {
    #[serde(flatten)]
    boot: &'a Boot,
    #[serde(flatten)]
    first_release: FirstRelease,
}

impl Boot {
    /// The content of the file at [`BOOT_PATH`](crate::BOOT_PATH).
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let other_interface = self.interfaces.iter().find(|interface| !interface.fallback);
        let first_release = FirstRelease {
            standalone: self.transport == Transport::Console,
            network: other_interface.map(|interface| interface.addressing.clone()),
            transport: None,
        };
        serde_json::to_vec(&BothReleases { boot: self, first_release })
    }

    /// Reads that file.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let mut boot: Self = serde_json::from_slice(json)?;
        let first_release: FirstRelease = serde_json::from_slice(json)?;
        if first_release.transport.is_some() {
            return Ok(boot);
        }

        if first_release.standalone {
            boot.transport = Transport::Console;
        } else {
            boot.interfaces.push(user_network::interface());
        }
        if let Some(addressing) = first_release.network {
            boot.interfaces.push(Interface { mac: None, addressing, fallback: false });
        }
        boot.names = user_network::names();
        Ok(boot)
    }
}
