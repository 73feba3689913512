//! Sending and receiving straight through the kernel's TCP code, over IPv4 or IPv6.
//!
//! Each function gives the result that its system call would. A descriptor that is not plain
//! TCP, such as a Unix or kTLS socket, takes the ordinary path.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{self, ToSocketAddrs};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use crate::{RecvFlags, Result, SendFlags, UninitBuffer, buffer, raw};

/// The most buffers that one call takes.
const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;

/// Sends some of `buffer`, and returns how much.
#[doc(alias = "ukl_tcp_send")]
#[inline]
pub fn send(socket: impl AsFd, buffer: &[u8], flags: SendFlags) -> Result<usize> {
    let flags = flags.checked_bits()?;
    // SAFETY: the kernel reads only the slice, and with these flags only during the call.
    unsafe {
        raw::tcp_send(socket.as_fd().as_raw_fd(), buffer.as_ptr().cast(), buffer.len(), flags)
    }
}

/// Receives into `buffer`, and returns how much. 0 is the end of the stream.
///
/// The socket must outlive the call, so one that has been closed does not compile:
///
/// ```compile_fail,E0505
/// # use std::os::fd::AsFd;
/// # fn misuse(socket: std::net::TcpStream) {
/// let fd = socket.as_fd();
/// drop(socket);
/// ukl_shortcuts::tcp::recv(fd, &mut [0], Default::default());
/// # }
/// ```
///
/// Nor do the flags for sending:
///
/// ```compile_fail,E0308
/// # fn misuse(socket: std::net::TcpStream) {
/// ukl_shortcuts::tcp::recv(&socket, &mut [0], ukl_shortcuts::SendFlags::MORE);
/// # }
/// ```
#[doc(alias = "ukl_tcp_recv")]
#[inline]
pub fn recv(socket: impl AsFd, buffer: &mut [u8], flags: RecvFlags) -> Result<usize> {
    let flags = flags.checked_bits()?;
    // SAFETY: the kernel writes only the slice, which is ours alone, and any bytes suit it.
    unsafe {
        raw::tcp_recv(socket.as_fd().as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), flags)
    }
}

/// Like [`recv`], into memory that need not be initialised.
///
/// ```
/// # use std::io::Write;
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let mut client = std::net::TcpStream::connect(listener.local_addr()?)?;
/// # let (server, _) = listener.accept()?;
/// use std::mem::MaybeUninit;
/// use ukl_shortcuts::{RecvFlags, spare_capacity, tcp};
///
/// client.write_all(b"GET /")?;
/// let mut buffer = [MaybeUninit::uninit(); 4];
/// let (method, _rest) = tcp::recv_uninit(&server, &mut buffer, RecvFlags::WAITALL)?;
/// assert_eq!(method, b"GET ");
///
/// let mut path = Vec::with_capacity(4096);
/// tcp::recv_uninit(&server, spare_capacity(&mut path), RecvFlags::empty())?;
/// assert_eq!(path, b"/");
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline]
pub fn recv_uninit<B: UninitBuffer>(
    socket: impl AsFd,
    buffer: B,
    flags: RecvFlags,
) -> Result<B::Output> {
    let fd = socket.as_fd().as_raw_fd();
    let flags = flags.checked_bits()?;
    // SAFETY: the kernel writes only the range, and with these flags it writes all that it counts.
    unsafe { buffer::fill(buffer, |start, length| raw::tcp_recv(fd, start, length, flags)) }
}

/// Like [`send`], from several buffers in order. It looks at the first 1,024.
#[doc(alias = "ukl_tcp_sendv", alias = "writev", alias = "sendmsg")]
#[inline]
pub fn send_vectored(
    socket: impl AsFd,
    buffers: &[IoSlice<'_>],
    flags: SendFlags,
) -> Result<usize> {
    let count = buffers.len().min(MAX_BUFFERS);
    let flags = flags.checked_bits()?;
    // SAFETY: an IoSlice has the layout of an iovec, and each is a live slice.
    unsafe {
        raw::tcp_send_vectored(socket.as_fd().as_raw_fd(), buffers.as_ptr().cast(), count, flags)
    }
}

/// Like [`recv`], into several buffers in order. It looks at the first 1,024.
#[doc(alias = "ukl_tcp_recvv", alias = "readv", alias = "recvmsg")]
#[inline]
pub fn recv_vectored(
    socket: impl AsFd,
    buffers: &mut [IoSliceMut<'_>],
    flags: RecvFlags,
) -> Result<usize> {
    let count = buffers.len().min(MAX_BUFFERS);
    let flags = flags.checked_bits()?;
    // SAFETY: an IoSliceMut has the layout of an iovec, and each is a slice that is ours alone.
    unsafe {
        raw::tcp_recv_vectored(socket.as_fd().as_raw_fd(), buffers.as_ptr().cast(), count, flags)
    }
}

/// A [`net::TcpStream`] whose [`Read`] and [`Write`] take the shortcut.
///
/// It dereferences to the stream that it wraps, for addresses, options and shutdown.
///
/// ```
/// use std::io::{Read, Write};
/// use ukl_shortcuts::tcp::TcpStream;
///
/// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let mut client = TcpStream::connect(listener.local_addr()?)?;
/// let (accepted, _peer) = listener.accept()?;
/// let mut server = TcpStream::from(accepted);
///
/// client.write_all(b"hello")?;
/// client.shutdown(std::net::Shutdown::Write)?;
/// let mut text = String::new();
/// server.read_to_string(&mut text)?;
/// assert_eq!(text, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpStream(net::TcpStream);

impl TcpStream {
    /// Opens a connection, as [`net::TcpStream::connect`] does.
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        net::TcpStream::connect(address).map(Self)
    }

    /// Another handle to the same connection.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }
}

impl From<net::TcpStream> for TcpStream {
    fn from(stream: net::TcpStream) -> Self {
        Self(stream)
    }
}

impl From<TcpStream> for net::TcpStream {
    fn from(stream: TcpStream) -> Self {
        stream.0
    }
}

impl Deref for TcpStream {
    type Target = net::TcpStream;

    fn deref(&self) -> &net::TcpStream {
        &self.0
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for TcpStream {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// As in std, a shared reference can read and write too.
macro_rules! read_and_write {
    ($($stream:ty),*) => {$(
        impl Read for $stream {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                Ok(recv(&self.0, buffer, RecvFlags::empty())?)
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                Ok(recv_vectored(&self.0, buffers, RecvFlags::empty())?)
            }
        }

        impl Write for $stream {
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
                Ok(send(&self.0, buffer, SendFlags::NOSIGNAL)?)
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                Ok(send_vectored(&self.0, buffers, SendFlags::NOSIGNAL)?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}
read_and_write!(TcpStream, &TcpStream);
