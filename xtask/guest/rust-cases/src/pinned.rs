//! `PinnedBuffer`, which is a different kind of memory from C's `ukl_pinned_alloc`.

use std::hint::black_box;
use std::{fs, mem};

use ukl_shortcuts::{Mode, PinnedBuffer, mode};

const PAGE: usize = 4096;
const SIZE: usize = 8 << 20;

/// Runs `body` in a forked child, and returns its answer.
fn in_child(body: impl FnOnce() -> bool) -> bool {
    // SAFETY: a case has one thread, so the child can do whatever the parent can.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let status = if body() { 0 } else { 1 };
        // SAFETY: this only ends the process.
        unsafe { libc::_exit(status) };
    }
    let mut status = 0;
    // SAFETY: the kernel writes only `status`.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    status == 0
}

fn page_faults() -> i64 {
    // SAFETY: an rusage is all integers.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: the kernel writes only `usage`.
    assert_eq!(unsafe { libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage) }, 0);
    usage.ru_minflt + usage.ru_majflt
}

/// Adds one to a byte of each page, and returns whether that needed no page faults.
fn writes_without_faults(buffer: &mut [u8]) -> bool {
    let before = page_faults();
    for page in black_box(&mut *buffer).chunks_mut(PAGE) {
        page[0] += 1;
    }
    black_box(buffer);
    // Our own code and stack may fault a few times. The buffer has 2,048 pages.
    page_faults() - before < 8
}

fn every_page_holds(buffer: &[u8], value: u8) -> bool {
    black_box(buffer).chunks(PAGE).all(|page| page[0] == value)
}

pub fn a_child_has_its_own_copy() {
    // On Linux, the first write to a page after a fork faults.
    let may_fault = mode() == Mode::Linux;
    let mut buffer = PinnedBuffer::new(SIZE).unwrap();
    assert!(writes_without_faults(&mut buffer));

    assert!(in_child(|| {
        every_page_holds(&buffer, 1) && (writes_without_faults(&mut buffer) || may_fault)
    }));
    assert!(every_page_holds(&buffer, 1));
    assert!(writes_without_faults(&mut buffer) || may_fault);
    assert!(every_page_holds(&buffer, 2));

    // A process-shared futex needs to know what kind of page it is in.
    // SAFETY: waking a futex only looks its address up.
    let woken = unsafe { libc::syscall(libc::SYS_futex, buffer.as_ptr(), libc::FUTEX_WAKE, 1) };
    assert_eq!(woken, 0);
}

/// Each way, the buffers together are more than the guest has.
pub fn is_freed_on_drop_and_on_exit() {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: usize = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    for _ in 0..=total_kib * 1024 / SIZE {
        drop(PinnedBuffer::new(SIZE).unwrap());
        assert!(in_child(|| PinnedBuffer::new(SIZE).map(mem::forget).is_ok()));
    }
}
