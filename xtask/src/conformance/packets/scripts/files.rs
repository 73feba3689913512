//! Replies that `sendfile` takes from a file.

use anyhow::{Result, ensure};

use crate::conformance::packets::connection::Offer;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::Output::{Cork, Sendfile, Uncork, Writev};
use crate::conformance::packets::words::{FilePart, buffers};

const PAGE: u32 = 4096;

/// The sizes of nginx's headers, and of its welcome page.
const HEADERS: [u32; 2] = [200, 38];
const SMALL_FILE: u32 = 615;

/// Sends a part of a file with a pointer and without. Each time, `count` bytes must leave.
fn send_both_ways(scene: &mut Scene, part: FilePart, count: u32) -> Result<()> {
    for has_pointer in [true, false] {
        scene.output_all(&[Sendfile(FilePart { has_pointer, ..part })])?;
        let moved = if has_pointer { "offset" } else { "position" };
        scene.expect(&format!("sendfile {count} {moved}={}", part.start + count))?;
        scene.settle()?;
    }
    Ok(())
}

pub fn sendfile_inside_a_page(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for (start, length) in [(0, SMALL_FILE), (101, 1), (PAGE - 500, 500), (PAGE + 3, 1001)] {
        let part = FilePart { start, length, ..FilePart::whole(2 * PAGE) };
        scene.counted("fast_files", |scene| send_both_ways(scene, part, length))?;
    }
    Ok(())
}

pub fn sendfile_across_a_page_boundary(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for (start, length) in [(PAGE - 1, 2), (PAGE - 301, 900), (PAGE - 2000, 4000)] {
        send_both_ways(scene, FilePart { start, length, ..FilePart::whole(2 * PAGE) }, length)?;
    }
    Ok(())
}

pub fn sendfile_past_the_end(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for (start, count) in [(0, SMALL_FILE), (SMALL_FILE - 1, 1), (SMALL_FILE, 0), (PAGE, 0)] {
        let part = FilePart { start, length: 1000, ..FilePart::whole(SMALL_FILE) };
        send_both_ways(scene, part, count)?;
    }
    send_both_ways(scene, FilePart { length: 0, ..FilePart::whole(SMALL_FILE) }, 0)?;
    scene.exchange()
}

pub fn sendfile_of_a_large_file(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_SNDBUF, 200_000)?;
    // The second is more than the 16 pages that Linux's pipe holds.
    for size in [3 * PAGE + 1, 100_000] {
        send_both_ways(scene, FilePart::whole(size), size)?;
    }
    scene.exchange()
}

pub fn sendfile_into_a_full_send_buffer(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_SNDBUF, 1)?;
    for has_pointer in [true, false] {
        let large = FilePart { has_pointer, ..FilePart::whole(100_000) };
        let count = scene.output(&[Sendfile(large)])?;
        ensure!((1..large.size).contains(&count), "the socket has taken {count} bytes");
        // The last segment in the queue may still grow, but not by so much.
        scene.output(&[Sendfile(large)])?;
        scene.output(&[Sendfile(FilePart { length: SMALL_FILE, ..large })])?;
        scene.expect("EAGAIN")?;
        scene.settle()?;
    }
    scene.exchange()
}

pub fn sendfile_after_shutdown(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.shut_down(libc::SHUT_WR)?;
    scene.output(&[Sendfile(FilePart::whole(SMALL_FILE))])?;
    scene.expect("EPIPE offset=0")
}

pub fn headers_and_a_file_under_a_cork(scene: &mut Scene) -> Result<()> {
    let full = scene.family.full_segment();
    scene.open(Offer::USUAL)?;
    let headers = buffers(&HEADERS);
    for has_no_delay in [0, 1] {
        scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, has_no_delay)?;
        for size in [SMALL_FILE, PAGE, 20_000] {
            scene.request(80)?;
            scene.read_exactly(80)?;
            scene.output_all(&[Cork, Writev(&headers), Sendfile(FilePart::whole(size)), Uncork])?;
            let together = HEADERS.iter().sum::<u32>() + size;
            scene.expect(&format!("guest len={}", together.min(full)))?;
            scene.settle()?;
        }
    }
    Ok(())
}

pub fn headers_and_a_file_with_no_cork(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let headers = buffers(&HEADERS);
    for has_no_delay in [0, 1] {
        scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, has_no_delay)?;
        for size in [SMALL_FILE, PAGE, 20_000] {
            scene.request(80)?;
            scene.read_exactly(80)?;
            scene.output_all(&[Writev(&headers), Sendfile(FilePart::whole(size))])?;
            scene.expect(&format!("guest len={}", HEADERS.iter().sum::<u32>()))?;
            scene.settle()?;
        }
    }
    Ok(())
}

/// The application has closed the file long before TCP needs its page again.
pub fn a_lost_segment_of_a_file(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    let small = Sendfile(FilePart::whole(SMALL_FILE));
    scene.counted("fast_files", |scene| scene.output_all(&[small]))?;
    scene.wait(300)?;
    scene.expect(&format!("guest seq=30 len={SMALL_FILE}"))?;
    scene.settle()?;
    scene.connection().losses = [false, true].into();
    scene.output_all(&[Sendfile(FilePart::whole(2 * PAGE))])?;
    scene.settle()?;
    scene.expect_count("TcpExt:TCPSackRecovery")?;
    scene.exchange()
}
