//! The two ways to a DHCP server: before the interface has an address, and after.
//!
//! A channel is open only for an exchange, because a packet socket turns the fast paths off.

use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use rustix::net::netdevice::name_to_index;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, EthernetAddress, IpProtocol, Ipv4Packet, Ipv4Repr,
    UdpPacket, UdpRepr,
};
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};

/// The longest answer that the client takes, with its headers: an Ethernet frame's payload.
pub const MAX_ANSWER_SIZE: u16 = 1500;

const TIME_TO_LIVE: u8 = 64;

pub struct Channel {
    socket: Socket,
    destination: SockAddr,
    /// Whether the IP and UDP headers are ours to write and read.
    is_raw: bool,
}

impl Channel {
    /// Broadcasts from 0.0.0.0. A UDP socket would borrow another interface's address, and would
    /// miss an answer that is sent to the offered address.
    pub fn without_address(device: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
        let destination = link_broadcast(name_to_index(&socket, device)?);
        socket.bind(&destination)?;
        Ok(Self { socket, destination, is_raw: true })
    }

    /// Sends from the interface's address to `server`, which may be the broadcast address.
    pub fn to_server(device: &str, server: Ipv4Addr) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_broadcast(true)?;
        socket.bind_device(Some(device.as_bytes()))?;
        socket.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, DHCP_CLIENT_PORT).into())?;
        let destination = SocketAddrV4::new(server, DHCP_SERVER_PORT).into();
        Ok(Self { socket, destination, is_raw: false })
    }

    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        let bytes = if self.is_raw { &with_headers(message) } else { message };
        self.socket.send_to(bytes, &self.destination)?;
        Ok(())
    }

    /// Waits for one packet, and gives its payload if it is for a DHCP client.
    pub fn receive(&self, patience: Duration) -> Option<Vec<u8>> {
        // The kernel takes a timeout of zero for none at all.
        self.socket.set_read_timeout(Some(patience.max(Duration::from_millis(1)))).ok()?;
        let mut buffer = [0; MAX_ANSWER_SIZE as usize];
        let count = (&self.socket).read(&mut buffer).ok()?;
        let bytes = &buffer[..count];
        let message = if self.is_raw { without_headers(bytes)? } else { bytes };
        Some(message.to_vec())
    }
}

/// IPv4 to every host on the link of the interface `index`.
fn link_broadcast(index: u32) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: a sockaddr_ll is one of the platform's socket addresses.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    address.sll_family = libc::AF_PACKET as libc::sa_family_t;
    address.sll_protocol = (libc::ETH_P_IP as u16).to_be();
    address.sll_ifindex = index as libc::c_int;
    let everyone = EthernetAddress::BROADCAST.0;
    address.sll_halen = everyone.len() as u8;
    address.sll_addr[..everyone.len()].copy_from_slice(&everyone);
    // SAFETY: the storage holds a sockaddr_ll, and the family and the length are that type's.
    unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) }
}

/// `message` in an IP packet from 0.0.0.0 to every server.
fn with_headers(message: &[u8]) -> Vec<u8> {
    let udp = UdpRepr { src_port: DHCP_CLIENT_PORT, dst_port: DHCP_SERVER_PORT };
    let ip = Ipv4Repr {
        src_addr: Ipv4Addr::UNSPECIFIED,
        dst_addr: Ipv4Addr::BROADCAST,
        next_header: IpProtocol::Udp,
        payload_len: udp.header_len() + message.len(),
        hop_limit: TIME_TO_LIVE,
    };
    let checksums = ChecksumCapabilities::default();
    let mut packet = Ipv4Packet::new_unchecked(vec![0; ip.buffer_len() + ip.payload_len]);
    ip.emit(&mut packet, &checksums);
    udp.emit(
        &mut UdpPacket::new_unchecked(packet.payload_mut()),
        &ip.src_addr.into(),
        &ip.dst_addr.into(),
        message.len(),
        |payload| payload.copy_from_slice(message),
        &checksums,
    );
    packet.into_inner()
}

/// UDP's checksum is not checked, because a virtual card may deliver it unfinished.
fn without_headers(bytes: &[u8]) -> Option<&[u8]> {
    let packet = Ipv4Packet::new_checked(bytes).ok()?;
    let ip = Ipv4Repr::parse(&packet, &ChecksumCapabilities::default()).ok()?;
    let datagram = UdpPacket::new_checked(packet.payload()).ok()?;
    let is_ours = ip.next_header == IpProtocol::Udp && datagram.dst_port() == DHCP_CLIENT_PORT;
    is_ours.then(|| datagram.payload())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_leaves_from_no_address_and_only_the_client_s_port_is_heard() {
        let mut packet = with_headers(b"hello");
        assert_eq!(packet[12..24], [0, 0, 0, 0, 255, 255, 255, 255, 0, 68, 0, 67]);
        assert_eq!(without_headers(&packet), None);

        packet[23] = 68;
        assert_eq!(without_headers(&packet), Some(b"hello".as_slice()));
        assert_eq!(without_headers(&packet[..packet.len() - 1]), None);
    }
}
