//! Tunnels: numbered byte streams through the port, one for each agent connection.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

const CHUNK_SIZE: usize = 32 << 10;

/// One end's open tunnels. Each relays a socket to its twin at the other end.
///
/// They share the port with all else, so each connection must bound what it leaves unread.
#[derive(Clone, Default)]
pub struct Tunnels(Arc<Mutex<HashMap<u32, Arc<UnixStream>>>>);

impl Tunnels {
    /// Passes what is written to `socket`'s peer to `send`, and at the end an empty chunk.
    pub fn open(&self, number: u32, socket: UnixStream, send: impl Fn(Vec<u8>) + Send + 'static) {
        let socket = Arc::new(socket);
        self.sockets().insert(number, socket.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_SIZE];
            while let Ok(count @ 1..) = (&*socket).read(&mut buffer) {
                send(buffer[..count].to_vec());
            }
            send(Vec::new());
        });
    }

    /// Whether the other end may still send on `number`.
    pub fn is_open(&self, number: u32) -> bool {
        self.sockets().contains_key(&number)
    }

    /// Hands over bytes from the other end. None at all closes the tunnel.
    pub fn deliver(&self, number: u32, bytes: &[u8]) {
        if bytes.is_empty() {
            self.close(number);
            return;
        }
        // The write may block, so it is made without the lock.
        let Some(socket) = self.sockets().get(&number).cloned() else { return };
        // A failure means that the reader has gone, which its own thread reports.
        let _ = (&*socket).write_all(bytes);
    }

    /// Ends every tunnel, because the other end has gone.
    pub fn close_all(&self) {
        for (_, socket) in self.sockets().drain() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn close(&self, number: u32) {
        if let Some(socket) = self.sockets().remove(&number) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn sockets(&self) -> MutexGuard<'_, HashMap<u32, Arc<UnixStream>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
