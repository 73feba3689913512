//! The functions of `include/ukl-shortcuts.h`, which documents them.

use std::ptr;
use std::time::Duration;

use libc::{c_int, c_long, c_ulong, c_void, iovec, size_t, sockaddr, socklen_t, ssize_t};

use crate::gate::{self, entry};
use crate::{Errno, Result, batch, bypass, pinned, raw, section};

/// Follows C's convention: an error sets `errno`, and becomes the value `failure`.
#[inline]
fn or_errno<T>(result: Result<T>, failure: T) -> T {
    result.unwrap_or_else(|errno| {
        // SAFETY: the location is this thread's errno, which lives as long as the thread.
        unsafe { *libc::__errno_location() = errno.raw_os_error() };
        failure
    })
}

/// A count, or -1 with `errno` set.
#[inline]
fn count_or_errno(result: Result<usize>) -> ssize_t {
    or_errno(result.map(|count| count as ssize_t), -1)
}

#[unsafe(no_mangle)]
extern "C" fn ukl_mode() -> c_int {
    crate::mode() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_get_counters(counters: *mut c_void, size: size_t) -> c_int {
    // SAFETY: the caller's structure has `size` bytes, and the kernel writes no more.
    let result = unsafe {
        counters.write_bytes(0, size);
        entry!(__ukl_counters(counters, size as c_ulong))
    };
    // Outside ring 0, the zeros are the answer.
    if result == Err(Errno::NOSYS) { 0 } else { count_or_errno(result) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn ukl_set_bypass(setting: c_long) -> c_long {
    let result = if setting < 0 { Err(Errno::INVAL) } else { Ok(bypass::set(setting)) };
    or_errno(result, -1)
}

#[unsafe(no_mangle)]
extern "C" fn ukl_set_batching(on: c_int) -> c_int {
    batch::set(on != 0).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_tcp_send(
    fd: c_int,
    buffer: *const c_void,
    length: size_t,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the caller has met the needs of send.
    count_or_errno(unsafe { raw::tcp_send(fd, buffer, length, flags as u32) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_tcp_recv(
    fd: c_int,
    buffer: *mut c_void,
    length: size_t,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the caller has met the needs of recv.
    count_or_errno(unsafe { raw::tcp_recv(fd, buffer, length, flags as u32) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_tcp_sendv(
    fd: c_int,
    buffers: *const iovec,
    length: size_t,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the caller has met the needs of writev.
    count_or_errno(unsafe { raw::tcp_send_vectored(fd, buffers, length, flags as u32) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_tcp_recvv(
    fd: c_int,
    buffers: *const iovec,
    length: size_t,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the caller has met the needs of readv.
    count_or_errno(unsafe { raw::tcp_recv_vectored(fd, buffers, length, flags as u32) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_udp_send(
    fd: c_int,
    buffer: *const c_void,
    length: size_t,
    flags: c_int,
    to: *const sockaddr,
    to_length: socklen_t,
) -> ssize_t {
    // SAFETY: the caller has met the needs of sendto.
    count_or_errno(unsafe {
        raw::udp_send(fd, buffer, length, flags as u32, to.cast(), to_length as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_udp_recv(
    fd: c_int,
    buffer: *mut c_void,
    length: size_t,
    flags: c_int,
    from: *mut sockaddr,
    from_length: *mut socklen_t,
) -> ssize_t {
    // SAFETY: the caller has met the needs of recvfrom.
    count_or_errno(unsafe {
        raw::udp_recv(fd, buffer, length, flags as u32, from.cast(), from_length.cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ukl_section_begin(budget_ns: u64) -> c_long {
    let result = section::begin(Duration::from_nanos(budget_ns));
    or_errno(result.map(|token| token as c_long), -1)
}

#[unsafe(no_mangle)]
extern "C" fn ukl_section_end(token: c_long) {
    section::end(token as c_ulong);
}

#[unsafe(no_mangle)]
extern "C" fn ukl_pinned_alloc(size: size_t) -> *mut c_void {
    or_errno(pinned::allocate_shared(size).map(|bytes| bytes.as_ptr().cast()), ptr::null_mut())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_pinned_free(buffer: *mut c_void, size: size_t) -> c_int {
    if buffer.is_null() {
        return 0;
    }
    // SAFETY: the caller has finished with the buffer, which is a mapping of that size.
    unsafe { libc::munmap(buffer, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ukl_kernel_call(function: *const c_void, arguments: &[usize; 6]) -> c_long {
    // SAFETY: the caller answers for the function and its arguments.
    count_or_errno(unsafe { gate::call(function.addr(), gate::NO_SYSCALL, *arguments) }) as c_long
}
