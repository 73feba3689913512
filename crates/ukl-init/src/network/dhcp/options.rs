//! The options of a server's answer that smoltcp reads in part, or not at all.

use std::net::Ipv4Addr;

use smoltcp::wire::DhcpPacket;

use crate::network::settings::Route;

// Their codes, from RFC 2132 and RFC 3442.
pub const NETMASK: u8 = 1;
pub const ROUTERS: u8 = 3;
pub const NAME_SERVERS: u8 = 6;
pub const MTU: u8 = 26;
pub const CLASSLESS_ROUTES: u8 = 121;

/// What the client asks for. RFC 3442 wants the classless routes before the routers.
pub const WANTED: [u8; 5] = [NETMASK, CLASSLESS_ROUTES, ROUTERS, NAME_SERVERS, MTU];

/// The least that IPv4 allows.
const MIN_MTU: u16 = 68;

type Packet<'a> = DhcpPacket<&'a [u8]>;

pub fn name_servers(packet: &Packet) -> Vec<Ipv4Addr> {
    addresses(packet, NAME_SERVERS)
}

pub fn mtu(packet: &Packet) -> Option<u16> {
    let mtu = u16::from_be_bytes(value(packet, MTU).try_into().ok()?);
    (mtu >= MIN_MTU).then_some(mtu)
}

/// The classless routes. Only without those does the first router count, as RFC 3442 demands.
pub fn routes(packet: &Packet) -> Vec<Route> {
    match classless_routes(&value(packet, CLASSLESS_ROUTES)) {
        Some(routes) if !routes.is_empty() => routes,
        _ => addresses(packet, ROUTERS).into_iter().take(1).map(Route::default_via).collect(),
    }
}

/// Each route is the length of a prefix, the bytes that the prefix reaches into, and a gateway.
/// Gives nothing if any is malformed.
fn classless_routes(mut bytes: &[u8]) -> Option<Vec<Route>> {
    let mut routes = Vec::new();
    while let Some((&prefix, rest)) = bytes.split_first() {
        let (significant, rest) = rest.split_at_checked(prefix.div_ceil(8).into())?;
        let mut network = [0; 4];
        network.get_mut(..significant.len())?.copy_from_slice(significant);

        let (&gateway, rest) = rest.split_first_chunk::<4>()?;
        let gateway = Some(Ipv4Addr::from(gateway)).filter(|gateway| !gateway.is_unspecified());
        routes.push(Route::new(network.into(), prefix, gateway));
        bytes = rest;
    }
    Some(routes)
}

fn addresses(packet: &Packet, code: u8) -> Vec<Ipv4Addr> {
    let bytes = value(packet, code);
    let (addresses, _cut_short) = bytes.as_chunks::<4>();
    addresses.iter().copied().map(Ipv4Addr::from).collect()
}

/// An option's bytes. A long one comes in several parts (RFC 3396), and a missing one is empty.
fn value(packet: &Packet, code: u8) -> Vec<u8> {
    let parts = packet.options().filter(|option| option.kind == code);
    parts.flat_map(|part| part.data).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER_SIZE: usize = 240;
    const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    const TWO_ROUTERS: &[u8] = &[ROUTERS, 8, 192, 0, 2, 1, 192, 0, 2, 2];

    /// What `reader` finds in a message with these options.
    fn read<T>(reader: fn(&Packet) -> T, options: &[&[u8]]) -> T {
        let message = [vec![0; HEADER_SIZE], options.concat()].concat();
        reader(&DhcpPacket::new_unchecked(&message))
    }

    #[test]
    fn options_are_read_past_padding_and_not_past_their_end() {
        let options = [&[0, 0][..], &[NAME_SERVERS, 8, 1, 2, 3, 4, 5, 6, 7, 8], &[ROUTERS, 4, 9]];
        let servers = [Ipv4Addr::new(1, 2, 3, 4), Ipv4Addr::new(5, 6, 7, 8)];
        assert_eq!(read(name_servers, &options), servers);
        assert_eq!(read(routes, &options), []);
    }

    #[test]
    fn the_first_of_several_routers_is_the_gateway() {
        assert_eq!(read(routes, &[TWO_ROUTERS]), [Route::default_via(GATEWAY)]);
    }

    #[test]
    fn classless_routes_replace_the_routers_and_may_be_split_anywhere() {
        let first_part = [CLASSLESS_ROUTES, 10, 9, 10, 255, 192, 0, 2, 1, 32, 198, 51];
        let second_part = [CLASSLESS_ROUTES, 6, 100, 7, 0, 0, 0, 0];
        let expected = [
            Route { network: Ipv4Addr::new(10, 128, 0, 0), prefix: 9, gateway: Some(GATEWAY) },
            Route { network: Ipv4Addr::new(198, 51, 100, 7), prefix: 32, gateway: None },
        ];
        assert_eq!(read(routes, &[&first_part, TWO_ROUTERS, &second_part]), expected);
    }

    #[test]
    fn malformed_classless_routes_leave_the_routers() {
        let too_long = [CLASSLESS_ROUTES, 10, 33, 1, 2, 3, 4, 5, 192, 0, 2, 9];
        let cut_short = [CLASSLESS_ROUTES, 7, 0, 192, 0, 2, 9, 8, 10];
        for option in [&too_long[..], &cut_short] {
            assert_eq!(read(routes, &[option, TWO_ROUTERS]), [Route::default_via(GATEWAY)]);
        }
    }

    #[test]
    fn only_a_possible_mtu_counts() {
        assert_eq!(read(mtu, &[&[MTU, 2, 0x23, 0x29]]), Some(9001));
        assert_eq!(read(mtu, &[&[MTU, 2, 0, 67]]), None);
        assert_eq!(read(mtu, &[&[MTU, 1, 200]]), None);
        assert_eq!(read(mtu, &[]), None);
    }
}
