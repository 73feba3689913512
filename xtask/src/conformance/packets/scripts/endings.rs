//! FIN, RST and urgent data, beside requests and replies.

use anyhow::Result;

use crate::conformance::packets::connection::{Connection, Offer, Segment};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::ALL;

pub fn a_request_with_fin(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.counted("requests", |scene| scene.send(|peer| peer.fin(10)))?;
    scene.read_exactly(10)?;
    scene.read_exactly(0)?;
    scene.write(10)?;
    scene.expect("guest len=10 ack=31")?;
    scene.close()?;
    scene.acknowledge()
}

pub fn fin_behind_an_unread_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.request(10)?;
    scene.send(|peer| peer.fin(0))?;
    scene.read_exactly(10)?;
    scene.read_exactly(0)?;
    scene.expect(&format!("epoll={}", libc::EPOLLIN | libc::EPOLLRDHUP))
}

pub fn fin_overtakes_a_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let request = scene.connection().data(10);
    scene.send(|peer| peer.fin(0))?;
    scene.counted("requests", |scene| scene.deliver(&[request]))?;
    scene.expect("guest ack=31")?;
    scene.read_exactly(10)
}

pub fn close_behind_a_lost_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.lose(1);
    scene.reply(10)?;
    scene.close()?;
    scene.expect("guest [F.] seq=40")?;
    scene.acknowledge()?;
    scene.wait(300)?;
    scene.expect_count("Tcp:RetransSegs")?;
    scene.acknowledge()?;
    let fin = scene.connection().fin(0);
    scene.deliver(std::slice::from_ref(&fin))?;
    // This copy finds the socket in TIME-WAIT.
    scene.deliver(&[fin])?;
    scene.expect("guest [.] ack=21")
}

pub fn close_with_a_request_unread(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.request(10)?;
    scene.close()?;
    scene.expect("guest [R.]")?;
    scene.send(|peer| peer.data(10))?;
    scene.expect("guest [R]")
}

pub fn a_request_after_shutdown(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.shut_down(libc::SHUT_WR)?;
    scene.write(10)?;
    scene.expect("EPIPE")?;
    scene.request(10)?;
    scene.read_exactly(10)
}

pub fn a_reply_after_reading_is_shut_down(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.shut_down(libc::SHUT_RD)?;
    scene.read_exactly(0)?;
    scene.exchange()
}

pub fn reset_behind_a_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let peer = scene.connection();
    let burst = [peer.data(10), peer.reset()];
    scene.counted("requests", |scene| scene.deliver(&burst))?;
    scene.read(ALL)?;
    scene.write(10)?;
    scene.expect("ECONNRESET")
}

pub fn reset_with_a_reply_in_flight(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.reply(10)?;
    scene.counted("requests", |scene| {
        scene.send(|peer| Segment { flags: "RP.", ..peer.data(10) })
    })?;
    scene.wait(300)?;
    scene.read_exactly(0)?;
    scene.expect("ECONNRESET")
}

pub fn a_forged_reset_and_syn(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.send(|peer| Segment { flags: "RP", offset: 500, ..peer.empty() })?;
    scene.expect_count("TcpExt:TCPChallengeACK")?;
    scene.send(|peer| Segment { flags: "SP.", ..peer.empty() })?;
    scene.expect_count("TcpExt:TCPSYNChallenge")?;
    scene.exchange()
}

/// Ten bytes, of which the fifth is urgent.
fn send_urgent(scene: &mut Scene) -> Result<()> {
    let urgent = |peer: &mut Connection| Segment { flags: "UP.", urgent: 5, ..peer.data(10) };
    scene.counted("requests", |scene| scene.send(urgent))
}

pub fn an_urgent_request(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    send_urgent(scene)?;
    scene.read_exactly(4)?;
    scene.read_with("recv", 1, libc::MSG_OOB)?;
    scene.read_exactly(5)?;
    scene.exchange()
}

pub fn an_urgent_request_in_line(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(libc::SOL_SOCKET, libc::SO_OOBINLINE, 1)?;
    send_urgent(scene)?;
    scene.read_exactly(4)?;
    scene.read_exactly(6)?;
    scene.exchange()
}

pub fn an_urgent_reply(scene: &mut Scene) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.write_with("send", 10, libc::MSG_OOB)?;
    scene.expect("guest [PU.] urgent=10")?;
    scene.write(10)?;
    scene.settle()?;
    scene.exchange()
}
