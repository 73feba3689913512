//! Traffic on a good network.

use anyhow::Result;

use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::{ALL, LARGE_REQUEST};

pub fn requests_and_replies(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for length in [1, 2, 127, 128, 129, 300, LARGE_REQUEST] {
        scene.request(length)?;
        scene.read_exactly(length)?;
        scene.reply(length)?;
        scene.wait(4)?;
    }
    scene.settle()
}

pub fn exchanges_around_one_segment(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    for length in [full - 1, full, full + 1] {
        scene.send(|peer| peer.data(length.min(full)))?;
        scene.write(length)?;
        scene.settle()?;
    }
    scene.exchange()
}

pub fn the_application_connects(scene: &mut Scene) -> Result<()> {
    scene.accept(Offer::USUAL, 5000)?;
    scene.reply(40)?;
    scene.acknowledge()?;
    scene.exchange()?;
    scene.exchange()
}

pub fn a_delayed_ack(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.exchange()?;
    scene.request(10)?;
    scene.read_exactly(10)?;
    scene.wait(100)?;
    scene.expect_count("TcpExt:DelayedACKs")?;
    scene.exchange()
}

pub fn nagle_holds_a_second_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.reply(10)?;
    scene.write(10)?;
    scene.expect("notsent_bytes=10")?;
    scene.settle()
}

pub fn corked_replies(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.write_with("send", 10, libc::MSG_MORE)?;
    scene.expect("notsent_bytes=10")?;
    scene.write(10)?;
    scene.settle()?;
    for is_corked in [1, 0] {
        scene.set_option(libc::IPPROTO_TCP, libc::TCP_CORK, is_corked)?;
        scene.write(10)?;
    }
    scene.settle()?;
    scene.exchange()
}

pub fn pipelined_requests(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let requests = [10, 500, 1, LARGE_REQUEST].map(|length| scene.connection().data(length));
    scene.counted_within("requests", 4..5, |scene| scene.deliver(&requests))?;
    scene.read_exactly(511 + LARGE_REQUEST)?;
    scene.exchange()
}

/// GRO holds the segments that are not pushed, and the request must not pass them.
pub fn a_request_behind_bulk_data(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    let peer = scene.connection();
    let bulk = [(); 4].map(|()| Segment { flags: ".", ..peer.data(full) });
    let request = peer.data(10);
    scene.deliver(&[&bulk[..], &[request]].concat())?;
    scene.read_exactly(4 * full + 10)?;
    scene.exchange()
}

pub fn a_request_behind_an_ack(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.reply(10)?;
    let peer = scene.connection();
    let burst = [peer.ack_all(), peer.data(10)];
    scene.counted("requests", |scene| scene.deliver(&burst))?;
    scene.settle()
}

pub fn partial_and_peeking_reads(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.request(100)?;
    scene.read_with("recv", ALL, libc::MSG_PEEK)?;
    scene.read(99)?;
    scene.read_exactly(1)?;
    scene.read_exactly(0)?;
    scene.expect("EAGAIN")?;
    scene.request(100)?;
    scene.read(100)?;
    scene.exchange()
}

pub fn a_low_water_mark(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_RCVLOWAT, 50)?;
    scene.request(20)?;
    scene.read_exactly(20)?;
    scene.expect("epoll=0")?;
    scene.request(60)?;
    scene.read_exactly(60)?;
    scene.expect("epoll=1")
}

pub fn bulk_data_between_replies(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.write(40_000)?;
    scene.settle()?;
    scene.exchange()?;
    // The congestion window shrinks again while the connection is idle.
    scene.wait(700)?;
    scene.reply(10)?;
    scene.expect("snd_cwnd=10")?;
    scene.settle()
}

pub fn keepalive(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for option in [libc::TCP_KEEPIDLE, libc::TCP_KEEPINTVL, libc::TCP_KEEPCNT] {
        scene.set_option(libc::IPPROTO_TCP, option, 1)?;
    }
    scene.set_option(libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1)?;
    scene.wait(500)?;
    scene.exchange()?;
    scene.wait(1100)?;
    scene.expect("guest [.] seq=59 len=0")?;
    scene.send(Connection::ack_all)?;
    scene.wait(2200)?;
    scene.expect("guest [R.]")?;
    scene.read_exactly(0)?;
    scene.expect("ETIMEDOUT")
}

pub fn the_peers_keepalive(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.send(|peer| Segment { flags: "P.", offset: peer.sent - 1, ..peer.empty() })?;
    scene.expect("guest [.] ack=20")?;
    scene.exchange()
}
