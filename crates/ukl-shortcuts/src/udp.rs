//! Sending and receiving straight through the kernel's UDP code, over IPv4 or IPv6.
//!
//! Each function gives the result that its system call would. Any other kind of descriptor
//! takes the ordinary path.
//!
//! ```
//! use std::net::UdpSocket;
//! use ukl_shortcuts::{RecvFlags, SendFlags, udp};
//!
//! let sender = UdpSocket::bind("127.0.0.1:0")?;
//! let receiver = UdpSocket::bind("127.0.0.1:0")?;
//! udp::send_to(&sender, b"ping", SendFlags::empty(), receiver.local_addr()?)?;
//!
//! let mut buffer = [0; 16];
//! let (length, from) = udp::recv_from(&receiver, &mut buffer, RecvFlags::empty())?;
//! assert_eq!(&buffer[..length], b"ping");
//! assert_eq!(from, Some(sender.local_addr()?));
//! # Ok::<(), std::io::Error>(())
//! ```

use std::net::{SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libc::{AF_INET, AF_INET6, c_int, c_void, in_addr, in6_addr, sockaddr_in, sockaddr_in6};

use crate::{RecvFlags, Result, SendFlags, UninitBuffer, buffer, raw};

/// Sends one datagram to the address that the socket is connected to.
#[inline]
pub fn send(socket: impl AsFd, buffer: &[u8], flags: SendFlags) -> Result<usize> {
    send_to_address(socket, buffer, flags, None)
}

/// Sends one datagram to `to`.
#[doc(alias = "ukl_udp_send", alias = "sendto")]
#[inline]
pub fn send_to(
    socket: impl AsFd,
    buffer: &[u8],
    flags: SendFlags,
    to: SocketAddr,
) -> Result<usize> {
    send_to_address(socket, buffer, flags, Some(&Address::from(to)))
}

/// Receives one datagram, and loses what does not fit. Returns the length that was kept.
#[inline]
pub fn recv(socket: impl AsFd, buffer: &mut [u8], flags: RecvFlags) -> Result<usize> {
    // SAFETY: the range is the slice, which is ours alone, and any bytes suit it.
    unsafe { recv_with_address(socket, buffer.as_mut_ptr().cast(), buffer.len(), flags, None) }
}

/// Like [`recv`], and also returns the sender if it has an IP address.
#[doc(alias = "ukl_udp_recv", alias = "recvfrom")]
#[inline]
pub fn recv_from(
    socket: impl AsFd,
    buffer: &mut [u8],
    flags: RecvFlags,
) -> Result<(usize, Option<SocketAddr>)> {
    let mut from = Address::EMPTY;
    let start = buffer.as_mut_ptr().cast();
    // SAFETY: the range is the slice, which is ours alone, and any bytes suit it.
    let length = unsafe { recv_with_address(socket, start, buffer.len(), flags, Some(&mut from)) }?;
    Ok((length, from.decode()))
}

/// Like [`recv`], into memory that need not be initialised.
#[inline]
pub fn recv_uninit<B: UninitBuffer>(
    socket: impl AsFd,
    buffer: B,
    flags: RecvFlags,
) -> Result<B::Output> {
    // SAFETY: `fill` gives a range that is ours alone, and the kernel writes all that it counts.
    unsafe {
        buffer::fill(buffer, |start, length| recv_with_address(socket, start, length, flags, None))
    }
}

/// Like [`recv_from`], into memory that need not be initialised.
#[inline]
pub fn recv_from_uninit<B: UninitBuffer>(
    socket: impl AsFd,
    buffer: B,
    flags: RecvFlags,
) -> Result<(B::Output, Option<SocketAddr>)> {
    let mut from = Address::EMPTY;
    // SAFETY: `fill` gives a range that is ours alone, and the kernel writes all that it counts.
    let received = unsafe {
        buffer::fill(buffer, |start, length| {
            recv_with_address(socket, start, length, flags, Some(&mut from))
        })
    }?;
    Ok((received, from.decode()))
}

/// # Safety
///
/// The kernel may write `length` bytes at `start`.
#[inline]
unsafe fn recv_with_address(
    socket: impl AsFd,
    start: *mut c_void,
    length: usize,
    flags: RecvFlags,
    from: Option<&mut Address>,
) -> Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    let flags = flags.checked_bits()?;
    let from = from.map_or(ptr::null_mut(), ptr::from_mut);
    let mut size = Address::SIZE as c_int;
    // SAFETY: the kernel writes only the caller's range, `size`, and at most `size` bytes of `from`.
    unsafe { raw::udp_recv(fd, start, length, flags, from.cast(), &raw mut size) }
}

fn send_to_address(
    socket: impl AsFd,
    buffer: &[u8],
    flags: SendFlags,
    to: Option<&Address>,
) -> Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    let flags = flags.checked_bits()?;
    let size = if to.is_some() { Address::SIZE as c_int } else { 0 };
    let to = to.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the kernel reads only the slice and the address, and only during the call.
    unsafe { raw::udp_send(fd, buffer.as_ptr().cast(), buffer.len(), flags, to.cast(), size) }
}

/// An IPv4 or IPv6 socket address, as the kernel lays it out.
///
/// # Invariants
///
/// Every byte is initialised, so any member may be read.
#[repr(C)]
union Address {
    bytes: [u8; Address::SIZE],
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

impl Address {
    const SIZE: usize = size_of::<sockaddr_in6>();
    const EMPTY: Self = Self { bytes: [0; Self::SIZE] };

    /// The address, if it is an IP one.
    // Inlined, this would vanish from a caller that ignores the sender. The benchmark is one, and
    // would then count less work than a server does.
    #[inline(never)]
    fn decode(&self) -> Option<SocketAddr> {
        // SAFETY: by the invariant, any member may be read.
        let v4 = unsafe { self.v4 };
        // SAFETY: by the invariant, any member may be read.
        let v6 = unsafe { self.v6 };
        // Both members begin with the family.
        match c_int::from(v4.sin_family) {
            AF_INET => {
                let ip = v4.sin_addr.s_addr.to_ne_bytes();
                let port = u16::from_be(v4.sin_port);
                Some(SocketAddr::from((ip, port)))
            }
            AF_INET6 => {
                let ip = v6.sin6_addr.s6_addr.into();
                let port = u16::from_be(v6.sin6_port);
                Some(SocketAddrV6::new(ip, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(from: SocketAddr) -> Self {
        // INVARIANT: the bytes that the shorter member leaves alone are zeros.
        let mut address = Self::EMPTY;
        match from {
            SocketAddr::V4(from) => {
                address.v4 = sockaddr_in {
                    sin_family: AF_INET as _,
                    sin_port: from.port().to_be(),
                    sin_addr: in_addr { s_addr: u32::from_ne_bytes(from.ip().octets()) },
                    sin_zero: [0; 8],
                };
            }
            SocketAddr::V6(from) => {
                address.v6 = sockaddr_in6 {
                    sin6_family: AF_INET6 as _,
                    sin6_port: from.port().to_be(),
                    sin6_flowinfo: from.flowinfo(),
                    sin6_addr: in6_addr { s6_addr: from.ip().octets() },
                    sin6_scope_id: from.scope_id(),
                };
            }
        }
        address
    }
}
