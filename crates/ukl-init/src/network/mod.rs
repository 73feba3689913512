//! Network interfaces and their IPv4 addresses. IPv6 configures itself.

mod device;
mod dhcp;
mod ioctl;
pub mod netmask;
pub mod resolver;
mod settings;

use std::fs;

use anyhow::Result;
use ukl_protocol::{Addressing, Interface};

use self::device::Device;

/// Raises loopback, then each of `interfaces`.
pub fn configure(interfaces: &[Interface]) -> Result<()> {
    // A specialised kernel may have no network at all.
    let is_optional = interfaces.iter().all(|interface| interface.fallback);
    if is_optional && !fs::exists("/proc/net")? {
        return Ok(());
    }

    ioctl::raise("lo")?;
    for interface in interfaces {
        let device = Device::raise(interface, interfaces)?;
        match &interface.addressing {
            Addressing::Static(lease) => device.apply(&lease.into())?,
            Addressing::Dhcp => dhcp::start(device)?,
        }
    }
    Ok(())
}
