//! What can happen in a round.

use anyhow::Result;
use libc::{IPPROTO_TCP, SOL_SOCKET};

use super::calls::{file_reply, read, reply, vector_read, vector_reply};
use super::dice::Dice;
use crate::conformance::packets::connection::Segment;
use crate::conformance::packets::frames::{Damage, Offload};
use crate::conformance::packets::network::USUAL_MTU;
use crate::conformance::packets::rig::Link;
use crate::conformance::packets::scene::Scene;

pub type Event = fn(&mut Scene, &mut Dice) -> Result<()>;

/// Each event, and how likely it is.
pub const EVENTS: &[(usize, Event)] = &[
    (8, request),
    (8, reply),
    (3, vector_reply),
    (2, file_reply),
    (5, read),
    (3, vector_read),
    (4, acknowledge),
    (3, short_wait),
    (1, long_wait),
    (3, lost_reply),
    (2, disordered_requests),
    (1, damaged_request),
    (1, stray_segment),
    (1, urgent_data),
    (1, large_write),
    (2, change_window),
    (2, change_option),
    (1, change_path),
];

/// The same for those that need virtio-net.
pub const VIRTIO_EVENTS: &[(usize, Event)] = &[(1, change_mtu), (2, outage), (1, batch)];

/// The same for those that need a card with offloads.
pub const OFFLOAD_EVENTS: &[(usize, Event)] = &[(2, change_offload), (2, merged_request)];

pub fn request(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    if dice.u8(..4) > 0 {
        scene.connection().ack = scene.connection().received;
    }
    scene.send(|peer| peer.data(dice.length()))
}

fn acknowledge(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.wait(dice.u32(..20))?;
    let ack = scene.connection().ack_all();
    scene.deliver(&vec![ack; dice.pick(&[1, 1, 1, 4])])
}

fn short_wait(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.wait(dice.u32(1..60))
}

/// Long enough for a timeout, as if acknowledgements were lost.
fn long_wait(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.wait(dice.pick(&[220, 300, 500, 1100]))
}

fn lost_reply(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.connection().losses = [true, dice.bool(), dice.bool(), dice.bool()].into();
    let replies: [Event; 4] = [reply, reply, vector_reply, file_reply];
    dice.pick(&replies)(scene, dice)
}

/// A burst in which segments are lost, repeated and shuffled.
fn disordered_requests(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let mut burst = Vec::new();
    for _ in 0..dice.usize(2..6) {
        let flags = dice.pick(&["P.", "P.", "."]);
        let segment = Segment { flags, ..scene.connection().data(dice.length()) };
        burst.extend(vec![segment; dice.pick(&[0, 1, 1, 1, 2])]);
    }
    if dice.bool() {
        dice.shuffle(&mut burst);
    }
    scene.deliver(&burst)
}

fn damaged_request(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    use Damage::{IpChecksum, IpVersion, Misdirected, Padded, TcpChecksum, Truncated};
    let in_ip_header = scene.family.choose(IpChecksum, IpVersion);
    let damage = dice.pick(&[in_ip_header, TcpChecksum, Truncated, Padded, Misdirected]);
    // With its padding, the frame must still fit.
    let length = dice.length().min(scene.family.full_segment() - 4);
    scene.send(|peer| Segment { damage, ..peer.data(length) })
}

/// A segment that the connection must survive.
fn stray_segment(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let empty = Segment { flags: "P.", ..scene.connection().empty() };
    let stray = match dice.u8(..4) {
        0 => Segment { flags: "RP", offset: empty.offset + 5000, ..empty },
        1 => Segment { offset: 1 << 28, length: 10, ..empty },
        2 => Segment { ack: 1 << 28, ..empty },
        _ => Segment { offset: 0, length: 10, ..empty },
    };
    scene.deliver(&[stray])
}

fn urgent_data(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    if dice.bool() {
        return scene.write_with("send", dice.length(), libc::MSG_OOB);
    }
    scene.send(|peer| Segment { flags: "UP.", urgent: dice.u16(1..=20), ..peer.data(20) })
}

fn large_write(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.write(dice.u32(scene.family.full_segment()..12_000))
}

fn change_window(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.connection().window = dice.pick(&[0, 128, 1000, 4000, 60_000]);
    request(scene, dice)
}

fn change_option(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let is_on = dice.bool().into();
    match dice.u8(..9) {
        0 | 1 => scene.set_option(IPPROTO_TCP, libc::TCP_NODELAY, is_on),
        2 => scene.set_option(IPPROTO_TCP, libc::TCP_CORK, is_on),
        3 => scene.set_option(IPPROTO_TCP, libc::TCP_QUICKACK, is_on),
        4 => scene.set_option(SOL_SOCKET, libc::SO_TIMESTAMP, is_on),
        5 => scene.set_option(SOL_SOCKET, libc::SO_RCVLOWAT, dice.pick(&[1, 100])),
        6 => scene.set_option(SOL_SOCKET, libc::SO_SNDBUF, dice.pick(&[1, 50_000])),
        7 => scene.set_traffic_class(dice.pick(&[0, 0x28])),
        _ => {
            scene.set_option(IPPROTO_TCP, libc::TCP_KEEPIDLE, 1)?;
            scene.set_option(SOL_SOCKET, libc::SO_KEEPALIVE, is_on)
        }
    }
}

fn change_path(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    match dice.u8(..3) {
        0 => scene.change_peer_mac(),
        1 => scene.route_through_gateway(),
        _ => {
            scene.write(1400)?;
            scene.report_too_big(dice.u32(scene.family.least_mtu() - 16..1450))
        }
    }
}

fn change_mtu(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.set_mtu(dice.pick(&[scene.family.least_mtu(), 1300, USUAL_MTU, USUAL_MTU]))
}

/// The application writes while no frame can leave.
fn outage(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let link = dice.pick(&[Link::Stalled, Link::Stalled, Link::Down]);
    scene.set_link(link)?;
    let is_crowded = link == Link::Stalled && dice.u8(..4) == 0;
    if is_crowded {
        // The ring is then full, or nearly.
        scene.call(&format!("crowd {}", dice.u32(1003..1010)))?;
    }
    // A crowded ring empties in pieces, whose sizes depend on the host. After a timeout, TCP acts
    // on those sizes, so that Linux would differ even from itself.
    let longest_wait = if is_crowded { 8 } else { 300 };
    for _ in 0..dice.usize(1..4) {
        reply(scene, dice)?;
        scene.wait(dice.pick(&[0, 8, 8, longest_wait]))?;
    }
    scene.set_link(Link::Up)
}

fn batch(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let current = scene.current..scene.current + 1;
    scene.write_to_each(current, dice.length(), &["batch 1"], &["batch 0"])
}

fn change_offload(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    scene.connection().offload = dice.pick(&[Offload::None, Offload::Checked, Offload::Partial]);
    request(scene, dice)
}

fn merged_request(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let size = dice.pick(&[scene.family.full_segment(), 500]);
    let length = dice.u32(size + 1..10_000);
    let offload = Offload::Merged(size as u16);
    scene.send(|peer| Segment { flags: dice.pick(&["P.", "."]), offload, ..peer.request(length) })
}
