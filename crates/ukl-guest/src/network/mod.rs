//! Private networks, on which one user's guests reach each other by name, with no privilege.
//!
//! A network is a folder, and has no process of its own. Each member's `run` passes its guest's
//! frames straight to the others'.

mod outlet;
mod roster;
mod switch;

use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use ukl_protocol::{Addressing, Interface, Lease, Peers};

use self::roster::{Roster, Seat};
use self::switch::Switch;
use crate::Membership;

/// A guest's place on a network, which it keeps across its boots.
pub struct Member {
    roster: Arc<Roster>,
    seat: Seat,
    switch: Switch,
}

impl Member {
    pub fn join(Membership { network, name }: &Membership) -> Result<Self> {
        let failure = || format!("cannot join the network {network}");
        let roster = Arc::new(Roster::open(network).with_context(failure)?);
        let seat = roster.take_seat(name).with_context(failure)?;
        let switch = Switch::start(Arc::clone(&roster), seat.number).with_context(failure)?;
        Ok(Self { roster, seat, switch })
    }

    /// The guest's hardware address.
    pub fn mac(&self) -> String {
        switch::mac(self.seat.number).map(|byte| format!("{byte:02x}")).join(":")
    }

    /// The guest's interface, as init configures it.
    pub fn interface(&self) -> Interface {
        let address = address(self.seat.number);
        let lease = Lease { address, prefix: 24, gateway: None, dns: Vec::new() };
        Interface { mac: Some(self.mac()), addressing: Addressing::Static(lease), fallback: false }
    }

    /// Every guest that has joined, this one included.
    pub fn peers(&self) -> Peers {
        peers(&self.roster)
    }

    /// The machine's end of a new cable, which takes the place of the last boot's.
    pub fn plug_in(&self) -> Result<UnixStream> {
        Ok(self.switch.plug_in()?)
    }

    /// Gives `listener` the peers now, and whenever another joins. It takes the place of the last.
    pub fn follow_peers(&self, listener: impl Fn(Peers) + Send + 'static) {
        let roster = Arc::clone(&self.roster);
        self.switch.follow_arrivals(Box::new(move || listener(peers(&roster))));
    }
}

fn peers(roster: &Roster) -> Peers {
    roster.names().into_iter().map(|(number, name)| (address(number), name)).collect()
}

fn address(seat: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 3, seat)
}
