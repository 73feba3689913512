//! Waiting until a server in the guest accepts connections.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use ukl_protocol::{Addressing, Interface, Reply};

use super::connection::Connection;

const PAUSE: Duration = Duration::from_millis(20);

/// Replies once `port` accepts a connection at the address to which the host forwards ports. So a
/// server that listens only on loopback does not count.
pub fn wait(interfaces: &[Interface], port: u16, connection: &Connection) -> Result<()> {
    let address = forwarded_address(interfaces).context("the guest has no address to try")?;
    while TcpStream::connect((address, port)).is_err() {
        if connection.is_abandoned_within(PAUSE)? {
            return Ok(());
        }
    }
    connection.replies.tell(Reply::Ready);
    Ok(())
}

/// The host forwards ports to the fallback interface, whose address it chooses.
fn forwarded_address(interfaces: &[Interface]) -> Option<Ipv4Addr> {
    let fallback = interfaces.iter().find(|interface| interface.fallback)?;
    match &fallback.addressing {
        Addressing::Static(lease) => Some(lease.address),
        Addressing::Dhcp => None,
    }
}
