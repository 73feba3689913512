//! The halves of a stream. Each wraps tokio's own, and so ends the connection as that does.

use std::error::Error;
use std::fmt;
use std::ops::Deref;

use tokio::net::{self, tcp};

use super::stream::TcpStream;
use super::transfer::{async_read, async_write};

impl TcpStream {
    /// Borrows a half that reads and a half that writes, for use at the same time in one task.
    pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
        let (reader, writer) = self.0.split();
        (ReadHalf(reader), WriteHalf(writer))
    }

    /// Splits the stream into halves that can move to different tasks.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        let (reader, writer) = self.0.into_split();
        (OwnedReadHalf(reader), OwnedWriteHalf(writer))
    }
}

/// The half that reads, from [`TcpStream::split`]. It dereferences to tokio's stream.
#[derive(Debug)]
pub struct ReadHalf<'a>(tcp::ReadHalf<'a>);

/// The half that writes, from [`TcpStream::split`]. It dereferences to tokio's stream.
#[derive(Debug)]
pub struct WriteHalf<'a>(tcp::WriteHalf<'a>);

/// The half that reads, from [`TcpStream::into_split`]. It dereferences to tokio's stream.
#[derive(Debug)]
pub struct OwnedReadHalf(tcp::OwnedReadHalf);

/// The half that writes, from [`TcpStream::into_split`]. It dereferences to tokio's stream.
///
/// Dropping it shuts the connection down for writing.
#[derive(Debug)]
pub struct OwnedWriteHalf(tcp::OwnedWriteHalf);

impl OwnedReadHalf {
    /// Makes one stream of the halves again.
    ///
    /// # Errors
    ///
    /// If they came from different streams. The error holds them both.
    pub fn reunite(self, writer: OwnedWriteHalf) -> Result<TcpStream, ReuniteError> {
        match self.0.reunite(writer.0) {
            Ok(stream) => Ok(stream.into()),
            Err(tcp::ReuniteError(reader, writer)) => {
                Err(ReuniteError(Self(reader), OwnedWriteHalf(writer)))
            }
        }
    }
}

impl OwnedWriteHalf {
    /// The same as [`OwnedReadHalf::reunite`].
    pub fn reunite(self, reader: OwnedReadHalf) -> Result<TcpStream, ReuniteError> {
        reader.reunite(self)
    }

    /// Drops this half, and leaves the connection open for writing until the other has gone too.
    pub fn forget(self) {
        self.0.forget();
    }
}

/// Two halves that could not be reunited, because they came from different streams.
#[derive(Debug)]
pub struct ReuniteError(pub OwnedReadHalf, pub OwnedWriteHalf);

impl fmt::Display for ReuniteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the halves came from different streams")
    }
}

impl Error for ReuniteError {}

macro_rules! deref_to_stream {
    ($($half:ty),*) => {$(
        impl Deref for $half {
            type Target = net::TcpStream;

            fn deref(&self) -> &net::TcpStream {
                self.0.as_ref()
            }
        }
    )*};
}
deref_to_stream!(ReadHalf<'_>, WriteHalf<'_>, OwnedReadHalf, OwnedWriteHalf);

async_read!(ReadHalf<'_>);
async_read!(OwnedReadHalf);
async_write!(WriteHalf<'_>);
async_write!(OwnedWriteHalf);
