//! The kernel's ioctls for interfaces and routes, behind safe functions.
//!
//! These few are all that init needs, and a netlink library would add two fifths to its size.

use std::ffi::CString;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use anyhow::{Context, Result};
use libc::__c_anonymous_ifr_ifru as Setting;
use rustix::net::{AddressFamily, SocketType, socket};

use super::netmask::netmask_of;
use super::settings::Route;

/// Brings the interface up.
pub fn raise(name: &str) -> Result<()> {
    let flags = (libc::IFF_UP | libc::IFF_MULTICAST) as libc::c_short;
    set(name, libc::SIOCSIFFLAGS, Setting { ifru_flags: flags })
}

/// Replaces the interface's address.
pub fn set_address(name: &str, address: Ipv4Addr, netmask: Ipv4Addr) -> Result<()> {
    set(name, libc::SIOCSIFADDR, Setting { ifru_addr: sockaddr(address) })?;
    set(name, libc::SIOCSIFNETMASK, Setting { ifru_netmask: sockaddr(netmask) })
}

/// Takes the interface's address away, and its routes with it.
pub fn remove_address(name: &str) -> Result<()> {
    set(name, libc::SIOCSIFADDR, Setting { ifru_addr: sockaddr(Ipv4Addr::UNSPECIFIED) })
}

pub fn set_mtu(name: &str, mtu: u16) -> Result<()> {
    set(name, libc::SIOCSIFMTU, Setting { ifru_mtu: mtu.into() })
}

/// Adds a route through the interface, unless it is there already.
pub fn add_route(name: &str, route: Route, metric: i16) -> Result<()> {
    match edit_routes(libc::SIOCADDRT, name, route, metric) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other.with_context(|| format!("cannot add the route to {route}")),
    }
}

/// Removes a route through the interface, unless it is gone already.
pub fn remove_route(name: &str, route: Route, metric: i16) -> Result<()> {
    match edit_routes(libc::SIOCDELRT, name, route, metric) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        other => other.with_context(|| format!("cannot remove the route to {route}")),
    }
}

fn edit_routes(request: libc::Ioctl, name: &str, route: Route, metric: i16) -> io::Result<()> {
    let name = CString::new(name)?;
    // SAFETY: an rtentry is integers and one pointer, which may be null.
    let mut entry: libc::rtentry = unsafe { mem::zeroed() };
    entry.rt_dev = name.as_ptr().cast_mut();
    entry.rt_metric = metric;
    entry.rt_dst = sockaddr(route.network);
    entry.rt_genmask = sockaddr(netmask_of(route.prefix));
    entry.rt_flags = libc::RTF_UP;
    if let Some(gateway) = route.gateway {
        entry.rt_flags |= libc::RTF_GATEWAY;
        entry.rt_gateway = sockaddr(gateway);
    }
    // SAFETY: both requests for routes read an rtentry and the name, which outlives the call.
    unsafe { ioctl(request, &entry) }
}

fn set(name: &str, request: libc::Ioctl, setting: Setting) -> Result<()> {
    let mut interface = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: setting };
    for (slot, byte) in interface.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: each request for an interface reads an ifreq, and the member that it uses is set.
    unsafe { ioctl(request, &interface) }.with_context(|| format!("cannot configure {name}"))
}

fn sockaddr(address: Ipv4Addr) -> libc::sockaddr {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as libc::sa_family_t,
        sin_port: 0,
        sin_addr: libc::in_addr { s_addr: address.to_bits().to_be() },
        sin_zero: [0; 8],
    };
    // SAFETY: both are 16 bytes of plain integers, and sockaddr exists to hold the other.
    unsafe { mem::transmute(address) }
}

/// # Safety
///
/// `request` must only read its argument, as a `T`.
unsafe fn ioctl<T>(request: libc::Ioctl, argument: &T) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the caller has matched the request with the type.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, ptr::from_ref(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
