//! A card that makes and checks checksums, and splits and merges segments.

use anyhow::Result;

use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::frames::{Damage, Offload};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::{FilePart, Output};

pub fn the_card_completes_checksums(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let tcp_start = scene.family.choose(34, 54);
    for length in [1, 100, scene.family.full_segment()] {
        scene.reply(length)?;
        scene.expect(&format!("card flags=1 csum_start={tcp_start} csum_offset=16 gso_type=0"))?;
        scene.acknowledge()?;
    }
    Ok(())
}

pub fn the_card_splits_replies(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let full = scene.family.full_segment();
    let gso_type = scene.family.choose(1, 4);
    for call in
        [Output::Write(2 * full), Output::Write(60_000), Output::Sendfile(FilePart::whole(9000))]
    {
        scene.counted("replies", |scene| scene.output_all(&[call]))?;
        scene.expect(&format!("card gso_type={gso_type} gso_size={full}"))?;
        scene.settle()?;
    }
    scene.exchange()
}

pub fn a_part_of_a_split_reply_is_lost(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let full = scene.family.full_segment();
    scene.connection().losses = [false, true].into();
    scene.write(6 * full)?;
    scene.expect(&format!("card gso_size={full}"))?;
    scene.acknowledge()?;
    scene.expect(&format!("guest seq={} len={full}", 30 + full))?;
    scene.recover()
}

pub fn requests_with_each_kind_of_checksum(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for offload in [Offload::None, Offload::Checked, Offload::Partial] {
        scene.connection().offload = offload;
        scene.all_counted(&["predicted", "fast_reads"], |scene| {
            for length in [1, 36, 300, scene.family.full_segment()] {
                scene.request(length)?;
                scene.read_exactly(length)?;
                scene.reply(10)?;
            }
            Ok(())
        })?;
    }
    scene.settle()
}

/// Linux takes the card's word, and does not look again.
pub fn the_card_vouches_for_a_bad_checksum(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connection().offload = Offload::Checked;
    scene.send(|peer| Segment { damage: Damage::TcpChecksum, ..peer.data(300) })?;
    scene.read_exactly(300)?;
    scene.exchange()
}

fn merged_request(scene: &mut Scene, length: u32) -> Segment {
    let offload = Offload::Merged(scene.family.full_segment() as u16);
    Segment { offload, ..scene.connection().request(length) }
}

pub fn merged_requests(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let full = scene.family.full_segment();
    for length in [full + 1, 4096, 10 * full, 30_000] {
        let request = merged_request(scene, length);
        scene.deliver(&[request])?;
        scene.expect(&format!("info rcv_mss={full}"))?;
        scene.read_exactly(length)?;
        scene.reply(5)?;
    }
    scene.settle()
}

pub fn merged_requests_among_others(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let length = 3 * scene.family.full_segment();
    let unpushed = Segment { flags: ".", ..merged_request(scene, length) };
    let burst = [unpushed, merged_request(scene, length), scene.connection().data(10)];
    scene.deliver(&burst)?;
    scene.read_exactly(2 * length + 10)?;

    // The one before it is lost.
    scene.connection().data(10);
    let early = merged_request(scene, length);
    let sack = format!("guest sack={}..{}", early.offset, early.offset + length);
    scene.deliver(&[early])?;
    scene.expect(&sack)?;
    scene.send(Connection::resend)?;
    scene.read_exactly(10 + length)?;
    scene.exchange()
}
