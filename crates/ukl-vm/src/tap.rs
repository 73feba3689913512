//! A tap device of the host's, as the guest's second network interface.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use ukl_host::Key;

use crate::Device;

/// A tap device that this process has attached to.
#[derive(Debug)]
pub struct Tap {
    file: File,
    mac: String,
}

impl Tap {
    /// Attaches to the tap device `name`, which must exist.
    pub fn open(name: &str) -> Result<Self> {
        let file = File::options().read(true).write(true).open("/dev/net/tun");
        let file = file.context("cannot open /dev/net/tun")?;
        // Attaching would make a missing one, which nothing would be connected to.
        let probe = std::os::unix::net::UnixDatagram::unbound()?;
        ensure!(
            rustix::net::netdevice::name_to_index(probe, name).is_ok(),
            "this host has no network device `{name}`; make one with `ip tuntap add NAME mode tap user USER`"
        );

        let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
        let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: flags };
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
        for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: TUNSETIFF reads and writes an ifreq, whose name and flags are set.
        let attached = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) };
        ensure!(
            attached == 0,
            "cannot use `{name}` as a tap device: {}",
            io::Error::last_os_error()
        );

        Ok(Self { file, mac: lasting_mac(name) })
    }

    /// The guest's interface on it.
    pub fn device(&self) -> Device<'_> {
        Device::Tap { device: self.file.as_fd(), mac: &self.mac }
    }
}

/// A hardware address that is the same on each run with this device, so that DHCP leases last.
fn lasting_mac(device_name: &str) -> String {
    let host = rustix::system::uname();
    let hash = Key::default().with(host.nodename().to_bytes()).with(device_name).finish();
    // This first byte marks an address that no manufacturer has assigned.
    let mut mac = "06".to_owned();
    for byte in 0..5 {
        mac += ":";
        mac += &hash[2 * byte..][..2];
    }
    mac
}
