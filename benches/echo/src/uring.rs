//! The fastest ordinary server that we know: multishot receives into a ring of buffers,
//! registered files, deferred task work, and one system call for each round.

use std::io;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::{BufRingEntry, Fd, Fixed};
use io_uring::{IoUring, cqueue, opcode, squeue};

use crate::BUFFER;

const BUFFERS: u16 = 2048;
const CONNECTIONS: u32 = 1024;

/// Any other user data is a connection's slot.
const ACCEPT: u64 = u64::MAX;
const SEND: u64 = u64::MAX - 1;

#[repr(C, align(4096))]
struct Entries([BufRingEntry; BUFFERS as usize]);

/// Turns Nagle's algorithm off for the connections that `listener` accepts, which inherit that.
fn set_nodelay(listener: &TcpListener) {
    let on: libc::c_int = 1;
    let fd = listener.as_raw_fd();
    // SAFETY: the option is an int.
    unsafe {
        libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const on).cast(), 4)
    };
}

pub fn serve(listener: &TcpListener) -> io::Result<()> {
    set_nodelay(listener);
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(4096)?;
    ring.submitter().register_files_sparse(CONNECTIONS)?;

    let memory = vec![0u8; BUFFER * usize::from(BUFFERS)].leak().as_mut_ptr();
    let buffer = |id: u16| memory.wrapping_add(usize::from(id) * BUFFER);
    // SAFETY: an entry is plain integers.
    let entries =
        Box::into_raw(unsafe { Box::<Entries>::new_zeroed().assume_init() }).cast::<BufRingEntry>();
    // SAFETY: the entries are aligned to a page, and are never freed.
    let tail = unsafe {
        ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS, 0, 0)?;
        AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut())
    };
    // Gives a buffer to the kernel, to receive into.
    let provide = |id: u16| {
        let position = tail.load(Ordering::Relaxed);
        // SAFETY: the index is in the ring, and the kernel reads that entry only once the tail passes it.
        let entry = unsafe { &mut *entries.add(usize::from(position % BUFFERS)) };
        entry.set_addr(buffer(id) as u64);
        entry.set_len(BUFFER as u32);
        entry.set_bid(id);
        tail.store(position.wrapping_add(1), Ordering::Release);
    };
    for id in 0..BUFFERS {
        provide(id);
    }

    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).allocate_file_index(true);
    let (submitter, mut submissions, mut completions) = ring.split();
    let mut first = Some(accept.build().user_data(ACCEPT));
    loop {
        completions.sync();
        // A new connection needs a receive, and a message needs its reply.
        let requests =
            (&mut completions).filter_map(|done| match (done.user_data(), done.result()) {
                (ACCEPT, slot @ 0..) => Some(
                    opcode::RecvMulti::new(Fixed(slot as u32), 0).build().user_data(slot as u64),
                ),
                (what @ (ACCEPT | SEND), error) => panic!("request {what:#x} failed with {error}"),
                (slot, count @ 1..) => {
                    assert!(cqueue::more(done.flags()), "a receive has stopped");
                    let id = cqueue::buffer_select(done.flags())?;
                    // The buffer goes to the back of the ring. There are far more buffers than
                    // connections, so the reply has left before it is used again.
                    provide(id);
                    let send = opcode::Send::new(Fixed(slot as u32), buffer(id), count as u32)
                        .flags(libc::MSG_WAITALL);
                    Some(send.build().user_data(SEND).flags(squeue::Flags::SKIP_SUCCESS))
                }
                _ => None,
            });
        for request in first.take().into_iter().chain(requests) {
            // SAFETY: the buffers that the requests name are never freed.
            unsafe { submissions.push(&request) }.map_err(io::Error::other)?;
        }
        completions.sync();
        submissions.sync();
        submitter.submit_and_wait(1)?;
        submissions.sync();
    }
}
