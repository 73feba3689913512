//! Timer samples of every busy CPU, from perf's rings to the host.

use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use ukl_protocol::{Frame, Reply, SAMPLE_STACK, Stream};

use super::connection::Replies;

const RING_SIZE: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(20);

/// RBP, RSP and RIP, in perf's numbering: all that unwinding needs.
const REGISTERS: u64 = 0b111 << 6;

/// The size of a `perf_event_header`.
const HEADER_SIZE: usize = 8;

/// Samples until the host closes the connection.
pub fn run(hertz: u32, replies: &Replies) -> Result<()> {
    let mut rings = Vec::new();
    for cpu in 0..thread::available_parallelism()?.get() {
        rings.push(open(cpu, hertz).context("cannot sample; the kernel needs CONFIG_PERF_EVENTS")?);
    }
    replies.tell(Reply::Ready);

    loop {
        for ring in &mut rings {
            // An empty frame is sent too, because that is how a closed connection shows.
            if replies.send(&Frame::Data(Stream::Output, take_records(ring))).is_err() {
                return Ok(());
            }
        }
        thread::sleep(PAUSE);
    }
}

/// A sample has the kernel's call chain, and the registers and stack from which the host unwinds
/// the process's own.
fn open(cpu: usize, hertz: u32) -> io::Result<Sampler> {
    let fields =
        SampleFlag::TID | SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER;
    Builder::new(Software::CPU_CLOCK)
        .any_pid()
        .one_cpu(cpu)
        .include_kernel()
        .include_hv()
        .exclude_idle(true)
        .exclude_callchain_user(true)
        .sample(fields)
        .sample_regs_user(REGISTERS)
        .sample_stack_user(SAMPLE_STACK)
        .sample_period(1_000_000_000 / u64::from(hertz.max(1)))
        .enabled(true)
        .build()?
        .sampled(RING_SIZE)
}

/// The records since the last call, each of them whole and as the kernel wrote it.
fn take_records(ring: &mut Sampler) -> Vec<u8> {
    let mut records = Vec::new();
    // The kernel refills the ring meanwhile, so one call stops at a ring's worth.
    while records.len() < RING_SIZE
        && let Some(record) = ring.next_record()
    {
        let size = (HEADER_SIZE + record.len()) as u16;
        records.extend(record.ty().to_le_bytes());
        records.extend(record.misc().to_le_bytes());
        records.extend(size.to_le_bytes());
        records.extend_from_slice(&record.to_contiguous());
    }
    records
}
