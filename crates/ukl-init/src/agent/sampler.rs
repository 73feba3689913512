//! Timer samples of every busy CPU, from perf's rings to the host.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use ukl_protocol::{Frame, Reply, SAMPLE_STACK, Stream};

use super::connection::Replies;
use crate::process::maps;

const RING_SIZE: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(20);

/// RBP, RSP and RIP, in perf's numbering: all that unwinding needs.
const REGISTERS: u64 = 0b111 << 6;

/// The size of a `perf_event_header`.
const HEADER_SIZE: usize = 8;

/// Two kinds of record. Each begins with its process's id.
const PERF_RECORD_MMAP: u32 = 1;
const PERF_RECORD_SAMPLE: u32 = 9;

/// What has come from one ring.
#[derive(Default)]
struct Batch {
    /// Each is whole, and as the kernel wrote it.
    records: Vec<u8>,
    /// The processes that it has samples of.
    sampled: BTreeSet<u32>,
    /// Those that have mapped more code.
    remapped: BTreeSet<u32>,
}

/// Samples until the host closes the connection.
pub fn run(hertz: u32, replies: &Replies) -> Result<()> {
    let mut rings = Vec::new();
    for cpu in 0..thread::available_parallelism()?.get() {
        rings.push(open(cpu, hertz).context("cannot sample; the kernel needs CONFIG_PERF_EVENTS")?);
    }
    replies.tell(Reply::Ready);

    let mut described = BTreeSet::new();
    loop {
        for ring in &mut rings {
            let Batch { records, sampled, remapped } = take_records(ring);
            described.retain(|pid| !remapped.contains(pid));
            for pid in sampled {
                if described.insert(pid) {
                    replies.tell(Reply::Maps { pid, lines: maps::code_of(pid) });
                }
            }
            // An empty frame is sent too, because that is how a closed connection shows.
            if replies.send(&Frame::Data(Stream::Output, records)).is_err() {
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
        .mmap(true)
        .sample(fields)
        .sample_regs_user(REGISTERS)
        .sample_stack_user(SAMPLE_STACK)
        .sample_period(1_000_000_000 / u64::from(hertz.max(1)))
        .enabled(true)
        .build()?
        .sampled(RING_SIZE)
}

/// The records since the last call.
fn take_records(ring: &mut Sampler) -> Batch {
    let mut batch = Batch::default();
    // The kernel refills the ring meanwhile, so one call stops at a ring's worth.
    while batch.records.len() < RING_SIZE
        && let Some(record) = ring.next_record()
    {
        let body = record.to_contiguous();
        let pid = body.first_chunk().map(|&bytes| u32::from_le_bytes(bytes));
        match record.ty() {
            PERF_RECORD_MMAP => batch.remapped.extend(pid),
            PERF_RECORD_SAMPLE => batch.sampled.extend(pid),
            _ => {}
        }

        let size = (HEADER_SIZE + record.len()) as u16;
        batch.records.extend(record.ty().to_le_bytes());
        batch.records.extend(record.misc().to_le_bytes());
        batch.records.extend(size.to_le_bytes());
        batch.records.extend_from_slice(&body);
    }
    batch
}
