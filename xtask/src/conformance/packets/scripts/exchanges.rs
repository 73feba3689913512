//! The shapes that a server's requests and replies take.

use anyhow::{Result, ensure};
use smoltcp::wire::ETHERNET_HEADER_LEN;

use crate::conformance::packets::connection::{Offer, Segment};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::Output;

/// The data in a frame of `length` bytes.
fn data_in_frame(scene: &Scene, length: u32) -> u32 {
    scene.family.segment_in(length - ETHERNET_HEADER_LEN as u32)
}

/// Each request acknowledges the last reply, and nothing else does.
fn play_ping_pong(scene: &mut Scene, offer: Offer) -> Result<()> {
    scene.open(offer)?;
    scene.all_counted(&["predicted", "fast_sends", "fast_reads"], |scene| {
        for round in 0..50 {
            scene.request(36)?;
            scene.read_exactly(36)?;
            scene.reply(39)?;
            scene.expect("guest len=39")?;
            if round % 3 == 2 {
                scene.wait(round)?;
            }
        }
        Ok(())
    })?;
    scene.expect_count("TcpExt:TCPHPAcks")?;
    scene.settle()
}

pub fn ping_pong(scene: &mut Scene) -> Result<()> {
    play_ping_pong(scene, Offer::USUAL)
}

pub fn ping_pong_without_timestamps(scene: &mut Scene) -> Result<()> {
    play_ping_pong(scene, Offer { timestamps: false, ..Offer::USUAL })
}

/// QEMU's user-mode network is such a peer.
pub fn ping_pong_without_options(scene: &mut Scene) -> Result<()> {
    let offer = Offer { timestamps: false, sack: false, window_scale: None, ..Offer::USUAL };
    play_ping_pong(scene, offer)
}

/// A TLS library reads each record's header by itself, and writes records of up to 16 KiB and a tag.
pub fn records_are_read_in_two_parts(scene: &mut Scene) -> Result<()> {
    const HEADER: u32 = 5;
    const LARGEST_RECORD: u32 = HEADER + (16 << 10) + 17;
    /// At this round-trip time, TCP would send the largest in two pieces.
    const ONE_BURST: u32 = 10_000;

    scene.open(Offer::USUAL)?;
    // This opens the congestion window.
    scene.write(40_000)?;
    scene.settle()?;
    for bodies in [&[40][..], &[900], &[30, 700, 1], &[200, 200]] {
        for body in bodies {
            scene.request(HEADER + body)?;
        }
        for length in bodies.iter().flat_map(|&body| [HEADER, body]) {
            scene.counted("fast_reads", |scene| {
                ensure!(scene.read(length)? == length, "a part of a record is missing");
                Ok(())
            })?;
        }
        scene.write(LARGEST_RECORD)?;
        scene.write(HEADER + 100)?;
        scene.settle()?;
    }
    // A send that would span two of TCP's pages takes Linux's way. One of any three does not.
    scene.counted("fast_sends", |scene| {
        (0..3).try_for_each(|_| scene.write(ONE_BURST).and_then(|()| scene.settle()))
    })
}

/// virtio-net copies a frame of up to 128 bytes. It builds on the buffer of a longer one, if that
/// has room to spare, and otherwise copies what fits.
pub fn requests_around_the_copy_break(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for frame in (126..=130).chain((200..=700).step_by(50)).chain([1100, 1200, 1300, 1514]) {
        let length = data_in_frame(scene, frame);
        scene.request(length)?;
        scene.read_exactly(length)?;
        scene.reply(10)?;
    }
    scene.settle()
}

/// TCP joins each to the one before, if their buffers allow.
pub fn unread_requests_around_the_copy_break(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for frame in [128, 128, 129, 128, 200, 700, 127, 1514, 300] {
        scene.request(data_in_frame(scene, frame))?;
    }
    let unread = scene.connection().sent - scene.connection().read;
    scene.read_exactly(unread)?;
    scene.expect_count("TcpExt:TCPRcvCoalesce")?;
    scene.exchange()
}

pub fn requests_of_many_segments(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    for count in [1, 2, 10] {
        let peer = scene.connection();
        peer.ack = peer.received;
        let mut burst = Vec::new();
        for _ in 0..count {
            burst.push(Segment { flags: ".", ..peer.data(full) });
        }
        burst.push(peer.data(100));
        scene.deliver(&burst)?;
        scene.read_exactly(count * full + 100)?;
        scene.reply(5)?;
    }
    scene.settle()
}

fn reply_with_many_segments(scene: &mut Scene, has_no_delay: bool) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, has_no_delay.into())?;
    for length in [2 * full, 4096, 10 * full + 1, 16_384, 65_536] {
        scene.request(20)?;
        scene.read_exactly(20)?;
        scene.reply(length)?;
        scene.expect(&format!("guest len={full}"))?;
        scene.settle()?;
    }
    Ok(())
}

pub fn replies_of_many_segments(scene: &mut Scene) -> Result<()> {
    reply_with_many_segments(scene, false)
}

pub fn replies_of_many_segments_with_no_delay(scene: &mut Scene) -> Result<()> {
    reply_with_many_segments(scene, true)
}

/// The replies come first one to a step, and then back to back.
fn reply_with_data_in_flight(scene: &mut Scene, has_no_delay: bool) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, has_no_delay.into())?;
    let lengths = [100, 1, full, 700, 3000, 20];
    for length in lengths {
        scene.send(|peer| peer.data(20))?;
        scene.read_exactly(20)?;
        scene.write(length)?;
    }
    ensure!(scene.saw("notsent_bytes=0") == has_no_delay, "Nagle's rule contradicts the option");
    scene.settle()?;
    scene.output_all(&lengths.map(Output::Write))?;
    scene.settle()?;
    scene.exchange()
}

pub fn replies_with_data_in_flight(scene: &mut Scene) -> Result<()> {
    reply_with_data_in_flight(scene, false)
}

pub fn replies_with_data_in_flight_and_no_delay(scene: &mut Scene) -> Result<()> {
    reply_with_data_in_flight(scene, true)
}

pub fn small_replies_fill_the_congestion_window(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    for _ in 0..12 {
        scene.write(50)?;
    }
    scene.expect("unacked=10 notsent_bytes=100")?;
    scene.settle()?;
    scene.exchange()
}
