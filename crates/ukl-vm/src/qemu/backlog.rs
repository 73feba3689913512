//! QEMU listens with a backlog of 1, which stalls a burst of connections for tens of seconds.
//! Listening again, on a copy of its socket, raises that.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::{self, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const BACKLOG: i32 = 4096;

/// Raises the backlog of the socket on which `qemu` listens at `address`.
pub fn raise(qemu: Pid, address: SocketAddr) -> Result<()> {
    let process = pidfd_open(qemu, PidfdFlags::empty())?;
    for entry in fs::read_dir(format!("/proc/{}/fd", qemu.as_raw_nonzero()))? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        let descriptor = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            // QEMU has closed it meanwhile.
            Err(Errno::BADF) => continue,
            other => other.context("pidfd_getfd")?,
        };
        if local_address(&descriptor) == Some(address) && sockopt::socket_acceptconn(&descriptor)? {
            net::listen(&descriptor, BACKLOG)?;
        }
    }
    Ok(())
}

/// Its address, if it is an internet socket.
fn local_address(descriptor: &OwnedFd) -> Option<SocketAddr> {
    net::getsockname(descriptor).ok()?.try_into().ok()
}
