//! Published ports.
//!
//! A port is reserved before the build, so that a clash is reported at once. The monitor gets it
//! only when the guest's network is up: a connection that came earlier would stall for seconds.

mod relay;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use ukl_manifest::Publish;
use ukl_protocol::user_network;
use ukl_vm::{Forward, Monitor};

use self::relay::Relay;

/// Ports that this process holds until the guest is ready for them.
#[derive(Debug)]
pub struct Ports {
    mappings: Vec<Publish>,
    /// A bound socket for each mapping, until they have been handed on.
    sockets: Option<Vec<OwnedFd>>,
    /// One for each IPv6 address, from then on.
    relays: Vec<Relay>,
}

impl Ports {
    /// Takes the host's ports. Port 0 takes any that is free.
    pub fn reserve(wanted: &[Publish]) -> Result<Self> {
        let mut mappings = Vec::new();
        let mut sockets = Vec::new();
        for publish in wanted {
            let socket =
                bind(publish).with_context(|| format!("cannot publish on {}", publish.host))?;
            let host = net::getsockname(&socket)?.try_into()?;
            mappings.push(Publish { host, ..*publish });
            sockets.push(socket);
        }
        Ok(Self { mappings, sockets: Some(sockets), relays: Vec::new() })
    }

    /// The mappings, with the ports that were taken.
    pub fn mappings(&self) -> Vec<Publish> {
        self.mappings.clone()
    }

    /// The ports for one boot: those that are held, and after that the same ones again.
    pub fn take(&mut self) -> Result<Self> {
        match self.sockets.take() {
            Some(sockets) => {
                Ok(Self { mappings: self.mappings(), sockets: Some(sockets), relays: Vec::new() })
            }
            None => Self::reserve(&self.mappings),
        }
    }

    /// Hands the ports to the monitor. Returns its first warning.
    pub fn open(&mut self, monitor: &dyn Monitor) -> Result<Option<String>> {
        let sockets = self.sockets.take().unwrap_or_default();
        let mut first_warning = None;
        for (&Publish { host, guest, udp }, socket) in self.mappings.iter().zip(sockets) {
            let host = if host.is_ipv6() {
                let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
                self.relays.push(Relay::start(socket, free_port)?);
                free_port
            } else {
                drop(socket);
                host
            };
            let guest = SocketAddrV4::new(user_network::GUEST, guest);
            let warning = monitor.forward(Forward { host, guest, udp })?;
            first_warning = first_warning.or(warning);
        }
        Ok(first_warning)
    }
}

/// The guest's side of each TCP port among `mappings`.
pub fn guest_tcp_ports(mappings: &[Publish]) -> Vec<u16> {
    mappings.iter().filter(|port| !port.udp).map(|port| port.guest).collect()
}

fn bind(publish: &Publish) -> io::Result<OwnedFd> {
    let kind = if publish.udp { SocketType::DGRAM } else { SocketType::STREAM };
    let family = if publish.host.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    if publish.host.is_ipv6() {
        // The same port may be published on IPv4 too.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    // Reuse lets us past the last run's closed connections. Turning it off again keeps others
    // out, without listening for connections that nobody would answer.
    sockopt::set_socket_reuseaddr(&socket, !publish.udp)?;
    net::bind(&socket, &publish.host)?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    Ok(socket)
}
