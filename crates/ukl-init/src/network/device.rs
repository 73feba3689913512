//! The kernel's Ethernet devices: finding the one that an [`Interface`] means, and addressing it.

use std::fs::{self, DirEntry};

use anyhow::Result;
use ukl_protocol::Interface;

use super::ioctl;
use super::netmask::netmask_of;
use super::resolver;
use super::settings::Settings;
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

    /// Gives it its MTU, address and routes, and the guest the name servers.
    pub fn apply(&self, settings: &Settings) -> Result<()> {
        // A card that cannot take frames of that size still works with its own.
        if let Some(mtu) = settings.mtu
            && let Err(error) = ioctl::set_mtu(&self.name, mtu)
        {
            eprintln!("ukl: an MTU of {mtu} is refused: {error:#}");
        }
        ioctl::set_address(&self.name, settings.address, netmask_of(settings.prefix))?;
        if !settings.dns.is_empty() {
            fs::write(resolver::PATH, resolver::text(&settings.dns))?;
        }
        for route in settings.kernel_routes() {
            ioctl::add_route(&self.name, route, self.metric)?;
        }
        Ok(())
    }

    pub fn remove_address(&self) -> Result<()> {
        ioctl::remove_address(&self.name)
    }

    /// Replaces the `old` settings, and leaves alone the routes that stay.
    pub fn change(&self, old: &Settings, new: &Settings) -> Result<()> {
        let kept = new.kernel_routes();
        for route in old.kernel_routes().into_iter().rev().filter(|route| !kept.contains(route)) {
            ioctl::remove_route(&self.name, route, self.metric)?;
        }
        self.apply(new)
    }
}
