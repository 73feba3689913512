//! The benchmark's own network: a tap device, with the host's Linux as the guest's peer.
//!
//! It is in a network namespace, inside a user namespace, so it needs no root and nothing else
//! can reach it.

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Error, Result};
use ukl_guest::{Addressing, Lease};
use ukl_host::cache::DIR_VARIABLE;
use ukl_host::process::{command, output};
use ukl_host::tools::{self, Tool, tool};
use ukl_host::{Cache, this_program};

use crate::trial::Trial;

pub const TOOLS: &[Tool] = &[tool("ip", "iproute2"), tool("unshare", "util-linux")];

pub const GUEST_V4: Ipv4Addr = Ipv4Addr::new(192, 168, 77, 2);
pub const GUEST_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x77, 0, 0, 0, 0, 0, 2);

pub const TAP: &str = "tap0";

/// The tap device's name in the guest, where the user-mode network comes first.
pub const GUEST_INTERFACE: &str = "eth1";

/// Set in the copy of this program that runs in the namespace.
const INSIDE: &str = "UKL_BENCH_IN_NAMESPACE";

pub fn is_entered() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Refuses a host on which this user cannot have such a network.
pub fn check() -> Result<()> {
    let tun = File::options().read(true).write(true).open("/dev/net/tun");
    tun.context("the servers' benchmarks need to open /dev/net/tun")?;
    output(unshare().arg("true")).context("the servers' benchmarks need a user namespace")?;
    Ok(())
}

/// Replaces this process with the same command in a new namespace, where nothing can be downloaded.
/// It returns only if that fails.
pub fn become_inner_run(cache: &Cache) -> Error {
    let program = match this_program::path() {
        Ok(program) => program,
        Err(error) => return error,
    };
    let mut inner = unshare();
    // Its user is root, whose default cache could be another.
    inner.env(INSIDE, "1").env(DIR_VARIABLE, cache.root());
    Error::from(inner.arg(program).args(env::args_os().skip(1)).exec())
        .context("cannot run unshare")
}

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "--map-root-user", "--net"]);
    unshare
}

/// Makes the tap device, once inside.
pub fn set_up() -> Result<()> {
    let ip = tools::locate("ip")?;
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
    // A connection for each request would otherwise leave every port in TIME_WAIT.
    Ok(fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1")?)
}

/// Puts a guest on the tap device.
pub fn attach(trial: &mut Trial) {
    let lease = Lease { address: GUEST_V4, prefix: 24, gateway: None, dns: Vec::new() };
    trial.flags.tap = Some(TAP.into());
    trial.flags.ip = Some(Addressing::Static(lease));
    trial.flags.programs.push("ip".into());
    trial.run_first(&format!("ip address add {GUEST_V6}/64 dev {GUEST_INTERFACE} nodad"));
}
