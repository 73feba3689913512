//! A `PinnedBuffer` in an ordinary process.

use std::hint::black_box;

use ukl_shortcuts::PinnedBuffer;

#[test]
fn a_forked_child_reads_the_bytes_and_cannot_change_them() {
    let mut buffer = PinnedBuffer::new(1).unwrap();
    buffer[0] = 7;

    // SAFETY: the child takes no lock and allocates nothing.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let inherited = std::mem::replace(black_box(&mut buffer[0]), 9);
        // SAFETY: this only ends the process.
        unsafe { libc::_exit(inherited.into()) };
    }
    let mut status = 0;
    // SAFETY: the kernel writes only `status`.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);

    assert_eq!(libc::WEXITSTATUS(status), 7);
    assert_eq!(black_box(&buffer)[0], 7);
}
