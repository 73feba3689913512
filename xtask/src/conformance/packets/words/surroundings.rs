//! What happens around the peer and the application.

use anyhow::{Result, ensure};

use crate::conformance::packets::frames;
use crate::conformance::packets::rig::Link;
use crate::conformance::packets::scene::{MILLISECONDS_PER_TICK, Scene};

impl Scene<'_, '_> {
    /// Lets the guest's time pass.
    pub fn wait(&mut self, milliseconds: u32) -> Result<()> {
        let ticks = milliseconds.div_ceil(MILLISECONDS_PER_TICK);
        let can_drain = u8::from(self.rig.link() == Link::Up);
        self.call(&format!("tick {ticks} {can_drain}")).map(drop)
    }

    pub fn set_link(&mut self, link: Link) -> Result<()> {
        self.note(format!("the link is {link:?}"));
        self.rig.set_link(link)?;
        self.step(&[], &[]).map(drop)
    }

    pub fn set_mtu(&mut self, mtu: u32) -> Result<()> {
        ensure!(self.call(&format!("mtu {mtu}"))? == "0", "the interface refused the MTU {mtu}");
        Ok(())
    }

    /// A router reports that the guest's last packet with data was larger than `mtu`.
    pub fn report_too_big(&mut self, mtu: u32) -> Result<()> {
        self.note(format!("a router's MTU is {mtu}"));
        let frame = frames::too_big(self.gateway, &self.connections[self.current].last_quote, mtu);
        self.step(&[frame], &[]).map(drop)
    }

    /// The peer gets another hardware address, and tells the guest by asking for the guest's.
    pub fn change_peer_mac(&mut self) -> Result<()> {
        self.peer.mac.0[1] += 1;
        self.note(format!("the peer is now at {}", self.peer.mac));
        self.step(&[frames::who_has(self.peer)], &[]).map(drop)
    }

    /// From now on, the guest's route to the peer is through the gateway.
    pub fn route_through_gateway(&mut self) -> Result<()> {
        let peer = self.peer.number();
        let gateway = self.gateway.number();
        self.call(&format!("add_route {peer} {gateway}")).map(drop)
    }
}
