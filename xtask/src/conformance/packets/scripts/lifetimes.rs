//! Short connections, from the first SYN to the last ACK.

use anyhow::Result;

use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::scene::Scene;

/// Connects, and gets a reply that it does not acknowledge yet.
fn ask_once(scene: &mut Scene) -> Result<()> {
    scene.connect(Offer::USUAL)?;
    scene.request(80)?;
    scene.read_exactly(80)?;
    scene.reply(300)
}

/// Leaves the guest's end in TIME-WAIT. Returns the peer's FIN.
fn close_from_the_application(scene: &mut Scene) -> Result<Segment> {
    scene.close()?;
    scene.expect("guest [F.]")?;
    scene.acknowledge()?;
    let fin = scene.connection().fin(0);
    scene.deliver(std::slice::from_ref(&fin))?;
    scene.expect("guest [.] ack=81")?;
    Ok(fin)
}

pub fn the_peer_closes_a_short_connection(scene: &mut Scene) -> Result<()> {
    for _ in 0..3 {
        ask_once(scene)?;
        scene.acknowledge()?;
        scene.send(|peer| peer.fin(0))?;
        scene.read_exactly(0)?;
        scene.close()?;
        scene.expect("guest [F.] ack=81")?;
        scene.acknowledge()?;
        // Nothing is left of the connection.
        scene.send(Connection::ack_all)?;
        scene.expect("guest [R]")?;
    }
    Ok(())
}

pub fn the_application_closes_a_short_connection(scene: &mut Scene) -> Result<()> {
    for _ in 0..3 {
        ask_once(scene)?;
        let fin = close_from_the_application(scene)?;
        scene.wait(600)?;
        scene.deliver(&[fin])?;
        scene.expect("guest [.] ack=81")?;
    }
    Ok(())
}

pub fn both_close_at_once(scene: &mut Scene) -> Result<()> {
    ask_once(scene)?;
    scene.acknowledge()?;
    scene.shut_down(libc::SHUT_WR)?;
    scene.send(|peer| peer.fin(0))?;
    // This is CLOSING.
    scene.expect("state=11")?;
    scene.acknowledge()?;
    scene.expect("state=7")
}

pub fn a_syn_in_time_wait(scene: &mut Scene) -> Result<()> {
    ask_once(scene)?;
    close_from_the_application(scene)?;
    scene.wait(20)?;
    let port = scene.connection().peer_port;
    scene.add_connection(Offer { first_sequence: 100_000, ..Offer::USUAL });
    scene.connection().peer_port = port;
    scene.send(|peer| peer.syn("S"))?;
    scene.expect("guest [S.]")?;
    scene.finish_handshake()?;
    scene.exchange()
}

pub fn a_syn_for_a_closed_port(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.add_connection(Offer::USUAL);
    scene.connection().guest_port += 1;
    scene.send(|peer| peer.syn("S"))?;
    scene.expect("guest [R.] ack=0")?;
    scene.send(|peer| peer.data(10))?;
    scene.expect("guest [R]")
}

pub fn a_lost_syn_ack(scene: &mut Scene) -> Result<()> {
    scene.add_connection(Offer::USUAL);
    scene.send(|peer| peer.syn("S"))?;
    scene.wait(1100)?;
    scene.expect("guest [S.]")?;
    scene.expect_count("TcpExt:TCPSynRetrans")?;
    scene.send(|peer| peer.syn("S"))?;
    scene.expect("guest [S.]")?;
    scene.finish_handshake()?;
    scene.exchange()
}

/// The request ends the handshake, and the FIN too comes before the application accepts.
pub fn a_request_before_accept(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.add_connection(Offer::USUAL);
    scene.send(|peer| peer.syn("S"))?;
    let peer = scene.connection();
    let burst = [peer.data(80), peer.fin(0)];
    scene.deliver(&burst)?;
    scene.connection().fd = Some(scene.call("accept")?.parse()?);
    scene.read_exactly(80)?;
    scene.write(300)?;
    scene.expect("guest len=300 ack=81")?;
    scene.close()?;
    scene.acknowledge()
}

pub fn a_reset_ends_a_handshake(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.add_connection(Offer::USUAL);
    scene.send(|peer| peer.syn("S"))?;
    scene.send(Connection::reset)?;
    scene.expect_count("TcpExt:EmbryonicRsts")?;
    scene.call("accept")?;
    scene.expect("EAGAIN")
}
