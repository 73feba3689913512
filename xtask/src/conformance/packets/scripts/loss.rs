//! Segments that are lost, repeated, out of order or damaged.

use anyhow::Result;

use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::frames::Damage;
use crate::conformance::packets::scene::Scene;

pub fn a_lost_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    scene.reply(100)?;
    scene.wait(300)?;
    scene.expect("guest [P.] seq=30 len=100")?;
    scene.settle()?;
    scene.exchange()
}

/// Without SACK there is no loss probe, so only the retransmission timer can help.
pub fn a_reply_lost_three_times(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { sack: false, ..Offer::USUAL })?;
    scene.lose(3);
    scene.reply(100)?;
    scene.wait(1700)?;
    scene.expect("total_retrans=3")?;
    scene.recover()
}

pub fn a_lost_ack_and_its_dsack(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.reply(100)?;
    scene.wait(300)?;
    scene.acknowledge()?;
    scene.expect_count("TcpExt:TCPDSACKRecv")?;
    scene.exchange()
}

pub fn a_reply_acknowledged_in_part(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.reply(100)?;
    scene.send(|peer| Segment { ack: 70, ..peer.empty() })?;
    scene.wait(300)?;
    scene.expect("guest seq=70 len=60")?;
    scene.settle()
}

pub fn a_lost_tail(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.reply(100)?;
    scene.lose(2);
    scene.write(100)?;
    scene.write(100)?;
    scene.acknowledge()?;
    scene.wait(60)?;
    scene.expect_count("TcpExt:TCPLossProbes")?;
    scene.settle()?;
    scene.exchange()
}

/// A fast reply is lost, and four ordinary segments follow it.
fn lose_the_first_of_five(scene: &mut Scene, offer: Offer) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(offer)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.lose(1);
    scene.reply(100)?;
    for _ in 0..4 {
        scene.write(full)?;
    }
    Ok(())
}

pub fn sack_recovers_a_reply(scene: &mut Scene) -> Result<()> {
    lose_the_first_of_five(scene, Offer::USUAL)?;
    scene.acknowledge()?;
    scene.expect("guest seq=30 len=100")?;
    scene.expect_count("TcpExt:TCPSackRecovery")?;
    scene.settle()?;
    scene.exchange()
}

pub fn duplicate_acks_recover_a_reply(scene: &mut Scene) -> Result<()> {
    lose_the_first_of_five(scene, Offer { sack: false, ..Offer::USUAL })?;
    for _ in 0..3 {
        scene.send(Connection::ack_all)?;
    }
    scene.expect_count("TcpExt:TCPRenoRecovery")?;
    scene.recover()
}

pub fn a_reply_is_overtaken(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    scene.reply(100)?;
    scene.write(full)?;
    scene.wait(8)?;
    let second = 130..130 + full;
    scene.send(|peer| Segment { sacks: vec![second], ..peer.empty() })?;
    scene.send(Connection::ack_all)?;
    scene.expect("reord_seen=1")?;
    scene.exchange()
}

pub fn lost_replies_are_resent_as_one(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { sack: false, ..Offer::USUAL })?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.lose(2);
    scene.reply(100)?;
    scene.write(100)?;
    scene.wait(300)?;
    scene.expect("guest seq=30 len=200")?;
    scene.settle()
}

pub fn requests_out_of_order(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let [first, second, third, fourth] = [(); 4].map(|()| scene.connection().data(50));
    scene.counted("requests", |scene| scene.deliver(&[fourth, second]))?;
    scene.expect("guest sack=70..120 sack=170..220")?;
    scene.read_exactly(0)?;
    // A reply must carry the SACK blocks too.
    scene.write(10)?;
    scene.expect("guest len=10 sack=70..120")?;
    scene.deliver(&[first])?;
    scene.read_exactly(100)?;
    scene.deliver(&[third])?;
    scene.read_exactly(100)?;
    scene.exchange()
}

pub fn a_repeated_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let request = scene.connection().data(50);
    scene.counted("requests", |scene| scene.deliver(&[request.clone(), request]))?;
    scene.expect("guest sack=20..70")?;
    scene.read_exactly(50)?;
    scene.exchange()
}

pub fn overlapping_requests(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connection().sent -= 5;
    scene.request(30)?;
    scene.read_exactly(25)?;
    scene.exchange()
}

pub fn requests_with_impossible_numbers(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let request = scene.connection().data(10);
    let beyond_the_window = Segment { offset: 1 << 24, ..request.clone() };
    let acks_too_much = Segment { ack: 5000, ..request.clone() };
    let acks_nothing = Segment { flags: "P", ..request };
    let burst = [beyond_the_window, acks_too_much, acks_nothing];
    scene.counted("requests", |scene| scene.deliver(&burst))?;
    scene.read_exactly(0)?;
    scene.settle()
}

/// The damaged request must not be read, and the next copy must.
fn refuse(scene: &mut Scene, damage: Damage) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.send(|peer| Segment { damage, ..peer.data(300) })?;
    scene.read_exactly(0)?;
    scene.counted("requests", |scene| scene.send(Connection::resend))?;
    scene.read_exactly(300)
}

pub fn a_bad_ip_checksum(scene: &mut Scene) -> Result<()> {
    refuse(scene, Damage::IpChecksum)?;
    scene.expect_count("IpExt:InCsumErrors")
}

pub fn a_wrong_ip_version(scene: &mut Scene) -> Result<()> {
    refuse(scene, Damage::IpVersion)?;
    scene.expect_count(scene.family.choose("Ip:InHdrErrors", "Ip6InHdrErrors"))
}

pub fn a_bad_tcp_checksum(scene: &mut Scene) -> Result<()> {
    refuse(scene, Damage::TcpChecksum)?;
    scene.expect_count("Tcp:InCsumErrors")
}

pub fn a_truncated_frame(scene: &mut Scene) -> Result<()> {
    refuse(scene, Damage::Truncated)?;
    scene.expect_count(scene.family.choose("IpExt:InTruncatedPkts", "Ip6InTruncatedPkts"))
}

pub fn a_frame_for_another_host(scene: &mut Scene) -> Result<()> {
    refuse(scene, Damage::Misdirected)
}

pub fn a_padded_frame(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.send(|peer| Segment { damage: Damage::Padded, ..peer.data(3) })?;
    scene.read_exactly(3)?;
    scene.exchange()
}
