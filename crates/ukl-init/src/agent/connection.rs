//! The agent's end of one connection from the host.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use ukl_protocol::{Frame, Reply, Request};

/// One thread reads the requests, and any number may reply.
pub struct Connection {
    socket: UnixStream,
    pub replies: Replies,
}

/// A handle that any thread may reply on.
#[derive(Clone)]
pub struct Replies(Arc<Mutex<UnixStream>>);

impl Connection {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let replies = Replies(Arc::new(Mutex::new(socket.try_clone()?)));
        Ok(Self { socket, replies })
    }

    pub fn receive(&self) -> io::Result<Frame<Request>> {
        Frame::read_from(&self.socket)
    }

    /// Writes out data frames, up to the empty one that ends them.
    pub fn receive_file(&self, destination: &mut dyn Write) -> Result<()> {
        loop {
            let Frame::Data(_, chunk) = self.receive()? else { bail!("it was cut short") };
            if chunk.is_empty() {
                return Ok(());
            }
            destination.write_all(&chunk)?;
        }
    }

    /// Waits for up to `pause`, and says whether the host has stopped waiting for a reply. It
    /// shows that by closing the connection, or by sending anything at all.
    pub fn is_abandoned_within(&self, pause: Duration) -> io::Result<bool> {
        self.socket.set_read_timeout(Some(pause))?;
        let is_abandoned = (&self.socket).read(&mut [0]).is_ok();
        self.socket.set_read_timeout(None)?;
        Ok(is_abandoned)
    }

    pub fn discard_until_closed(&self) -> io::Result<()> {
        io::copy(&mut &self.socket, &mut io::sink())?;
        Ok(())
    }

    /// Closes it, even if other threads still hold [`Replies`].
    pub fn close(self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Both)
    }
}

impl Replies {
    /// Fails once the connection is closed.
    pub fn send(&self, frame: &Frame<Reply>) -> io::Result<()> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        frame.write_to(&*socket)
    }

    /// Sends a reply, if the host is still there to want it.
    pub fn tell(&self, reply: Reply) {
        let _ = self.send(&Frame::Message(reply));
    }
}
