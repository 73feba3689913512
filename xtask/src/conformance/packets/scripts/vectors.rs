//! Calls that take several buffers.

use anyhow::{Result, ensure};

use crate::conformance::packets::connection::Offer;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::Buffer::{Forbidden, InKernel, Resident, Untouched};
use crate::conformance::packets::words::{Buffer, Output, buffers};

/// The lengths of the buffers in some vectors that fit in one segment.
const SMALL_VECTORS: &[&[u32]] = &[
    &[40],
    &[17, 200],
    &[0, 33, 0, 0, 1, 501, 0],
    &[1, 2, 3, 4, 5, 6, 7, 8],
    // Linux keeps up to eight on its stack.
    &[9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 11],
];

/// Makes the `call` with each small vector.
fn send_small_vectors(scene: &mut Scene, call: fn(&[Buffer]) -> Output) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.all_counted(&["fast_sends", "replies"], |scene| {
        for lengths in SMALL_VECTORS {
            scene.output_all(&[call(&buffers(lengths))])?;
            scene.expect(&format!("guest len={}", lengths.iter().sum::<u32>()))?;
            scene.acknowledge()?;
        }
        Ok(())
    })
}

pub fn writev_of_small_buffers(scene: &mut Scene) -> Result<()> {
    send_small_vectors(scene, |buffers| Output::Writev(buffers))
}

pub fn sendmsg_of_small_buffers(scene: &mut Scene) -> Result<()> {
    send_small_vectors(scene, |buffers| Output::Sendmsg(buffers, libc::MSG_NOSIGNAL))
}

pub fn sendmsg_with_flags(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let two = buffers(&[10, 20]);
    scene.output_all(&[Output::Sendmsg(&two, libc::MSG_MORE)])?;
    scene.expect("notsent_bytes=30")?;
    scene.output_all(&[Output::Sendmsg(&two, libc::MSG_DONTWAIT)])?;
    scene.expect("guest len=60")?;
    scene.acknowledge()?;
    // The end of a record keeps the next bytes out of its segment.
    let end_of_record = Output::Sendmsg(&two, libc::MSG_EOR | libc::MSG_MORE);
    scene.output_all(&[end_of_record, Output::Writev(&two)])?;
    scene.expect("guest len=30")?;
    scene.settle()
}

pub fn vectors_with_no_bytes(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.request(10)?;
    for empty in [buffers(&[]), buffers(&[0, 0])] {
        scene.output_all(&[Output::Writev(&empty), Output::Sendmsg(&empty, 0)])?;
        ensure!(!scene.saw("guest"), "an empty vector has sent a packet");
        for call in ["readv", "recvmsg"] {
            scene.read_into(call, &empty, 0)?;
            scene.expect(&format!("{call} -> 0"))?;
        }
    }
    scene.read_exactly(10)?;
    scene.exchange()
}

pub fn vectors_of_many_segments(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let full = scene.family.full_segment();
    for lengths in [[full - 1, 0, 1], [full, 0, 1], [200, 4096, 2], [3000, 1, 20_000]] {
        scene.output_all(&[Output::Writev(&buffers(&lengths))])?;
        scene.expect(&format!("guest len={full}"))?;
        scene.settle()?;
    }
    scene.exchange()
}

/// Reads a request that just fills each small vector.
fn read_small_vectors(scene: &mut Scene, call: &str) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.counted("fast_reads", |scene| {
        for lengths in SMALL_VECTORS {
            let length = lengths.iter().sum();
            scene.request(length)?;
            let count = scene.read_into(call, &buffers(lengths), 0)?;
            ensure!(count == length, "{call} read {count} bytes, and not {length}");
        }
        Ok(())
    })?;
    scene.exchange()
}

pub fn readv_into_small_buffers(scene: &mut Scene) -> Result<()> {
    read_small_vectors(scene, "readv")
}

pub fn recvmsg_into_small_buffers(scene: &mut Scene) -> Result<()> {
    read_small_vectors(scene, "recvmsg")
}

pub fn vectors_shorter_and_longer_than_a_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for call in ["readv", "recvmsg"] {
        scene.request(300)?;
        scene.read_into(call, &buffers(&[100, 0, 199]), 0)?;
        scene.expect("-> 299")?;
        scene.request(300)?;
        scene.read_into("recvmsg", &buffers(&[7, 1000]), libc::MSG_PEEK)?;
        scene.read_into(call, &buffers(&[7, 1000, 50]), 0)?;
        scene.expect("-> 301")?;
        scene.read_into(call, &buffers(&[7, 1000]), 0)?;
        scene.expect("EAGAIN")?;
    }
    scene.exchange()
}

pub fn sendmmsg_of_several_messages(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let messages = buffers(&[10, 20, 0, 0, 300, 1, 44]);
    for has_no_delay in [0, 1] {
        scene.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, has_no_delay)?;
        scene.counted("fast_sends", |scene| scene.output_all(&[Output::Sendmmsg(&messages, 0)]))?;
        scene.expect("messages=30,0,301,44")?;
        scene.settle()?;
    }
    Ok(())
}

pub fn recvmmsg_of_several_messages(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let messages = buffers(&[10, 20, 100, 0, 50, 50]);
    scene.request(25)?;
    scene.counted("fast_reads", |scene| scene.read_into("recvmmsg", &messages, 0).map(drop))?;
    scene.expect("messages=25")?;
    scene.request(100)?;
    scene.request(100)?;
    scene.read_into("recvmmsg", &messages, 0)?;
    scene.expect("messages=30,100,70")?;
    scene.read_into("recvmmsg", &messages, 0)?;
    scene.expect("EAGAIN")?;
    scene.exchange()
}

pub fn a_page_fault_in_a_vector(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let vector = [Resident(10), Untouched(100), Resident(10)];
    for (read, write) in
        [("readv", Output::Writev(&vector)), ("recvmsg", Output::Sendmsg(&vector, 0))]
    {
        scene.request(120)?;
        scene.read_into(read, &vector, 0)?;
        scene.expect("-> 120")?;
        scene.output_all(&[write])?;
        scene.expect("guest len=120")?;
    }
    scene.settle()
}

pub fn a_bad_pointer_in_a_write(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for bad in [Forbidden(10), InKernel(10)] {
        let vector = [Resident(10), bad, Resident(10)];
        for call in [Output::Writev(&vector), Output::Sendmsg(&vector, 0)] {
            scene.output(&[call])?;
            scene.expect("EFAULT")?;
            scene.exchange()?;
        }
    }
    // Linux keeps what it has copied before the piece with the fault.
    let count =
        scene.output(&[Output::Writev(&[Resident(70_000), Forbidden(10), Resident(10)])])?;
    ensure!((1..=70_000).contains(&count), "a long vector has sent {count} bytes");
    scene.settle()?;
    scene
        .output(&[Output::Sendmmsg(&[Resident(10), Resident(20), Resident(5), Forbidden(5)], 0)])?;
    scene.expect("messages=30")?;
    scene.settle()
}

pub fn a_bad_pointer_in_a_read(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    for bad in [Forbidden(10), InKernel(10)] {
        for call in ["readv", "recvmsg"] {
            scene.request(30)?;
            scene.read_into(call, &[Resident(10), bad, Resident(10)], 0)?;
            scene.expect("EFAULT")?;
            scene.read_exactly(30)?;
        }
    }
    // The request ends before the bad buffer begins.
    scene.request(10)?;
    scene.read_into("readv", &[Resident(10), Forbidden(10)], 0)?;
    scene.expect("-> 10")?;
    // The second message's fault is kept as the socket's error.
    scene.request(30)?;
    scene.read_into("recvmmsg", &[Resident(5), Resident(5), Resident(5), Forbidden(50)], 0)?;
    scene.expect("messages=10")?;
    scene.read_exactly(20)?;
    scene.write(10)?;
    scene.expect("EFAULT")?;
    scene.exchange()
}
