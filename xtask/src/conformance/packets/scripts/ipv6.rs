//! What only IPv6 has.

use anyhow::Result;
use libc::{IPPROTO_IPV6, c_int};
use smoltcp::wire::IpProtocol;

use crate::conformance::packets::connection::{Offer, Segment};
use crate::conformance::packets::frames::IpFields;
use crate::conformance::packets::scene::Scene;

fn send_with_extension(scene: &mut Scene, extension: IpProtocol) -> Result<()> {
    let ip = IpFields { extension: Some(extension), ..IpFields::default() };
    scene.send(|peer| Segment { ip, ..peer.request(100) })?;
    scene.read_exactly(100)
}

/// Traces what the socket has kept of the last request's headers.
fn ask_for_packet_options(scene: &mut Scene) -> Result<()> {
    let fd = scene.fd()?;
    scene.call(&format!("packet_options {fd}")).map(drop)
}

/// How the trace shows a control message whose data is `bytes`.
fn control_message(kind: c_int, bytes: &[u8]) -> String {
    let data: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("cmsg={IPPROTO_IPV6}/{kind}/{data}")
}

pub fn requests_with_extension_headers(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for extension in [IpProtocol::HopByHop, IpProtocol::Ipv6Opts, IpProtocol::Ipv6Frag] {
        send_with_extension(scene, extension)?;
        scene.exchange()?;
    }
    scene.expect_count("Ip6ReasmOKs")
}

pub fn replies_with_extension_headers(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let fd = scene.fd()?;
    for (option, header_length) in [(libc::IPV6_DSTOPTS, 48), (libc::IPV6_HOPOPTS, 56)] {
        scene.call(&format!("add_extension {fd} {option}"))?;
        // Linux does not make its segments shorter for the header, so a full one would not fit.
        for length in [10, 1400] {
            scene.write(length)?;
            scene.expect(&format!("guest header={header_length}"))?;
            scene.settle()?;
        }
    }
    Ok(())
}

/// TCP keeps the last request for a socket that asks about its headers.
pub fn the_application_asks_for_packet_info(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for option in [libc::IPV6_RECVPKTINFO, libc::IPV6_RECVHOPLIMIT, libc::IPV6_RECVTCLASS] {
        scene.set_option(IPPROTO_IPV6, option, 1)?;
        scene.exchange()?;
        ask_for_packet_options(scene)?;
    }
    scene.connection().ip = IpFields { hop_limit: 9, traffic_class: 0x28, ..IpFields::default() };
    scene.exchange()?;
    ask_for_packet_options(scene)?;
    scene.expect(&control_message(libc::IPV6_HOPLIMIT, &9_u32.to_le_bytes()))?;
    scene.expect(&control_message(libc::IPV6_TCLASS, &0x28_u32.to_le_bytes()))
}

pub fn the_application_asks_for_extension_headers(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(IPPROTO_IPV6, libc::IPV6_RECVDSTOPTS, 1)?;
    send_with_extension(scene, IpProtocol::Ipv6Opts)?;
    ask_for_packet_options(scene)?;
    scene.expect(&control_message(libc::IPV6_DSTOPTS, &[6, 0, 0, 0, 0, 0, 0, 0]))?;
    // A plain request makes the socket forget it.
    scene.exchange()?;
    ask_for_packet_options(scene)
}

pub fn requests_with_a_flow_label(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connection().ip.flow_label = 0x12345;
    scene.exchange()?;
    scene.set_option(IPPROTO_IPV6, libc::IPV6_FLOWINFO, 1)?;
    scene.connection().ip.flow_label = 0x54321;
    scene.exchange()?;
    ask_for_packet_options(scene)?;
    scene.expect(&control_message(libc::IPV6_FLOWINFO, &0x54321_u32.to_be_bytes()))
}

/// Linux tries another path after a timeout.
pub fn a_timeout_changes_the_flow_label(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { sack: false, ..Offer::USUAL })?;
    scene.lose(1);
    scene.reply(100)?;
    scene.expect("guest label=1")?;
    scene.recover()?;
    scene.reply(100)?;
    scene.expect("guest label=2")?;
    scene.acknowledge()?;
    scene.set_option(IPPROTO_IPV6, libc::IPV6_AUTOFLOWLABEL, 0)?;
    scene.reply(100)?;
    scene.expect("guest label=none")
}

pub fn a_link_local_peer(scene: &mut Scene) -> Result<()> {
    scene.peer = scene.peer.link_local();
    scene.open(Offer::USUAL)?;
    scene.exchange()?;
    scene.lose(1);
    scene.reply(100)?;
    scene.recover()?;
    scene.expect_count("Tcp:RetransSegs")
}
