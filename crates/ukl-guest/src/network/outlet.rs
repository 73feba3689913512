//! The way to one other member of a network.
//!
//! Unread datagrams count against the socket that sent them. So each member is sent to from a
//! socket of its own, and one that has stalled holds up no other.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

pub struct Outlet {
    socket: UnixDatagram,
    path: PathBuf,
    /// Whether its member has had its time to take the last frame, and has not.
    is_stalled: bool,
}

impl Outlet {
    /// A frame for a member that takes none for this long is dropped.
    pub const PATIENCE: Duration = Duration::from_millis(100);

    pub fn new(path: PathBuf) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Self::PATIENCE))?;
        Ok(Self { socket, path, is_stalled: false })
    }

    /// A frame for a guest that has stopped or stalled is lost, which is no error.
    pub fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        let sent = self.socket.send_to(frame, &self.path);
        let is_stalled = sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if is_stalled != self.is_stalled {
            self.socket.set_nonblocking(is_stalled)?;
            self.is_stalled = is_stalled;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_reads_nothing_loses_frames_until_it_reads_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("member");
        let member = UnixDatagram::bind(&path).unwrap();
        let mut outlet = Outlet::new(path).unwrap();
        for _ in 0..1_000 {
            outlet.send(&[0; 1500]).unwrap();
        }
        assert!(outlet.is_stalled);

        let mut frame = [0; 1500];
        member.set_nonblocking(true).unwrap();
        while member.recv(&mut frame).is_ok() {}
        outlet.send(b"again").unwrap();
        assert!(!outlet.is_stalled);
        assert_eq!(member.recv(&mut frame).unwrap(), b"again".len());
    }
}
