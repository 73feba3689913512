//! The way from TCP to the wire: the transmit ring, the link, the route and the neighbour.

use anyhow::{Result, ensure};

use crate::conformance::packets::connection::{Connection, Offer};
use crate::conformance::packets::rig::Link;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::Output::{Cork, Sendfile, Uncork, Writev};
use crate::conformance::packets::words::{FilePart, buffers};

/// Fillers that leave virtio-net's ring a few frames short of stopping its queue.
const NEARLY_A_RING: u32 = 1000;

/// Adds `count` connections to one that has had an exchange.
fn open_many(scene: &mut Scene, count: usize) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connect_many(count - 1).map(drop)
}

/// Acknowledges on each connection, all of whose bytes must have come.
fn acknowledge_all(scene: &mut Scene) -> Result<()> {
    let has_all = scene.connections.iter().all(|peer| peer.received == peer.written);
    ensure!(has_all, "a reply has not come");
    scene.send_from_each(0..scene.connections.len(), Connection::ack_all)
}

pub fn only_a_reply_of_one_segment_goes_in_one_step(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    for (length, frames) in [(1, 1), (39, 1), (full - 1, 1), (full, 1), (full + 1, 0)] {
        scene.request(36)?;
        scene.read_exactly(36)?;
        scene.counted_within("fast_frames", frames..frames + 1, |scene| scene.write(length))?;
        scene.settle()?;
    }
    Ok(())
}

/// The table of a frame's pieces shares its headroom with the headers, and soon outgrows it.
pub fn a_reply_of_ever_more_pieces(scene: &mut Scene) -> Result<()> {
    const PIECE: u32 = 50;
    scene.open(Offer::USUAL)?;
    let text = buffers(&[PIECE]);
    for pieces in 1..=10 {
        let kinds = [Writev(&text), Sendfile(FilePart::whole(PIECE))];
        let mut calls = vec![Cork];
        calls.extend(kinds.into_iter().cycle().take(pieces as usize));
        calls.push(Uncork);
        scene.output_all(&calls)?;
        scene.expect(&format!("guest len={}", pieces * PIECE))?;
        scene.settle()?;
    }
    Ok(())
}

/// TCP lets go of the reply first, so its frame is the last to hold the data.
pub fn a_reply_is_acknowledged_before_it_has_left(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_link(Link::Stalled)?;
    scene.counted("fast_frames", |scene| scene.reply(100))?;
    scene.connection().received += 100;
    scene.acknowledge()?;
    scene.counted("fast_frames", |scene| scene.reply(200))?;
    scene.set_link(Link::Up)?;
    scene.expect("guest seq=30 len=100")?;
    scene.expect("guest seq=130 len=200")?;
    scene.settle()?;
    scene.exchange()
}

pub fn a_reply_is_not_resent_from_the_ring(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_link(Link::Stalled)?;
    scene.reply(100)?;
    scene.wait(800)?;
    scene.expect_count("TcpExt:TCPSpuriousRtxHostQueues")?;
    scene.set_link(Link::Up)?;
    scene.settle()?;
    scene.exchange()
}

pub fn a_reply_in_the_ring_corks_the_next(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.set_link(Link::Stalled)?;
    scene.reply(1000)?;
    scene.write(10)?;
    scene.write(10)?;
    scene.expect_count("TcpExt:TCPAutoCorking")?;
    scene.set_link(Link::Up)?;
    scene.settle()
}

pub fn a_socket_dies_with_its_reply_in_the_ring(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_link(Link::Stalled)?;
    scene.reply(100)?;
    scene.send(Connection::reset)?;
    scene.close()?;
    scene.wait(40)?;
    scene.set_link(Link::Up)?;
    scene.expect("guest seq=30 len=100")
}

pub fn the_ring_fills(scene: &mut Scene) -> Result<()> {
    open_many(scene, 16)?;
    scene.set_link(Link::Stalled)?;
    scene.call(&format!("crowd {NEARLY_A_RING}"))?;
    scene.counted_within("replies", 1..15, |scene| scene.write_to_each(0..16, 100, &[], &[]))?;
    scene.set_link(Link::Up)?;
    acknowledge_all(scene)?;
    scene.exchange()
}

pub fn the_link_goes_down(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_link(Link::Down)?;
    scene.counted_within("replies", 0..1, |scene| scene.write(100))?;
    scene.wait(300)?;
    scene.set_link(Link::Up)?;
    scene.settle()?;
    scene.exchange()
}

pub fn the_route_changes(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.route_through_gateway()?;
    let to_gateway = format!("guest len=10 to={}", scene.gateway.mac);
    scene.write(10)?;
    scene.acknowledge()?;
    scene.send(|peer| peer.data(5))?;
    scene.settle()?;
    scene.reply(10)?;
    scene.expect(&to_gateway)?;
    scene.acknowledge()?;
    scene.exchange()
}

/// Linux would ask for the new address after five seconds, unless a reply confirmed it.
pub fn the_neighbour_changes(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.change_peer_mac()?;
    let to_new_address = format!("guest len=10 to={}", scene.peer.mac);
    scene.write(10)?;
    scene.expect(&to_new_address)?;
    scene.acknowledge()?;
    scene.wait(500)?;
    scene.reply(10)?;
    scene.expect(&to_new_address)?;
    scene.acknowledge()?;
    scene.wait(4900)?;
    ensure!(!scene.saw("guest asks"), "the new address was not confirmed");
    scene.exchange()
}

/// Batches a reply to each of `count` connections. The commands `ending` must send them.
fn batch(scene: &mut Scene, count: usize, ending: &[&str]) -> Result<()> {
    open_many(scene, count)?;
    let all = count as u64..count as u64 + 1;
    scene.counted_within("batched", all, |scene| {
        scene.write_to_each(0..count, 100, &["batch 1"], ending)
    })?;
    acknowledge_all(scene)
}

pub fn a_batch_is_sent_when_it_ends(scene: &mut Scene) -> Result<()> {
    scene.counted_within("notified", 1..2, |scene| batch(scene, 5, &["batch 0", "await_sent 5"]))
}

/// The device has then heard of every packet, and wants no notification when the batch ends.
pub fn a_batch_is_sent_when_it_is_full(scene: &mut Scene) -> Result<()> {
    scene.counted_within("notified", 0..1, |scene| batch(scene, 64, &["await_sent 64", "batch 0"]))
}

pub fn a_batch_is_sent_at_the_next_tick(scene: &mut Scene) -> Result<()> {
    batch(scene, 5, &["tick 1 0", "await_sent 5", "batch 0"])
}

pub fn a_batch_is_sent_when_its_thread_sleeps(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let write = format!("write {} 30 100", scene.fd()?);
    scene.counted("batched", |scene| {
        scene.rig.ask("batch 1")?;
        scene.rig.ask(&write)?;
        scene.rig.await_frame()
    })?;
    scene.connection().written += 100;
    scene.call("batch 0")?;
    acknowledge_all(scene)
}
