//! What peers of four kinds cost the guest. All stay connected until the end, so that no kind can
//! use memory that another has freed.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::conformance::packets::connection::{Connection, Offer};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::trace::Memory;

/// Connections that have exchanges between those of the silent peers.
const BUSY: Range<usize> = 1..9;

/// A little longer than a spare buffer that is not needed can last.
const SPARES_MILLISECONDS: u32 = 250;

pub fn cost_of_peers(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connect_many(BUSY.len())?;
    measure(scene, "idle", idle_peers)?;
    measure(scene, "slow", slow_peers)?;
    measure(scene, "flooding", flooding_peers)?;
    measure(scene, "silent", silent_peers)
}

/// Traces the cost of the connections that `add_peers` makes.
fn measure(
    scene: &mut Scene,
    kind: &'static str,
    add_peers: fn(&mut Scene) -> Result<()>,
) -> Result<()> {
    let first = scene.connections.len();
    let free_before = free_memory(scene)?;
    add_peers(scene)?;
    let free_after = free_memory(scene)?;

    let mut queries = Vec::new();
    for connection in &scene.connections[first..] {
        queries.push(format!("charged {}", connection.fd.context("a peer has no socket")?));
    }
    let mut charged = 0;
    for answer in scene.step(&[], &queries)? {
        charged += answer.parse::<i64>()?;
    }
    scene.trace.memory.insert(kind, Memory { used: free_before - free_after, charged });
    Ok(())
}

/// The bytes that are free, once the fast paths have given up the spare buffers of the last burst.
fn free_memory(scene: &mut Scene) -> Result<i64> {
    scene.wait(SPARES_MILLISECONDS)?;
    Ok(scene.rig.ask("free_memory")?.parse()?)
}

/// Each of `peers` sends a request, and gets a reply that it does not acknowledge yet.
fn serve(scene: &mut Scene, peers: Range<usize>) -> Result<()> {
    scene.send_from_each(peers.clone(), |peer| peer.request(20))?;
    let mut reads = Vec::new();
    for peer in &mut scene.connections[peers.clone()] {
        reads.push(format!("read {} 20", peer.fd.context("a peer has no socket")?));
        peer.read += 20;
    }
    let reads: Vec<_> = reads.iter().map(String::as_str).collect();
    scene.write_to_each(peers, 30, &reads, &[])
}

/// Runs `action`, which must send `count` fast replies.
fn with_replies(
    scene: &mut Scene,
    count: usize,
    action: impl FnOnce(&mut Scene) -> Result<()>,
) -> Result<()> {
    scene.counted_within("replies", count as u64..u64::MAX, action)
}

/// They have one exchange, and then say nothing.
fn idle_peers(scene: &mut Scene) -> Result<()> {
    let peers = scene.connect_many(400)?;
    with_replies(scene, 200, |scene| serve(scene, peers.clone()))?;
    scene.send_from_each(peers, Connection::ack_all)
}

/// They take a reply, and then have no room for the rest.
fn slow_peers(scene: &mut Scene) -> Result<()> {
    let peers = scene.connect_many(100)?;
    with_replies(scene, peers.len(), |scene| serve(scene, peers.clone()))?;
    scene.send_from_each(peers.clone(), |peer| {
        peer.window = 0;
        peer.ack_all()
    })?;
    for _ in 0..16 {
        scene.write_to_each(peers.clone(), 1000, &[], &[])?;
    }
    Ok(())
}

/// They send requests that the application does not read, and the second half after gaps.
fn flooding_peers(scene: &mut Scene) -> Result<()> {
    let peers = scene.connect_many(20)?;
    scene.counted_within("requests", 1000..u64::MAX, |scene| {
        for gap in [0, 1] {
            for _ in 0..30 {
                scene.send_from_each(peers.clone(), |peer| {
                    peer.sent += gap;
                    peer.data(300)
                })?;
            }
        }
        Ok(())
    })
}

/// They never acknowledge their replies. Busy peers come in between, so that whatever a silent one
/// holds would share its page with buffers that are freed.
fn silent_peers(scene: &mut Scene) -> Result<()> {
    let peers = scene.connect_many(200)?;
    with_replies(scene, peers.len() * 5, |scene| {
        for first in peers.step_by(2) {
            serve(scene, first..first + 2)?;
            serve(scene, BUSY)?;
        }
        Ok(())
    })
}
