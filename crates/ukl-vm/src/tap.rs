//! A tap device of the host's, as the guest's second network interface.

use std::fs::File;
use std::io;
use std::num::NonZeroU8;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result, ensure};
use ukl_host::Key;

use crate::Device;

/// A tap device that this process has attached to.
#[derive(Debug)]
pub struct Tap {
    queues: Vec<File>,
    mac: String,
    /// Linux would let a second guest add queues to the device, and would share the traffic out.
    _claim: UnixDatagram,
}

impl Tap {
    /// Attaches to the tap device `name`, which must exist. If it was made with `multi_queue`, it
    /// gets that many `queues`, and otherwise one.
    pub fn open(name: &str, queues: NonZeroU8) -> Result<Self> {
        // Such a name belongs to the network namespace, as the device's does.
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!(
            "ukl tap {name:.16}"
        ))?);
        let claim = claim.with_context(|| format!("another guest has the tap device `{name}`"))?;
        // Attaching would make a missing one, which nothing would be connected to.
        ensure!(
            rustix::net::netdevice::name_to_index(&claim, name).is_ok(),
            "this host has no network device `{name}`; make one with `ip tuntap add NAME mode tap user USER`"
        );

        let unusable = || format!("cannot use `{name}` as a tap device");
        let first = open_tun()?;
        // The flag must match the device.
        let has_queues = attach(&first, name, libc::IFF_MULTI_QUEUE).is_ok();
        if !has_queues {
            attach(&first, name, 0).with_context(unusable)?;
        }

        let mut tap = Self { queues: vec![first], mac: lasting_mac(name), _claim: claim };
        while has_queues && tap.queues.len() < queues.get().into() {
            let another = open_tun()?;
            attach(&another, name, libc::IFF_MULTI_QUEUE).with_context(unusable)?;
            tap.queues.push(another);
        }
        Ok(tap)
    }

    /// The queues that it has.
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// Gives up all queues but the first. The host would send to those that nobody reads.
    pub fn keep_one_queue(&mut self) {
        self.queues.truncate(1);
    }

    /// The guest's interface on it.
    pub fn device(&self) -> Device<'_> {
        Device::Tap { queues: &self.queues, mac: &self.mac }
    }
}

fn open_tun() -> Result<File> {
    File::options().read(true).write(true).open("/dev/net/tun").context("cannot open /dev/net/tun")
}

/// Makes `file` a queue of the device `name`, whose frames have virtio-net's header.
fn attach(file: &File, name: &str, more_flags: libc::c_int) -> io::Result<()> {
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | more_flags;
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: flags as libc::c_short };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
    for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: TUNSETIFF reads and writes an ifreq, whose name and flags are set.
    match unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The kernel's own back end for one queue, which moves frames with no help from the monitor.
pub fn open_vhost() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/vhost-net")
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
