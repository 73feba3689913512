//! A TCP port on an IPv6 address. The monitor listens only on IPv4, so this passes connections on.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::{self, sockopt};

/// The pause after a connection could not be taken, as when descriptors have run out.
const PAUSE: Duration = Duration::from_millis(50);

/// It takes connections until it is dropped.
#[derive(Debug)]
pub struct Relay(Arc<TcpListener>);

impl Relay {
    /// Listens on the bound `socket`, and joins each connection to one with `target`.
    pub fn start(socket: OwnedFd, target: SocketAddr) -> io::Result<Self> {
        // The next boot must get past this one's closed connections.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::listen(&socket, i32::MAX)?;
        let listener = Arc::new(TcpListener::from(socket));
        let relay = Self(Arc::clone(&listener));
        thread::spawn(move || {
            for client in listener.incoming() {
                match client {
                    Ok(client) => drop(thread::Builder::new().spawn(move || join(&client, target))),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(PAUSE),
                }
            }
        });
        Ok(relay)
    }
}

impl Drop for Relay {
    /// This makes `accept` fail with `EINVAL`.
    fn drop(&mut self) {
        let _ = net::shutdown(&*self.0, net::Shutdown::Both);
    }
}

fn join(client: &TcpStream, target: SocketAddr) -> io::Result<()> {
    let server = TcpStream::connect(target)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || copy(client, &server))?;
        copy(&server, client);
        Ok(())
    })
}

/// An end of input is passed on, and the other direction stays open. An error ends both.
fn copy(mut from: &TcpStream, mut to: &TcpStream) {
    if io::copy(&mut from, &mut to).is_ok() {
        let _ = to.shutdown(Shutdown::Write);
    } else {
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    }
}
