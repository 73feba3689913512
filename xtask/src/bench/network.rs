//! The benchmark's own network: a tap device, with the host's Linux as the guest's peer.
//!
//! It is in a network namespace, inside a user namespace, so it needs no privilege and nothing
//! else can reach it.

use std::env;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::Command;

use anyhow::{Context, Result};
use ukl_guest::{Addressing, Flags, Lease};
use ukl_host::process::{command, output};
use ukl_host::tools::{self, Tool, tool};

pub const TOOLS: &[Tool] = &[tool("ip", "iproute2"), tool("unshare", "util-linux")];

pub const GUEST_V4: Ipv4Addr = Ipv4Addr::new(192, 168, 77, 2);
pub const GUEST_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x77, 0, 0, 0, 0, 0, 2);

const TAP: &str = "tap0";

/// The tap device's name in the guest, where the user-mode network comes first.
const GUEST_INTERFACE: &str = "eth1";

/// Set in the copy of this program that runs in the namespace.
const INSIDE: &str = "UKL_BENCH_IN_NAMESPACE";

pub fn is_entered() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs this whole command again, in a new namespace. Nothing can be downloaded there.
pub fn run_again_inside() -> Result<()> {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--net"]);
        unshare
    };
    output(unshare().arg("true")).context("the servers' benchmarks need a user namespace")?;
    crate::run(unshare().arg(env::current_exe()?).args(env::args_os().skip(1)).env(INSIDE, "1"))
}

/// Makes the tap device, once inside.
pub fn set_up() -> Result<()> {
    let ip = tools::find("ip").context("`ip` is not installed")?;
    for words in [
        "link set lo up".to_owned(),
        format!("tuntap add {TAP} mode tap"),
        format!("address add 192.168.77.1/24 dev {TAP}"),
        format!("address add fd00:77::1/64 dev {TAP} nodad"),
        // The default would drop a burst from thousands of connections.
        format!("link set {TAP} txqueuelen 20000 up"),
    ] {
        output(command(&ip).args(words.split(' '))).context("cannot make a tap device")?;
    }
    Ok(())
}

/// Puts a guest on the tap device.
pub fn attach(flags: &mut Flags) {
    let lease = Lease { address: GUEST_V4, prefix: 24, gateway: None, dns: Vec::new() };
    flags.tap = Some(TAP.into());
    flags.ip = Some(Addressing::Static(lease));
    flags.programs.push("ip".into());
    flags.beside.push(format!("ip address add {GUEST_V6}/64 dev {GUEST_INTERFACE} nodad").into());
}
