//! The fields of the IP header, in both directions.

use anyhow::Result;
use libc::{IPPROTO_IP, IPPROTO_IPV6};

use crate::conformance::packets::connection::{Connection, Offer};
use crate::conformance::packets::frames::IpFields;
use crate::conformance::packets::scene::Scene;

/// The two bits of ECN that say that a router is congested.
const CONGESTED: u8 = 3;

pub fn ip_header_options(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let (level, hop_limit) =
        scene.family.choose((IPPROTO_IP, libc::IP_TTL), (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS));
    scene.set_option(level, hop_limit, 7)?;
    let discovery = scene.family.choose(libc::IP_MTU_DISCOVER, libc::IPV6_MTU_DISCOVER);
    scene.set_option(level, discovery, libc::IP_PMTUDISC_DONT)?;
    scene.reply(10)?;
    scene.expect(scene.family.choose("guest ttl=7 df=0", "guest ttl=7"))?;
    scene.acknowledge()?;
    scene.set_traffic_class(0x28)?;
    // That may have made the socket forget its route.
    scene.write(10)?;
    scene.acknowledge()?;
    scene.reply(10)?;
    scene.expect("guest dscp=10")
}

pub fn requests_with_a_traffic_class(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for traffic_class in [0x28, 1, 2, CONGESTED] {
        scene.connection().ip = IpFields { traffic_class, ..IpFields::default() };
        scene.exchange()?;
    }
    scene.expect_count(scene.family.choose("IpExt:InCEPkts", "Ip6InCEPkts"))
}

pub fn a_request_from_too_far(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let (level, least_hop_limit) =
        scene.family.choose((IPPROTO_IP, libc::IP_MINTTL), (IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT));
    scene.set_option(level, least_hop_limit, 200)?;
    scene.send(|peer| peer.data(10))?;
    scene.read_exactly(0)?;
    scene.expect_count("TcpExt:TCPMinTTLDrop")?;
    scene.connection().ip.hop_limit = 200;
    scene.send(Connection::resend)?;
    scene.read_exactly(10)?;
    scene.exchange()
}
