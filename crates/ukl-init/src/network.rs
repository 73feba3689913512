//! Network interfaces and their IPv4 addresses. IPv6 configures itself.

use std::ffi::CString;
use std::mem::{transmute, zeroed};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::{fs, io};

use anyhow::{Context, Result};
use libc::__c_anonymous_ifr_ifru as Value;
use rustix::net::{AddressFamily, SocketType, socket};
use ukl_protocol::{Addressing, Boot, Lease};

use crate::{dhcp, wait_for};

/// An Ethernet interface.
pub struct Interface {
    pub name: String,
    pub mac: String,
}

pub fn configure(boot: &Boot) -> Result<()> {
    // A specialised kernel may have no network at all.
    if boot.interfaces.iter().all(|wanted| wanted.fallback) && !fs::exists("/proc/net")? {
        return Ok(());
    }
    raise("lo")?;
    let is_named =
        |mac: &str| boot.interfaces.iter().any(|other| other.mac.as_deref() == Some(mac));
    for wanted in &boot.interfaces {
        let interface = match &wanted.mac {
            Some(wanted_mac) => Interface::find(|mac| mac == wanted_mac)?,
            None => Interface::find(|mac| !is_named(mac))?,
        };
        match &wanted.addressing {
            Addressing::Static(lease) => {
                interface.apply(lease, if wanted.fallback { 2 } else { 1 })?
            }
            Addressing::Dhcp => dhcp::start(interface)?,
        }
    }
    Ok(())
}

impl Interface {
    /// Raises the first interface whose hardware address is `wanted`.
    fn find(wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let interface = wait_for("a network interface that the kernel has a driver for", || {
            let entries = fs::read_dir("/sys/class/net").ok()?.flatten();
            let real = entries.filter(|entry| entry.path().join("device").exists());
            let all = real.filter_map(|entry| {
                let mac = fs::read_to_string(entry.path().join("address")).ok()?.trim().to_owned();
                Some(Self { name: entry.file_name().into_string().ok()?, mac })
            });
            all.filter(|it| wanted(&it.mac)).min_by(|a, b| a.name.cmp(&b.name))
        })?;
        raise(&interface.name).map(|()| interface)
    }

    /// Gives it an address. Of two default routes, the one of the lower `metric` is used.
    pub fn apply(&self, lease: &Lease, metric: i16) -> Result<()> {
        let netmask = u32::MAX.checked_shl(32 - u32::from(lease.prefix)).unwrap_or(0);
        set(&self.name, libc::SIOCSIFADDR, Value { ifru_addr: address(lease.address.octets()) })?;
        set(&self.name, libc::SIOCSIFNETMASK, Value { ifru_addr: address(netmask.to_be_bytes()) })?;
        if !lease.dns.is_empty() {
            let lines: String = lease.dns.iter().map(|it| format!("nameserver {it}\n")).collect();
            fs::write("/etc/resolv.conf", lines)?;
        }
        let Some(gateway) = lease.gateway else { return Ok(()) };

        // Some container networks have the gateway outside the subnet.
        if (gateway.to_bits() ^ lease.address.to_bits()) & netmask != 0 {
            self.route(gateway, None, metric)?;
        }
        self.route(Ipv4Addr::UNSPECIFIED, Some(gateway), metric)
    }

    /// Adds the default route through `gateway`, or without one a direct route to `host`.
    fn route(&self, host: Ipv4Addr, gateway: Option<Ipv4Addr>, metric: i16) -> Result<()> {
        let name = CString::new(self.name.as_str())?;
        // SAFETY: an rtentry is integers and one pointer, which may be null.
        let mut route: libc::rtentry = unsafe { zeroed() };
        route.rt_dst = address(host.octets());
        route.rt_genmask = address([0; 4]);
        route.rt_gateway = address(gateway.map_or([0; 4], |it| it.octets()));
        route.rt_flags = libc::RTF_UP | gateway.map_or(libc::RTF_HOST, |_| libc::RTF_GATEWAY);
        (route.rt_metric, route.rt_dev) = (metric, name.as_ptr().cast_mut());
        // SAFETY: SIOCADDRT reads an rtentry and the name, which outlives the call.
        match unsafe { ioctl(libc::SIOCADDRT, &route) } {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other.with_context(|| format!("cannot route to {}", gateway.unwrap_or(host))),
        }
    }
}

fn raise(name: &str) -> Result<()> {
    set(name, libc::SIOCSIFFLAGS, Value { ifru_flags: (libc::IFF_UP | libc::IFF_MULTICAST) as _ })
}

fn set(name: &str, request: libc::Ioctl, value: Value) -> Result<()> {
    let mut interface = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    for (to, from) in interface.ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: each of this file's requests reads an ifreq, and the member that it uses is set.
    unsafe { ioctl(request, &interface) }.with_context(|| format!("cannot configure {name}"))
}

fn address(octets: [u8; 4]) -> libc::sockaddr {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: 0,
        sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes(octets) },
        sin_zero: [0; 8],
    };
    // SAFETY: both are 16 bytes of plain integers, and sockaddr exists to hold the other.
    unsafe { transmute(address) }
}

/// # Safety
///
/// `request` must only read its argument, as a `T`.
unsafe fn ioctl<T>(request: libc::Ioctl, argument: &T) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the caller has matched the request with the type.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, std::ptr::from_ref(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
