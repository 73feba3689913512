//! Reading and writing by the shortcut, for a stream and for its halves.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::task::{Context, Poll, ready};

use tokio::io::{Interest, ReadBuf};
use tokio::net;

use crate::{Errno, SendFlags, raw, tcp};

/// Waits for readiness, then tries `transfer`, which could move up to `wanted` bytes.
fn poll_transfer(
    stream: &net::TcpStream,
    context: &mut Context<'_>,
    interest: Interest,
    wanted: usize,
    mut transfer: impl FnMut() -> crate::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(if interest.is_readable() {
            stream.poll_read_ready(context)
        } else {
            stream.poll_write_ready(context)
        })?;
        let mut result = Err(Errno::AGAIN);
        // WouldBlock is how tokio is told to clear the readiness that it saw before the call.
        // A short transfer clears it too, which saves a call that could only fail.
        let _ = stream.try_io(interest, || {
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

pub(super) fn poll_read(
    stream: &net::TcpStream,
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
    let receive = || unsafe { raw::tcp_recv(stream.as_raw_fd(), start, length, 0) };
    let count = ready!(poll_transfer(stream, context, Interest::READABLE, length, receive))?;
    // SAFETY: the kernel has written that many bytes.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    Poll::Ready(Ok(()))
}

pub(super) fn poll_write(
    stream: &net::TcpStream,
    context: &mut Context<'_>,
    buffer: &[u8],
) -> Poll<io::Result<usize>> {
    poll_transfer(stream, context, Interest::WRITABLE, buffer.len(), || {
        tcp::send(stream, buffer, SendFlags::NOSIGNAL)
    })
}

pub(super) fn poll_write_vectored(
    stream: &net::TcpStream,
    context: &mut Context<'_>,
    buffers: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    // Too many buffers also make a write short, so only EAGAIN shows that the socket is full.
    poll_transfer(stream, context, Interest::WRITABLE, 0, || {
        tcp::send_vectored(stream, buffers, SendFlags::NOSIGNAL)
    })
}

/// Implements `AsyncRead` for a wrapper of one of tokio's types, which dereferences to its stream.
macro_rules! async_read {
    ($wrapper:ty) => {
        impl tokio::io::AsyncRead for $wrapper {
            fn poll_read(
                self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
                buffer: &mut tokio::io::ReadBuf<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                $crate::tokio::transfer::poll_read(&self, context, buffer)
            }
        }
    };
}
pub(super) use async_read;

/// Implements `AsyncWrite` for the same kind of wrapper. Shutting down is left to tokio's type.
macro_rules! async_write {
    ($wrapper:ty) => {
        impl tokio::io::AsyncWrite for $wrapper {
            fn poll_write(
                self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
                buffer: &[u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::tokio::transfer::poll_write(&self, context, buffer)
            }

            fn poll_write_vectored(
                self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
                buffers: &[std::io::IoSlice<'_>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::tokio::transfer::poll_write_vectored(&self, context, buffers)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(
                self: std::pin::Pin<&mut Self>,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn poll_shutdown(
                mut self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::pin::Pin::new(&mut self.0).poll_shutdown(context)
            }
        }
    };
}
pub(super) use async_write;
