//! Random scripts, each made from a seed.
//!
//! A schedule has rounds. A round is a few random events, after which the connection must deliver
//! all its bytes. So it is often quiet, which is when the fast paths apply.

use std::iter::zip;

use anyhow::{Result, ensure};
use fastrand::Rng;
use libc::{IPPROTO_IP, IPPROTO_TCP, SOL_SOCKET};
use ukl_vm::Card;

use super::connection::{Connection, FULL_SEGMENT, Offer, Segment};
use super::frames::Damage;
use super::rig::Link;
use super::scene::Scene;
use super::scripts::Script;
use super::trace::Trace;
use super::words::ALL;

/// What the name of each begins with.
const PREFIX: &str = "schedule_";

/// Fewer schedules than this may all miss the fast paths by chance.
const ENOUGH_SCHEDULES: usize = 8;

const MOST_CONNECTIONS: usize = 2;
const ROUNDS: usize = 8;
const MOST_EVENTS_IN_A_ROUND: usize = 8;

type Event = fn(&mut Scene, &mut Rng) -> Result<()>;

/// Each event, and how likely it is.
const EVENTS: &[(usize, Event)] = &[
    (8, request),
    (8, reply),
    (6, read),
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
const VIRTIO_EVENTS: &[(usize, Event)] = &[(1, change_mtu), (2, outage), (1, batch)];

pub fn script(seed: u64, card: Card) -> Script {
    let play = move |scene: &mut Scene| play(scene, &mut Rng::with_seed(seed), card);
    Script { name: format!("{PREFIX}{seed}"), play: Box::new(play) }
}

/// Fails unless the schedules among `scripts` took the fast paths more often than the exchange that
/// opens each connection can account for.
pub fn require_fast_paths(scripts: &[Script], traces: &[Trace]) -> Result<()> {
    let schedules = zip(scripts, traces).filter(|(script, _)| script.name.starts_with(PREFIX));
    let traces: Vec<_> = schedules.map(|(_, trace)| trace).collect();
    let requests: u64 = traces.iter().map(|trace| trace.fast_requests).sum();
    let replies: u64 = traces.iter().map(|trace| trace.fast_replies).sum();
    let openings = (traces.len() * MOST_CONNECTIONS) as u64;
    ensure!(
        traces.len() < ENOUGH_SCHEDULES || requests.min(replies) > openings,
        "{} schedules had only {requests} fast requests and {replies} fast replies",
        traces.len()
    );
    Ok(())
}

fn play(scene: &mut Scene, rng: &mut Rng, card: Card) -> Result<()> {
    let more_events = if card == Card::Virtio { VIRTIO_EVENTS } else { &[] };
    let mut events = Vec::new();
    for &(weight, event) in EVENTS.iter().chain(more_events) {
        events.extend(vec![event; weight]);
    }

    for _ in 0..rng.usize(1..=MOST_CONNECTIONS) {
        open(scene, rng)?;
    }
    for _ in 0..ROUNDS {
        scene.current = rng.usize(..scene.connections.len());
        for _ in 0..rng.usize(1..=MOST_EVENTS_IN_A_ROUND) {
            pick(rng, &events)(scene, rng)?;
        }
        let peer = scene.connection();
        peer.losses.clear();
        peer.window = peer.window.max(4000);
        scene.settle()?;
    }
    end(scene, rng)
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Mostly short, and often at the edge of a segment.
fn length(rng: &mut Rng) -> u32 {
    match rng.u8(..6) {
        0 => rng.u32(FULL_SEGMENT - 2..=FULL_SEGMENT),
        1 | 2 => rng.u32(1..FULL_SEGMENT),
        _ => rng.u32(1..200),
    }
}

/// Often just before a wrap, of either an unsigned or a signed number.
fn first_sequence(rng: &mut Rng) -> u32 {
    pick(rng, &[u32::MAX, u32::MAX / 2, 1 << 20]) - rng.u32(..3000)
}

fn open(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let offer = Offer {
        mss: pick(rng, &[1460, 1460, 1460, 1400, 536, 200]),
        window_scale: pick(rng, &[None, Some(0), Some(2), Some(7)]),
        sack: rng.u8(..4) > 0,
        timestamps: rng.u8(..4) > 0,
        first_sequence: first_sequence(rng),
    };
    if rng.bool() {
        scene.connect(offer)?;
    } else {
        scene.accept(offer, first_sequence(rng))?;
    }
    // Urgent bytes then keep their place in the stream, and are checked with it.
    scene.set_option(SOL_SOCKET, libc::SO_OOBINLINE, 1)?;
    scene.exchange()
}

fn end(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    request(scene, rng)?;
    reply(scene, rng)?;
    match rng.u8(..4) {
        0 => scene.send(|peer| peer.fin(length(rng)))?,
        1 => scene.send(Connection::reset)?,
        2 => scene.shut_down(pick(rng, &[libc::SHUT_RD, libc::SHUT_WR, libc::SHUT_RDWR]))?,
        _ => {}
    }
    read(scene, rng)?;
    reply(scene, rng)?;
    scene.close()?;
    scene.acknowledge()?;
    scene.send(|peer| peer.fin(0))
}

fn request(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    if rng.u8(..4) > 0 {
        scene.connection().ack = scene.connection().received;
    }
    scene.send(|peer| peer.data(length(rng)))
}

fn reply(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    match rng.u8(..10) {
        0 => scene.write_with("send", length(rng), libc::MSG_MORE),
        1 => scene.write_with("send", length(rng), libc::MSG_NOSIGNAL),
        _ => scene.write(length(rng)),
    }
}

fn read(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let limit = if rng.u8(..4) > 0 { ALL } else { length(rng) };
    let call = pick(rng, &["read", "read", "recv", "recvmsg"]);
    let flags =
        if call == "read" { 0 } else { pick(rng, &[0, libc::MSG_DONTWAIT, libc::MSG_PEEK]) };
    scene.read_with(call, limit, flags).map(drop)
}

fn acknowledge(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.wait(rng.u32(..20))?;
    let ack = scene.connection().ack_all();
    scene.deliver(&vec![ack; pick(rng, &[1, 1, 1, 4])])
}

fn short_wait(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.wait(rng.u32(1..60))
}

/// Long enough for a timeout, as if acknowledgements were lost.
fn long_wait(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.wait(pick(rng, &[220, 300, 500, 1100]))
}

fn lost_reply(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.connection().losses = [true, rng.bool(), rng.bool(), rng.bool()].into();
    reply(scene, rng)
}

/// A burst in which segments are lost, repeated and shuffled.
fn disordered_requests(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let mut burst = Vec::new();
    for _ in 0..rng.usize(2..6) {
        let flags = pick(rng, &["P.", "P.", "."]);
        let segment = Segment { flags, ..scene.connection().data(length(rng)) };
        burst.extend(vec![segment; pick(rng, &[0, 1, 1, 1, 2])]);
    }
    if rng.bool() {
        rng.shuffle(&mut burst);
    }
    scene.deliver(&burst)
}

fn damaged_request(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    use Damage::{IpChecksum, Misdirected, Padded, TcpChecksum, Truncated};
    let damage = pick(rng, &[IpChecksum, TcpChecksum, Truncated, Padded, Misdirected]);
    // With its padding, the frame must still fit.
    let length = length(rng).min(FULL_SEGMENT - 4);
    scene.send(|peer| Segment { damage, ..peer.data(length) })
}

/// A segment that the connection must survive.
fn stray_segment(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let empty = Segment { flags: "P.", ..scene.connection().empty() };
    let stray = match rng.u8(..4) {
        0 => Segment { flags: "RP", offset: empty.offset + 5000, ..empty },
        1 => Segment { offset: 1 << 28, length: 10, ..empty },
        2 => Segment { ack: 1 << 28, ..empty },
        _ => Segment { offset: 0, length: 10, ..empty },
    };
    scene.deliver(&[stray])
}

fn urgent_data(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    if rng.bool() {
        return scene.write_with("send", length(rng), libc::MSG_OOB);
    }
    scene.send(|peer| Segment { flags: "UP.", urgent: rng.u16(1..=20), ..peer.data(20) })
}

fn large_write(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.write(rng.u32(FULL_SEGMENT..12_000))
}

fn change_window(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.connection().window = pick(rng, &[0, 128, 1000, 4000, 60_000]);
    request(scene, rng)
}

fn change_option(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let is_on = rng.bool().into();
    match rng.u8(..9) {
        0 | 1 => scene.set_option(IPPROTO_TCP, libc::TCP_NODELAY, is_on),
        2 => scene.set_option(IPPROTO_TCP, libc::TCP_CORK, is_on),
        3 => scene.set_option(IPPROTO_TCP, libc::TCP_QUICKACK, is_on),
        4 => scene.set_option(SOL_SOCKET, libc::SO_TIMESTAMP, is_on),
        5 => scene.set_option(SOL_SOCKET, libc::SO_RCVLOWAT, pick(rng, &[1, 100])),
        6 => scene.set_option(SOL_SOCKET, libc::SO_SNDBUF, pick(rng, &[1, 50_000])),
        7 => scene.set_option(IPPROTO_IP, libc::IP_TOS, pick(rng, &[0, 0x28])),
        _ => {
            scene.set_option(IPPROTO_TCP, libc::TCP_KEEPIDLE, 1)?;
            scene.set_option(SOL_SOCKET, libc::SO_KEEPALIVE, is_on)
        }
    }
}

fn change_path(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    match rng.u8(..3) {
        0 => scene.change_peer_mac(),
        1 => scene.route_through_gateway(),
        _ => {
            scene.write(1000)?;
            scene.report_too_big(rng.u16(560..1400))
        }
    }
}

fn change_mtu(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    scene.set_mtu(pick(rng, &[576, 1000, 1500, 1500]))
}

/// The application writes while no frame can leave.
fn outage(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let link = pick(rng, &[Link::Stalled, Link::Stalled, Link::Down]);
    scene.set_link(link)?;
    let is_crowded = link == Link::Stalled && rng.u8(..4) == 0;
    if is_crowded {
        // The ring is then full, or nearly.
        scene.call(&format!("crowd {}", rng.u32(1003..1010)))?;
    }
    // A crowded ring empties in pieces, whose sizes depend on the host. After a timeout, TCP acts
    // on those sizes, so that Linux would differ even from itself.
    let longest_wait = if is_crowded { 8 } else { 300 };
    for _ in 0..rng.usize(1..4) {
        reply(scene, rng)?;
        scene.wait(pick(rng, &[0, 8, 8, longest_wait]))?;
    }
    scene.set_link(Link::Up)
}

fn batch(scene: &mut Scene, rng: &mut Rng) -> Result<()> {
    let current = scene.current..scene.current + 1;
    scene.write_to_each(current, length(rng), &["batch 1"], &["batch 0"])
}
