//! The machines on the cable, and their addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smoltcp::wire::{EthernetAddress, IPV4_HEADER_LEN, IPV6_HEADER_LEN, IPV6_MIN_MTU};

pub const GUEST_MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);
pub const GUEST_IPV4: Ipv4Addr = Ipv4Addr::new(172, 16, 0, 1);
const GUEST_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1);
/// The guest's addresses.c has the same.
const GUEST_LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// Ethernet's.
pub const USUAL_MTU: u32 = 1500;

/// TCP's header, with timestamps.
const TCP_HEADER_LENGTH: u32 = 32;

/// What the peer speaks, and what kind of socket the application has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Ipv4,
    Ipv6,
    /// An IPv4 peer, and an IPv6 socket.
    Mapped,
}

impl Family {
    /// The guest's address, as the application's sockets know it.
    pub fn socket_address(self) -> IpAddr {
        match self {
            Self::Ipv4 => GUEST_IPV4.into(),
            Self::Ipv6 => GUEST_IPV6.into(),
            Self::Mapped => GUEST_IPV4.to_ipv6_mapped().into(),
        }
    }

    /// The one of two values that is for the IP on the cable.
    pub fn choose<T>(self, for_ipv4: T, for_ipv6: T) -> T {
        if self == Self::Ipv6 { for_ipv6 } else { for_ipv4 }
    }

    /// The `number`th host after the guest.
    pub fn host(self, number: u16) -> Host {
        let ipv4 = Ipv4Addr::from_bits(GUEST_IPV4.to_bits() + u32::from(number));
        let ipv6 = Ipv6Addr::from_bits(GUEST_IPV6.to_bits() + u128::from(number));
        let [.., high, low] = ipv4.octets();
        Host {
            mac: EthernetAddress([2, 0, 0, 0, high, low]),
            address: self.choose(ipv4.into(), ipv6.into()),
        }
    }

    /// The size of packet that every host must accept.
    pub fn least_mtu(self) -> u32 {
        self.choose(576, IPV6_MIN_MTU as u32)
    }

    /// The data in a packet of `mtu` bytes with timestamps.
    pub fn segment_in(self, mtu: u32) -> u32 {
        mtu - self.choose(IPV4_HEADER_LEN, IPV6_HEADER_LEN) as u32 - TCP_HEADER_LENGTH
    }

    pub fn full_segment(self) -> u32 {
        self.segment_in(USUAL_MTU)
    }
}

/// A machine on the cable.
#[derive(Clone, Copy)]
pub struct Host {
    pub mac: EthernetAddress,
    pub address: IpAddr,
}

impl Host {
    /// The last 32 bits of its address, which is all that the puppet's commands need.
    pub fn number(self) -> u32 {
        match self.address {
            IpAddr::V4(address) => address.to_bits(),
            IpAddr::V6(address) => address.to_bits() as u32,
        }
    }

    /// The same machine, at its link-local IPv6 address.
    pub fn link_local(self) -> Self {
        let prefix = GUEST_LINK_LOCAL.to_bits() & !u128::from(u32::MAX);
        Self { address: Ipv6Addr::from_bits(prefix | u128::from(self.number())).into(), ..self }
    }
}

/// The address of the guest's that talks to `host`.
pub fn guest_address(host: IpAddr) -> IpAddr {
    match host {
        IpAddr::V4(_) => GUEST_IPV4.into(),
        IpAddr::V6(host) => guest_ipv6(host).into(),
    }
}

pub fn guest_ipv6(host: Ipv6Addr) -> Ipv6Addr {
    if host.is_unicast_link_local() { GUEST_LINK_LOCAL } else { GUEST_IPV6 }
}
