//! The socket entry points on raw descriptors and pointers, for the safe API and for C.
//!
//! Each is unsafe as its system call is: the kernel checks every pointer, but it reads and
//! writes whatever memory of ours they point to.

use libc::{c_int, c_ulong, c_void, iovec, msghdr};

use crate::Result;
use crate::gate::entry;

/// # Safety
///
/// As for `send`.
#[inline]
pub unsafe fn tcp_send(
    fd: c_int,
    buffer: *const c_void,
    length: usize,
    flags: u32,
) -> Result<usize> {
    // SAFETY: the caller has met the needs of sendto, whose address is null here.
    unsafe {
        entry!(__ukl_tcp_send(fd, buffer, length as c_ulong, flags), in_place_of = libc::SYS_sendto)
    }
}

/// # Safety
///
/// As for `recv`.
#[inline]
pub unsafe fn tcp_recv(fd: c_int, buffer: *mut c_void, length: usize, flags: u32) -> Result<usize> {
    // SAFETY: the caller has met the needs of recvfrom, whose address is null here.
    unsafe {
        entry!(
            __ukl_tcp_recv(fd, buffer, length as c_ulong, flags),
            in_place_of = libc::SYS_recvfrom
        )
    }
}

/// # Safety
///
/// As for `writev`.
#[inline]
pub unsafe fn tcp_send_vectored(
    fd: c_int,
    buffers: *const iovec,
    count: usize,
    flags: u32,
) -> Result<usize> {
    let message = message_of(buffers, count);
    let message = (&raw const message).cast::<c_void>();
    // SAFETY: the message holds only the buffers, which the caller vouches for.
    unsafe { entry!(__ukl_tcp_sendmsg(fd, message, flags), in_place_of = libc::SYS_sendmsg) }
}

/// # Safety
///
/// As for `readv`.
#[inline]
pub unsafe fn tcp_recv_vectored(
    fd: c_int,
    buffers: *const iovec,
    count: usize,
    flags: u32,
) -> Result<usize> {
    let mut message = message_of(buffers, count);
    let message = (&raw mut message).cast::<c_void>();
    // SAFETY: the message is ours to write, and holds only the buffers, which the caller vouches for.
    unsafe { entry!(__ukl_tcp_recvmsg(fd, message, flags), in_place_of = libc::SYS_recvmsg) }
}

/// # Safety
///
/// As for `sendto`.
#[inline]
pub unsafe fn udp_send(
    fd: c_int,
    buffer: *const c_void,
    length: usize,
    flags: u32,
    to: *const c_void,
    to_length: c_int,
) -> Result<usize> {
    // SAFETY: the caller has met the needs of sendto.
    unsafe {
        entry!(
            __ukl_udp_send(fd, buffer, length as c_ulong, flags, to, to_length),
            in_place_of = libc::SYS_sendto
        )
    }
}

/// # Safety
///
/// As for `recvfrom`.
#[inline]
pub unsafe fn udp_recv(
    fd: c_int,
    buffer: *mut c_void,
    length: usize,
    flags: u32,
    from: *mut c_void,
    from_length: *mut c_int,
) -> Result<usize> {
    // SAFETY: the caller has met the needs of recvfrom.
    unsafe {
        entry!(
            __ukl_udp_recv(fd, buffer, length as c_ulong, flags, from, from_length),
            in_place_of = libc::SYS_recvfrom
        )
    }
}

/// A message that has only these buffers: no address and no control data.
#[inline]
fn message_of(buffers: *const iovec, count: usize) -> msghdr {
    // SAFETY: a msghdr is integers and pointers, and with all of them zero it is empty.
    let mut message: msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = buffers.cast_mut();
    message.msg_iovlen = count as _;
    message
}
