//! Published ports.
//!
//! A port is reserved before the build, so that a clash is reported at once. QEMU gets it only
//! when the guest's network is up: a connection that came earlier would stall for seconds.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use ukl_manifest::Publish;
use ukl_protocol::user_network;

use crate::monitor::Monitor;
use crate::qemu::NETDEV;

const BACKLOG: i32 = 4096;

/// Ports that this process holds until the guest is ready for them.
#[derive(Debug, Default)]
pub struct Ports(Vec<(Publish, Option<OwnedFd>)>);

impl Ports {
    /// Takes the host's ports. Port 0 takes any that is free.
    pub fn reserve(wanted: &[Publish]) -> Result<Self> {
        let reserve = |publish: &Publish| -> Result<_> {
            let socket =
                bind(publish).with_context(|| format!("cannot publish on {}", publish.host))?;
            let host = net::getsockname(&socket)?.try_into()?;
            Ok((Publish { host, ..*publish }, Some(socket)))
        };
        Ok(Self(wanted.iter().map(reserve).collect::<Result<_>>()?))
    }

    /// The mappings, with the ports that were taken.
    pub fn mappings(&self) -> Vec<Publish> {
        self.0.iter().map(|(publish, _)| *publish).collect()
    }

    /// The ports for one boot: those that are held, and after that the same ones again.
    pub(crate) fn take(&mut self) -> Result<Self> {
        if self.0.iter().any(|(_, socket)| socket.is_none()) {
            return Self::reserve(&self.mappings());
        }
        Ok(Self(self.0.iter_mut().map(|(publish, socket)| (*publish, socket.take())).collect()))
    }

    /// Hands the ports to QEMU.
    pub(crate) fn open(self, monitor: &mut Monitor) -> Result<()> {
        for (Publish { host, guest, udp }, socket) in self.0 {
            drop(socket);
            let (protocol, address) = (if udp { "udp" } else { "tcp" }, user_network::GUEST);
            let refusal = monitor
                .human(&format!("hostfwd_add {NETDEV} {protocol}:{host}-{address}:{guest}"))?;
            ensure!(refusal.is_empty(), "cannot publish on {host}, which is now in use: {refusal}");
        }
        Ok(())
    }
}

fn bind(publish: &Publish) -> io::Result<OwnedFd> {
    let kind = if publish.udp { SocketType::DGRAM } else { SocketType::STREAM };
    let socket = net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
    // Reuse lets us past the last run's closed connections. Turning it off again keeps others
    // out, without listening for connections that nobody would answer.
    sockopt::set_socket_reuseaddr(&socket, !publish.udp)?;
    net::bind(&socket, &publish.host)?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    Ok(socket)
}

/// QEMU listens with a backlog of 1, which stalls a burst of connections for tens of seconds.
/// Listening again, on a copy of its socket, raises that.
pub(crate) fn raise_backlogs(qemu: Pid, addresses: &[SocketAddr]) -> Result<()> {
    let process = pidfd_open(qemu, PidfdFlags::empty())?;
    for entry in fs::read_dir(format!("/proc/{}/fd", qemu.as_raw_nonzero()))? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        let fd = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            Err(rustix::io::Errno::BADF) => continue,
            other => other.context("pidfd_getfd")?,
        };
        let address = net::getsockname(&fd).ok().and_then(|it| SocketAddr::try_from(it).ok());
        if address.is_some_and(|it| addresses.contains(&it)) && sockopt::socket_acceptconn(&fd)? {
            net::listen(&fd, BACKLOG)?;
        }
    }
    Ok(())
}
