//! The kernel's Ethernet devices: finding the one that an [`Interface`] means, and addressing it.

use std::fs::{self, DirEntry};

use anyhow::Result;
use ukl_protocol::{Interface, Lease};

use super::ioctl::{self, Route};
use super::netmask::netmask_of;
use super::resolver;
use crate::devices::wait_for;

// Of two default routes, the one of the lower metric is used.
const PREFERRED_METRIC: i16 = 1;
const FALLBACK_METRIC: i16 = 2;

/// A device that is up.
pub struct Device {
    pub name: String,
    /// Its hardware address, in lower case with colons.
    pub mac: String,
    /// The metric of its routes.
    metric: i16,
}

impl Device {
    /// Waits for the device of `interface`, which is one of `all`, and raises it.
    pub fn raise(interface: &Interface, all: &[Interface]) -> Result<Self> {
        let metric = if interface.fallback { FALLBACK_METRIC } else { PREFERRED_METRIC };
        let is_wanted = |device: &Self| match &interface.mac {
            Some(mac) => *mac == device.mac,
            None => all.iter().all(|other| other.mac.as_ref() != Some(&device.mac)),
        };
        let device = wait_for("a network interface that the kernel has a driver for", || {
            let entries = fs::read_dir("/sys/class/net").ok()?.flatten();
            let devices = entries.filter_map(|entry| Self::from_sysfs(&entry, metric));
            devices.filter(is_wanted).min_by_key(|device| device.name.clone())
        })?;
        ioctl::raise(&device.name)?;
        Ok(device)
    }

    /// Gives nothing for loopback, or any other interface with no hardware behind it.
    fn from_sysfs(entry: &DirEntry, metric: i16) -> Option<Self> {
        if !entry.path().join("device").exists() {
            return None;
        }
        let name = entry.file_name().into_string().ok()?;
        let mac = fs::read_to_string(entry.path().join("address")).ok()?.trim().to_owned();
        Some(Self { name, mac, metric })
    }

    /// Gives it the lease's address and routes, and the guest the lease's name servers.
    pub fn apply(&self, lease: &Lease) -> Result<()> {
        let netmask = netmask_of(lease.prefix);
        ioctl::set_address(&self.name, lease.address, netmask)?;
        if !lease.dns.is_empty() {
            fs::write(resolver::PATH, resolver::text(&lease.dns))?;
        }

        let Some(gateway) = lease.gateway else { return Ok(()) };
        // Some container networks have the gateway outside the subnet.
        if gateway & netmask != lease.address & netmask {
            ioctl::add_route(&self.name, Route::DirectTo(gateway), self.metric)?;
        }
        ioctl::add_route(&self.name, Route::DefaultVia(gateway), self.metric)
    }
}
