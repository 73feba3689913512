//! passt, a rival to the user-mode network that `--publish` uses.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::Signal;
use ukl_guest::Cable;
use ukl_host::process::{Group, command};
use ukl_host::tools::{Tool, tool};
use ukl_vm::Card;

use crate::bench::network::TAP;
use crate::trial::Trial;

pub const TOOL: Tool = tool("passt", "passt");

/// Where it listens on the host's loopback.
pub const HOST_PORT: u16 = 7001;

const GUEST: &str = "10.0.3.15";
const GATEWAY: &str = "10.0.3.2";

/// It follows the user-mode network and the tap device.
const GUEST_INTERFACE: &str = "eth2";

/// Gives the guest one more interface, behind which passt forwards [`HOST_PORT`] to `port`. That
/// lasts until the result is dropped.
pub fn attach(trial: &mut Trial, port: u16) -> Result<Group> {
    let (guest_end, passt_end) = UnixStream::pair()?;
    trial.flags.experiment.cable = Some(Cable {
        socket: Arc::new(guest_end),
        card: Card::Virtio,
        mac: "52:54:00:12:34:77".into(),
        tap_library: None,
    });
    trial.run_first(&format!("ip address add {GUEST}/24 dev {GUEST_INTERFACE}"));
    trial.run_first(&format!("ip link set {GUEST_INTERFACE} mtu 65520 up"));

    let script = format!(
        "exec passt --foreground --quiet --ipv4-only --interface {TAP} --address {GUEST} \
         --netmask 24 --gateway {GATEWAY} --tcp-ports 127.0.0.1/{HOST_PORT}:{port} --fd 3 3<&0"
    );
    let mut passt = command("sh");
    passt.args(["-c", &script]).stdin(OwnedFd::from(passt_end)).stdout(Stdio::null());
    Group::spawn(&mut passt, Signal::KILL)
}
