use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use tokio::net::{self, ToSocketAddrs};

use super::transfer::{async_read, async_write};

/// A [`net::TcpStream`] whose [`AsyncRead`](tokio::io::AsyncRead) and
/// [`AsyncWrite`](tokio::io::AsyncWrite) take the shortcut.
///
/// It dereferences to the stream that it wraps, for addresses and options.
#[derive(Debug)]
pub struct TcpStream(pub(super) net::TcpStream);

impl TcpStream {
    /// Opens a connection.
    pub async fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        net::TcpStream::connect(address).await.map(Self)
    }

    /// Takes over a stream from std, which must already be non-blocking.
    ///
    /// # Panics
    ///
    /// As [`net::TcpStream::from_std`] does, such as outside a runtime.
    #[track_caller]
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        net::TcpStream::from_std(stream).map(Self)
    }

    /// Takes the stream out of the runtime. It stays non-blocking.
    pub fn into_std(self) -> io::Result<std::net::TcpStream> {
        self.0.into_std()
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

impl TryFrom<std::net::TcpStream> for TcpStream {
    type Error = io::Error;

    /// The same as [`TcpStream::from_std`].
    fn try_from(stream: std::net::TcpStream) -> io::Result<Self> {
        Self::from_std(stream)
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

async_read!(TcpStream);
async_write!(TcpStream);
