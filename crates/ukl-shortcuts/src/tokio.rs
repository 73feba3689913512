//! A stream and a listener for tokio. Tokio still waits for readiness; only the transfers take
//! the shortcut.
//!
//! With the `axum` feature, `axum::serve` takes the listener.
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use ukl_shortcuts::tokio::{TcpListener, TcpStream};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let listener = TcpListener::bind("127.0.0.1:0").await?;
//! let mut client = TcpStream::connect(listener.local_addr()?).await?;
//! let (mut server, _) = listener.accept().await?;
//!
//! client.write_u32(7).await?;
//! assert_eq!(server.read_u32().await?, 7);
//! # Ok(())
//! # }
//! ```

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{self, ToSocketAddrs};

use crate::{Errno, SendFlags, raw, tcp};

/// A [`net::TcpListener`] that accepts [`TcpStream`]s.
#[derive(Debug)]
pub struct TcpListener(net::TcpListener);

impl TcpListener {
    /// Listens on `address`.
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        net::TcpListener::bind(address).await.map(Self)
    }

    /// Waits for a connection, and returns it with the peer's address.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.0.accept().await.map(|(stream, peer)| (TcpStream(stream), peer))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl From<net::TcpListener> for TcpListener {
    fn from(listener: net::TcpListener) -> Self {
        Self(listener)
    }
}

#[cfg(feature = "axum")]
impl axum::serve::Listener for TcpListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
        (TcpStream(stream), peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A [`net::TcpStream`] whose [`AsyncRead`] and [`AsyncWrite`] take the shortcut.
///
/// It dereferences to the stream that it wraps, for addresses and options.
#[derive(Debug)]
pub struct TcpStream(net::TcpStream);

impl TcpStream {
    /// Opens a connection.
    pub async fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        net::TcpStream::connect(address).await.map(Self)
    }

    /// Waits for readiness, then tries `transfer`, which could move up to `wanted` bytes.
    fn poll_transfer(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        wanted: usize,
        mut transfer: impl FnMut() -> crate::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(if interest.is_readable() {
                self.0.poll_read_ready(context)
            } else {
                self.0.poll_write_ready(context)
            })?;
            let mut result = Err(Errno::AGAIN);
            // WouldBlock is how tokio is told to clear the readiness that it saw before the call.
            // A short transfer clears it too, which saves a call that could only fail.
            let _ = self.0.try_io(interest, || {
                result = transfer();
                let drained = match result {
                    Ok(count) => (1..wanted).contains(&count),
                    Err(errno) => errno == Errno::AGAIN,
                };
                if drained { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            if result != Err(Errno::AGAIN) {
                return Poll::Ready(Ok(result?));
            }
        }
    }
}

impl From<net::TcpStream> for TcpStream {
    fn from(stream: net::TcpStream) -> Self {
        Self(stream)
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

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // SAFETY: only the kernel writes to the slice, and it writes only initialised bytes.
        let unfilled = unsafe { buffer.unfilled_mut() };
        let start = unfilled.as_mut_ptr().cast();
        let length = unfilled.len();
        if length == 0 {
            return Poll::Ready(Ok(()));
        }
        // SAFETY: the range is that slice, which stays borrowed.
        let receive = || unsafe { raw::tcp_recv(self.0.as_raw_fd(), start, length, 0) };
        let count = ready!(self.poll_transfer(context, Interest::READABLE, length, receive))?;
        // SAFETY: the kernel has written that many bytes.
        unsafe { buffer.assume_init(count) };
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_transfer(context, Interest::WRITABLE, buffer.len(), || {
            tcp::send(&self.0, buffer, SendFlags::NOSIGNAL)
        })
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // Too many buffers also make a write short, so only EAGAIN shows that the socket is full.
        self.poll_transfer(context, Interest::WRITABLE, 0, || {
            tcp::send_vectored(&self.0, buffers, SendFlags::NOSIGNAL)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
