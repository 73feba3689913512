//! The times of arrival that a socket can ask for.

use anyhow::Result;
use libc::{SO_TIMESTAMP, SO_TIMESTAMPING, SO_TIMESTAMPNS, SOL_SOCKET, c_int};

use crate::conformance::packets::connection::Offer;
use crate::conformance::packets::scene::Scene;

const RECEIVE_STAMPS: c_int =
    (libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE) as c_int;

/// Reads a request 20 ms after it has come.
fn read_late(scene: &mut Scene) -> Result<()> {
    scene.wait(20)?;
    scene.read_message().map(drop)
}

fn stamp_a_request(scene: &mut Scene, option: c_int, value: c_int) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.set_option(SOL_SOCKET, option, value)?;
    scene.request(10)?;
    read_late(scene)?;
    scene.expect("recvmsg age_us=20000")?;
    // A plain read drops the stamp.
    scene.request(10)?;
    scene.read_exactly(10)
}

pub fn so_timestamp(scene: &mut Scene) -> Result<()> {
    stamp_a_request(scene, SO_TIMESTAMP, 1)
}

pub fn so_timestampns(scene: &mut Scene) -> Result<()> {
    stamp_a_request(scene, SO_TIMESTAMPNS, 1)
}

pub fn so_timestamping(scene: &mut Scene) -> Result<()> {
    stamp_a_request(scene, SO_TIMESTAMPING, RECEIVE_STAMPS)
}

fn ask_after_a_request(scene: &mut Scene, option: c_int, value: c_int) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.request(10)?;
    scene.set_option(SOL_SOCKET, option, value)?;
    read_late(scene)
}

/// The first request comes while no socket wants stamps, and has none. The others come while the
/// first socket does, so Linux stamps them too.
pub fn stamps_asked_for_after_the_request(scene: &mut Scene) -> Result<()> {
    ask_after_a_request(scene, SO_TIMESTAMP, 1)?;
    for (option, value) in [(SO_TIMESTAMP, 1), (SO_TIMESTAMPING, RECEIVE_STAMPS)] {
        ask_after_a_request(scene, option, value)?;
        scene.expect("recvmsg age_us=20000")?;
    }
    Ok(())
}
