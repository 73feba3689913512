//! Windows, segment sizes and sequence numbers at their limits, and peers that lack an option.

use anyhow::Result;

use crate::conformance::packets::connection::Offer;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::LARGE_REQUEST;

/// The room that the option takes in a segment.
const TIMESTAMPS_LENGTH: u32 = 12;

/// Linux believes a smaller window only from a segment that begins later than the last.
fn offer_window(scene: &mut Scene, window: u32) -> Result<()> {
    scene.connection().window = window;
    scene.request(1)?;
    scene.request(1)?;
    scene.read_exactly(2)
}

pub fn a_zero_window(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    offer_window(scene, 0)?;
    scene.write(10)?;
    scene.expect("notsent_bytes=10")?;
    scene.wait(700)?;
    scene.expect_count("TcpExt:TCPWinProbe")?;
    offer_window(scene, 60_000)?;
    scene.settle()?;
    scene.exchange()
}

pub fn replies_at_the_windows_edge(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    offer_window(scene, 100)?;
    scene.reply(100)?;
    scene.acknowledge()?;
    scene.write(101)?;
    scene.expect("notsent_bytes=101")?;
    scene.settle()
}

pub fn the_window_shrinks_under_a_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    scene.reply(1000)?;
    offer_window(scene, 400)?;
    scene.wait(500)?;
    scene.expect("guest seq=30 len=400")?;
    offer_window(scene, 0)?;
    scene.wait(500)?;
    offer_window(scene, 60_000)?;
    scene.settle()
}

pub fn the_guests_window_closes(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_RCVBUF, 4096)?;
    for _ in 0..12 {
        scene.request(LARGE_REQUEST)?;
    }
    scene.write(10)?;
    scene.expect("guest len=10 window=0")?;
    scene.settle()?;
    scene.exchange()
}

/// Each reply finds all read. Its window must follow the limits, but take back no promise.
pub fn the_limits_of_the_guests_window_change(scene: &mut Scene) -> Result<()> {
    let buffer = (libc::SOL_SOCKET, libc::SO_RCVBUF);
    let clamp = (libc::IPPROTO_TCP, libc::TCP_WINDOW_CLAMP);
    scene.open(Offer::USUAL)?;
    for ((level, name), bytes) in [
        (buffer, 1),
        (buffer, 20_001),
        (buffer, 200_000),
        (clamp, 3001),
        (clamp, 1_000_000),
        (clamp, -1),
    ] {
        scene.set_option(level, name, bytes)?;
        for _ in 0..20 {
            scene.request(1000)?;
            scene.read_exactly(1000)?;
            scene.counted("fast_sends", |scene| scene.reply(10))?;
        }
        scene.settle()?;
    }
    Ok(())
}

/// Each read gives room back, and each reply must offer it.
pub fn the_guests_window_grows(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for _ in 0..24 {
        scene.request(LARGE_REQUEST)?;
        scene.read_exactly(LARGE_REQUEST)?;
        scene.reply(10)?;
        scene.wait(4)?;
    }
    scene.settle()
}

pub fn a_full_send_buffer(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_SNDBUF, 1)?;
    scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.reply(1000)?;
    for _ in 0..4 {
        scene.write(1000)?;
    }
    scene.expect("EAGAIN")?;
    scene.settle()?;
    scene.exchange()
}

/// A reply is lost, and sent again.
fn lose_a_reply(scene: &mut Scene, length: u32) -> Result<()> {
    scene.lose(1);
    scene.reply(length)?;
    scene.recover()?;
    scene.expect_count("Tcp:RetransSegs")
}

pub fn no_timestamps(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { timestamps: false, ..Offer::USUAL })?;
    // Over IPv4, the first is shorter than Ethernet allows. The last is as long as it allows.
    for length in [1, scene.family.full_segment() + TIMESTAMPS_LENGTH] {
        scene.reply(length)?;
        scene.acknowledge()?;
    }
    lose_a_reply(scene, 100)
}

pub fn no_options_at_all(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { timestamps: false, sack: false, window_scale: None, ..Offer::USUAL })?;
    lose_a_reply(scene, 100)
}

pub fn the_peers_sequence_wraps(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { first_sequence: u32::MAX - 30, ..Offer::USUAL })?;
    scene.exchange()?;
    scene.exchange()
}

pub fn the_guests_sequence_wraps(scene: &mut Scene) -> Result<()> {
    scene.accept(Offer::USUAL, u32::MAX - 50)?;
    scene.exchange()?;
    lose_a_reply(scene, 100)
}

pub fn a_small_mss(scene: &mut Scene) -> Result<()> {
    scene.open(Offer { mss: 100, ..Offer::USUAL })?;
    scene.reply(88)?;
    scene.acknowledge()?;
    scene.write(89)?;
    scene.expect("guest len=88")?;
    scene.settle()
}

pub fn a_small_mtu(scene: &mut Scene) -> Result<()> {
    let mtu = scene.family.least_mtu();
    let full = scene.family.segment_in(mtu);
    scene.set_mtu(mtu)?;
    scene.open(Offer::USUAL)?;
    scene.reply(full)?;
    scene.acknowledge()?;
    scene.write(full + 1)?;
    scene.expect(&format!("guest len={full}"))?;
    scene.settle()
}

pub fn a_large_mtu(scene: &mut Scene) -> Result<()> {
    scene.set_mtu(9000)?;
    scene.open(Offer { mss: 8960, ..Offer::USUAL })?;
    scene.send(|peer| peer.data(4000))?;
    scene.read_exactly(4000)?;
    scene.write(4000)?;
    scene.expect("guest len=4000")?;
    scene.settle()
}

pub fn the_mtu_falls_under_a_connection(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_mtu(1300)?;
    scene.write(1400)?;
    scene.expect("guest size=1300")?;
    scene.settle()?;
    scene.write(10)?;
    scene.settle()?;
    scene.set_mtu(1500)?;
    scene.write(1400)?;
    scene.expect("guest len=1400")?;
    scene.settle()
}

/// A bare ACK gives the socket a valid route again, but leaves its segment size as it was.
pub fn an_ack_comes_between_a_lower_mtu_and_a_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_mtu(1300)?;
    scene.send(|peer| peer.data(10))?;
    scene.read_exactly(10)?;
    scene.wait(100)?;
    scene.expect("guest len=0")?;
    scene.write(1400)?;
    scene.expect("guest size=1300")?;
    scene.settle()
}

pub fn the_path_mtu_falls(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    scene.reply(1400)?;
    scene.report_too_big(1300)?;
    scene.expect("guest seq=30 size=1300")?;
    scene.settle()?;
    scene.reply(scene.family.segment_in(1300))?;
    scene.acknowledge()?;
    scene.write(scene.family.segment_in(1300) + 1)?;
    scene.settle()
}

/// One connection learns what another, to the same peer, must obey.
pub fn another_connection_learns_the_path_mtu(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    scene.reply(1400)?;
    scene.report_too_big(1300)?;
    scene.acknowledge()?;
    scene.current = 0;
    scene.write(1400)?;
    scene.settle()?;
    scene.write(1400)?;
    scene.expect("guest size=1300")?;
    scene.settle()
}
