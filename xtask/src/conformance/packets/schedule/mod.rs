//! Random scripts, each made from a seed.
//!
//! A schedule has rounds. A round is a few random events, after which the connection must deliver
//! all its bytes. So it is often quiet, which is when the fast paths apply.

mod calls;
mod dice;
mod events;

use std::iter::zip;

use anyhow::{Result, ensure};
use libc::SOL_SOCKET;
use ukl_vm::Card;

use self::calls::{read, reply};
use self::dice::Dice;
use self::events::{EVENTS, OFFLOAD_EVENTS, VIRTIO_EVENTS, request};
use super::connection::{Connection, Offer};
use super::scene::Scene;
use super::scripts::Script;
use super::trace::Trace;

/// What the name of each begins with.
const PREFIX: &str = "schedule_";

/// Fewer schedules than this may all miss the fast paths by chance.
const ENOUGH_SCHEDULES: usize = 8;

const MOST_CONNECTIONS: usize = 2;
const ROUNDS: usize = 8;
const MOST_EVENTS_IN_A_ROUND: usize = 8;

pub fn script(seed: u64, card: Card) -> Script {
    let play = move |scene: &mut Scene| play(scene, &mut Dice::new(seed, scene.family), card);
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

fn play(scene: &mut Scene, dice: &mut Dice, card: Card) -> Result<()> {
    let virtio_events = if card == Card::Virtio { VIRTIO_EVENTS } else { &[] };
    let offload_events = if scene.rig.cable().has_offloads { OFFLOAD_EVENTS } else { &[] };
    let mut events = Vec::new();
    for &(weight, event) in EVENTS.iter().chain(virtio_events).chain(offload_events) {
        events.extend(vec![event; weight]);
    }

    for _ in 0..dice.usize(1..=MOST_CONNECTIONS) {
        open(scene, dice)?;
    }
    for _ in 0..ROUNDS {
        scene.current = dice.usize(..scene.connections.len());
        for _ in 0..dice.usize(1..=MOST_EVENTS_IN_A_ROUND) {
            dice.pick(&events)(scene, dice)?;
        }
        let peer = scene.connection();
        peer.losses.clear();
        peer.window = peer.window.max(4000);
        scene.settle()?;
    }
    end(scene, dice)
}

/// Often just before a wrap, of either an unsigned or a signed number.
fn first_sequence(dice: &mut Dice) -> u32 {
    dice.pick(&[u32::MAX, u32::MAX / 2, 1 << 20]) - dice.u32(..3000)
}

fn open(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let offer = Offer {
        mss: dice.pick(&[1460, 1460, 1460, 1400, 536, 200]),
        window_scale: dice.pick(&[None, Some(0), Some(2), Some(7)]),
        sack: dice.u8(..4) > 0,
        timestamps: dice.u8(..4) > 0,
        first_sequence: first_sequence(dice),
    };
    if dice.bool() {
        scene.connect(offer)?;
    } else {
        scene.accept(offer, first_sequence(dice))?;
    }
    // Urgent bytes then keep their place in the stream, and are checked with it.
    scene.set_option(SOL_SOCKET, libc::SO_OOBINLINE, 1)?;
    scene.exchange()
}

fn end(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    request(scene, dice)?;
    reply(scene, dice)?;
    match dice.u8(..4) {
        0 => scene.send(|peer| peer.fin(dice.length()))?,
        1 => scene.send(Connection::reset)?,
        2 => scene.shut_down(dice.pick(&[libc::SHUT_RD, libc::SHUT_WR, libc::SHUT_RDWR]))?,
        _ => {}
    }
    read(scene, dice)?;
    reply(scene, dice)?;
    scene.close()?;
    scene.acknowledge()?;
    scene.send(|peer| peer.fin(0))
}
