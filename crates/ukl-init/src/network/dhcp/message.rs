//! What the client says and what it takes from a server's answer. smoltcp does the encoding.

use std::net::Ipv4Addr;
use std::time::Duration;

use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress};

use super::channel::MAX_ANSWER_SIZE;
use super::options;
use crate::network::netmask::prefix_of;
use crate::network::settings::Settings;

/// Some relays drop a message that is shorter than BOOTP's.
const MIN_MESSAGE_SIZE: usize = 300;

const DEFAULT_LEASE_SECONDS: u32 = 3600;
const MIN_RENEWAL_SECONDS: u32 = 5;

/// What ties an answer to its question.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transaction {
    pub mac: EthernetAddress,
    pub id: u32,
}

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
    pub transaction: Transaction,
    pub server: Option<Ipv4Addr>,
    pub settings: Settings,
    pub renew_after: Duration,
    pub lifetime: Duration,
}

impl Question {
    pub fn is_answered_by(self, kind: DhcpMessageType) -> bool {
        match self {
            Self::Discover => kind == DhcpMessageType::Offer,
            Self::Accept { .. } | Self::Renew { .. } => {
                matches!(kind, DhcpMessageType::Ack | DhcpMessageType::Nak)
            }
        }
    }

    pub fn encode(self, transaction: Transaction) -> Option<Vec<u8>> {
        let mut fields = request(transaction);
        match self {
            Self::Discover => fields.message_type = DhcpMessageType::Discover,
            Self::Accept { address, server } => {
                fields.requested_ip = Some(address);
                fields.server_identifier = server;
            }
            Self::Renew { address } => {
                fields.client_ip = address;
                fields.broadcast = false;
            }
        }
        let mut message = vec![0; fields.buffer_len().max(MIN_MESSAGE_SIZE)];
        fields.emit(&mut DhcpPacket::new_unchecked(&mut message)).ok()?;
        Some(message)
    }
}

/// What every question starts from: a request for our options, whose answer must be broadcast.
fn request(transaction: Transaction) -> DhcpRepr<'static> {
    DhcpRepr {
        message_type: DhcpMessageType::Request,
        transaction_id: transaction.id,
        client_hardware_address: transaction.mac,
        broadcast: true,
        parameter_request_list: Some(&options::WANTED),
        max_size: Some(MAX_ANSWER_SIZE),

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
        let settings = Settings {
            address: fields.your_ip,
            prefix: prefix_of(fields.subnet_mask),
            routes: options::routes(&packet),
            dns: options::name_servers(&packet),
            mtu: options::mtu(&packet),
        };
        let lifetime = fields.lease_duration.unwrap_or(DEFAULT_LEASE_SECONDS);
        let renewal = fields.renew_duration.filter(|&seconds| seconds < lifetime);
        let seconds = renewal.unwrap_or(lifetime / 2).max(MIN_RENEWAL_SECONDS);
        Some(Self {
            kind: fields.message_type,
            transaction: Transaction {
                mac: fields.client_hardware_address,
                id: fields.transaction_id,
            },
            server: fields.server_identifier,
            settings,
            renew_after: Duration::from_secs(seconds.into()),
            lifetime: Duration::from_secs(lifetime.into()),
        })
    }

    pub fn unless_refusal(self) -> Option<Self> {
        (self.kind != DhcpMessageType::Nak).then_some(self)
    }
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
        message[..12].copy_from_slice(&[1, 1, 6, 0, 0, 0, 0, 7, 0, 0, 0, 0]);
        // Only a client without an address asks for a broadcast.
        message[10] = if address.is_unspecified() { 0x80 } else { 0 };
        message[12..16].copy_from_slice(&address.octets());
        message[28..34].copy_from_slice(&MAC.0);
        message[236..].copy_from_slice(&COOKIE);
        message.extend(options.concat());
        message.extend([57, 2, 0x05, 0xdc]);
        message.extend([55, 5, 1, 121, 3, 6, 26, 255]);
        message.resize(300, 0);
        message
    }

    #[test]
    fn each_question_asks_for_our_options_and_is_as_long_as_bootp_s() {
        let encode = |question: Question| question.encode(Transaction { mac: MAC, id: 7 }).unwrap();
        assert_eq!(encode(Question::Discover), from_client(Ipv4Addr::UNSPECIFIED, &[&[53, 1, 1]]));
        assert_eq!(encode(Question::Renew { address: OURS }), from_client(OURS, &[&[53, 1, 3]]));

        let accept = Question::Accept { address: OURS, server: Some(Ipv4Addr::new(192, 0, 2, 1)) };
        let options = [&[53, 1, 3][..], &[54, 4, 192, 0, 2, 1], &[50, 4, 192, 0, 2, 50]];
        assert_eq!(encode(accept), from_client(Ipv4Addr::UNSPECIFIED, &options));
    }

    #[test]
    fn a_lease_is_renewed_when_the_server_says_or_else_halfway() {
        let seconds = |options: &[&[u8]]| {
            Answer::decode(&acknowledgement(options)).unwrap().renew_after.as_secs()
        };
        let lifetime = [51, 4, 0, 0, 0, 200];
        assert_eq!(seconds(&[&lifetime]), 100);
        assert_eq!(seconds(&[&lifetime, &[58, 4, 0, 0, 0, 30]]), 30);
        assert_eq!(seconds(&[&lifetime, &[58, 4, 0, 0, 0, 250]]), 100);
        assert_eq!(seconds(&[&lifetime, &[58, 4, 0, 0, 0, 0]]), 5);
    }

    #[test]
    fn the_netmask_gives_the_prefix() {
        let message = acknowledgement(&[&[options::NETMASK, 4, 255, 255, 240, 0]]);
        assert_eq!(Answer::decode(&message).unwrap().settings.prefix, 20);
    }

    #[test]
    fn what_is_not_dhcp_is_no_answer() {
        assert!(Answer::decode(&[0; 300]).is_none());
        assert!(Answer::decode(&acknowledgement(&[])[..HEADER_SIZE - 1]).is_none());
    }
}
