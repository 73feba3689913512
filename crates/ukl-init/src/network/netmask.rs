//! The two ways to write the size of a network: a netmask, and the length of a prefix.

use std::net::Ipv4Addr;

/// What is taken when a DHCP server or the kernel's command line gives no netmask.
const USUAL_PREFIX: u8 = 24;

pub fn prefix_of(netmask: Option<Ipv4Addr>) -> u8 {
    match netmask {
        Some(netmask) => netmask.to_bits().leading_ones() as u8,
        None => USUAL_PREFIX,
    }
}

pub fn netmask_of(prefix: u8) -> Ipv4Addr {
    let host_bits = Ipv4Addr::BITS - u32::from(prefix);
    Ipv4Addr::from_bits(u32::MAX.checked_shl(host_bits).unwrap_or(0))
}
