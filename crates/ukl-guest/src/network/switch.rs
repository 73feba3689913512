//! One member's part of a network's switch: between its machine's cable and the others' sockets.
//!
//! Each datagram is an Ethernet frame. An empty one says that a guest has joined.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use byteorder::{NetworkEndian, ReadBytesExt};
use ukl_host::files;

use super::outlet::Outlet;
use super::roster::Roster;

/// A member's hardware address is this, and then its seat.
const MAC_PREFIX: [u8; 5] = [0x06, 0, 10, 0, 3];

/// More than virtio-net's largest frame.
const MAX_FRAME: usize = 68 << 10;

type Listener = Box<dyn Fn() + Send>;

/// It leaves the network when it is dropped.
pub struct Switch(Arc<Port>);

struct Port {
    roster: Arc<Roster>,
    seat: u8,
    socket: UnixDatagram,
    /// Our end of the current boot's cable.
    cable: Mutex<Option<UnixStream>>,
    on_arrival: Mutex<Option<Listener>>,
}

pub fn mac(seat: u8) -> [u8; 6] {
    let mut mac = [seat; 6];
    mac[..MAC_PREFIX.len()].copy_from_slice(&MAC_PREFIX);
    mac
}

impl Switch {
    pub fn start(roster: Arc<Roster>, seat: u8) -> Result<Self> {
        let path = roster.socket_path(seat);
        files::remove(&path)?;
        let socket = UnixDatagram::bind(path)?;
        socket.set_write_timeout(Some(Outlet::PATIENCE))?;
        let port = Arc::new(Port {
            roster,
            seat,
            socket,
            cable: Mutex::default(),
            on_arrival: Mutex::default(),
        });

        let receiver = Arc::clone(&port);
        thread::spawn(move || receiver.receive());
        for other in port.other_seats() {
            let _ = port.socket.send_to(&[], port.roster.socket_path(other));
        }
        Ok(Self(port))
    }

    /// Returns the machine's end of a new cable.
    pub fn plug_in(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        *lock(&self.0.cable) = Some(ours.try_clone()?);
        let port = Arc::clone(&self.0);
        thread::spawn(move || port.transmit(BufReader::new(ours)));
        Ok(theirs)
    }

    /// Calls `listener` now, and whenever a guest joins.
    pub fn follow_arrivals(&self, listener: Listener) {
        let mut on_arrival = lock(&self.0.on_arrival);
        listener();
        *on_arrival = Some(listener);
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }
}

impl Port {
    /// Passes on the machine's frames, until it stops.
    fn transmit(&self, mut cable: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; MAX_FRAME];
        let mut outlets = BTreeMap::new();
        loop {
            let length = cable.read_u32::<NetworkEndian>()? as usize;
            let frame = buffer.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
            cable.read_exact(frame)?;
            let seats = match frame.strip_prefix(&MAC_PREFIX) {
                Some(&[seat, ..]) => vec![seat],
                _ => self.other_seats(),
            };
            for seat in seats {
                let outlet = match outlets.entry(seat) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(Outlet::new(self.roster.socket_path(seat))?),
                };
                outlet.send(frame)?;
            }
        }
    }

    /// Gives the machine the others' frames, until the socket is shut down.
    fn receive(&self) -> io::Result<()> {
        let mut buffer = vec![0; MAX_FRAME];
        loop {
            match self.socket.recv_from(&mut buffer)? {
                (0, sender) if sender.is_unnamed() => return Ok(()),
                (0, _) => lock(&self.on_arrival).iter().for_each(|listener| listener()),
                (length, _) => self.deliver(&buffer[..length]),
            }
        }
    }

    /// A frame that comes between two boots is lost, as on any network.
    fn deliver(&self, frame: &[u8]) {
        if let Some(cable) = &mut *lock(&self.cable) {
            let _ = cable.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat());
        }
    }

    fn other_seats(&self) -> Vec<u8> {
        self.roster.names().into_keys().filter(|&seat| seat != self.seat).collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
