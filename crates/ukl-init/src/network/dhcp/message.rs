//! What the client says and what it takes from a server's answer. smoltcp does the encoding.

use std::net::Ipv4Addr;
use std::time::Duration;

use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress};
use ukl_protocol::Lease;

use crate::network::netmask::prefix_of;

// The options to ask for, by their codes in RFC 2132.
const NETMASK: u8 = 1;
const ROUTERS: u8 = 3;
const NAME_SERVERS: u8 = 6;

/// Some relays drop a message that is shorter than BOOTP's.
const MIN_MESSAGE_SIZE: usize = 300;

const DEFAULT_LEASE_SECONDS: u32 = 3600;
const MIN_LEASE_SECONDS: u32 = 10;

/// A message from the client.
#[derive(Clone, Copy)]
pub enum Question {
    /// Asks every server for an offer.
    Discover,
    /// Takes the address that one server offered.
    Accept { address: Ipv4Addr, server: Option<Ipv4Addr> },
    /// Asks to keep the address that the client has.
    Renew { address: Ipv4Addr },
}

/// A message from a server.
pub struct Answer {
    pub kind: DhcpMessageType,
    pub transaction_id: u32,
    pub server: Option<Ipv4Addr>,
    pub lease: Lease,
    pub lifetime: Duration,
}

impl Question {
    /// The kind of message with which a server agrees.
    pub fn wanted_answer(self) -> DhcpMessageType {
        match self {
            Self::Discover => DhcpMessageType::Offer,
            Self::Accept { .. } | Self::Renew { .. } => DhcpMessageType::Ack,
        }
    }

    pub fn encode(self, mac: EthernetAddress, transaction_id: u32) -> Option<Vec<u8>> {
        let mut fields = request(mac, transaction_id);
        match self {
            Self::Discover => fields.message_type = DhcpMessageType::Discover,
            Self::Accept { address, server } => {
                fields.requested_ip = Some(address);
                fields.server_identifier = server;
            }
            Self::Renew { address } => fields.client_ip = address,
        }
        let mut message = vec![0; fields.buffer_len().max(MIN_MESSAGE_SIZE)];
        fields.emit(&mut DhcpPacket::new_unchecked(&mut message)).ok()?;
        Some(message)
    }
}

/// What every question starts from: a request for our options, whose answer must be broadcast.
fn request(mac: EthernetAddress, transaction_id: u32) -> DhcpRepr<'static> {
    DhcpRepr {
        message_type: DhcpMessageType::Request,
        transaction_id,
        client_hardware_address: mac,
        broadcast: true,
        parameter_request_list: Some(&[NETMASK, ROUTERS, NAME_SERVERS]),

        secs: 0,
        client_ip: Ipv4Addr::UNSPECIFIED,
        your_ip: Ipv4Addr::UNSPECIFIED,
        server_ip: Ipv4Addr::UNSPECIFIED,
        relay_agent_ip: Ipv4Addr::UNSPECIFIED,
        router: None,
        subnet_mask: None,
        requested_ip: None,
        client_identifier: None,
        server_identifier: None,
        dns_servers: None,
        max_size: None,
        lease_duration: None,
        renew_duration: None,
        rebind_duration: None,
        additional_options: &[],
    }
}

impl Answer {
    /// Gives nothing if `message` is not DHCP.
    pub fn decode(message: &[u8]) -> Option<Self> {
        let packet = DhcpPacket::new_checked(message).ok()?;
        let fields = DhcpRepr::parse(&packet).ok()?;
        let lease = Lease {
            address: fields.your_ip,
            prefix: prefix_of(fields.subnet_mask),
            gateway: addresses(&packet, ROUTERS).first().copied(),
            dns: addresses(&packet, NAME_SERVERS),
        };
        let seconds = fields.lease_duration.unwrap_or(DEFAULT_LEASE_SECONDS).max(MIN_LEASE_SECONDS);
        Some(Self {
            kind: fields.message_type,
            transaction_id: fields.transaction_id,
            server: fields.server_identifier,
            lease,
            lifetime: Duration::from_secs(seconds.into()),
        })
    }
}

/// All that an option lists. `DhcpRepr` has no router at all if there are several, and at most
/// three name servers.
fn addresses(packet: &DhcpPacket<&[u8]>, code: u8) -> Vec<Ipv4Addr> {
    let Some(option) = packet.options().find(|option| option.kind == code) else {
        return Vec::new();
    };
    let (addresses, _cut_short) = option.data.as_chunks::<4>();
    addresses.iter().copied().map(Ipv4Addr::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 9]);
    const OURS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 50);
    const HEADER_SIZE: usize = 240;
    const COOKIE: [u8; 4] = [99, 130, 83, 99];

    /// An acknowledgement, with these options after its kind.
    fn acknowledgement(options: &[&[u8]]) -> Vec<u8> {
        let mut message = vec![0; HEADER_SIZE];
        message[..3].copy_from_slice(&[2, 1, 6]);
        message[236..].copy_from_slice(&COOKIE);
        message.extend([53, 1, 5]);
        message.extend(options.concat());
        message
    }

    /// A client's whole message, with `address` as its own and these options.
    fn from_client(address: Ipv4Addr, options: &[&[u8]]) -> Vec<u8> {
        let mut message = vec![0; HEADER_SIZE];
        message[..12].copy_from_slice(&[1, 1, 6, 0, 0, 0, 0, 7, 0, 0, 0x80, 0]);
        message[12..16].copy_from_slice(&address.octets());
        message[28..34].copy_from_slice(&MAC.0);
        message[236..].copy_from_slice(&COOKIE);
        message.extend(options.concat());
        message.extend([55, 3, NETMASK, ROUTERS, NAME_SERVERS, 255]);
        message.resize(300, 0);
        message
    }

    #[test]
    fn each_question_asks_for_a_broadcast_and_is_as_long_as_bootp_s() {
        let encode = |question: Question| question.encode(MAC, 7).unwrap();
        assert_eq!(encode(Question::Discover), from_client(Ipv4Addr::UNSPECIFIED, &[&[53, 1, 1]]));
        assert_eq!(encode(Question::Renew { address: OURS }), from_client(OURS, &[&[53, 1, 3]]));

        let accept = Question::Accept { address: OURS, server: Some(Ipv4Addr::new(192, 0, 2, 1)) };
        let options = [&[53, 1, 3][..], &[54, 4, 192, 0, 2, 1], &[50, 4, 192, 0, 2, 50]];
        assert_eq!(encode(accept), from_client(Ipv4Addr::UNSPECIFIED, &options));
    }

    #[test]
    fn options_are_read_past_padding_and_not_past_their_end() {
        let message = acknowledgement(&[
            &[0, 0],
            &[NETMASK, 4, 255, 255, 240, 0],
            &[NAME_SERVERS, 8, 1, 2, 3, 4, 5, 6, 7, 8],
            &[ROUTERS, 4, 9],
        ]);
        let lease = Answer::decode(&message).unwrap().lease;
        assert_eq!((lease.prefix, lease.gateway), (20, None));
        assert_eq!(lease.dns, [Ipv4Addr::new(1, 2, 3, 4), Ipv4Addr::new(5, 6, 7, 8)]);
    }

    #[test]
    fn the_first_of_several_routers_is_the_gateway() {
        let message = acknowledgement(&[&[ROUTERS, 8, 192, 0, 2, 1, 192, 0, 2, 2]]);
        let lease = Answer::decode(&message).unwrap().lease;
        assert_eq!(lease.gateway, Some(Ipv4Addr::new(192, 0, 2, 1)));
    }

    #[test]
    fn what_is_not_dhcp_is_no_answer() {
        assert!(Answer::decode(&[0; 300]).is_none());
        assert!(Answer::decode(&acknowledgement(&[])[..HEADER_SIZE - 1]).is_none());
    }
}
