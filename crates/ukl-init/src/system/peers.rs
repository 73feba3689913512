//! The names of the guests on a private network, in /etc/hosts.

use std::fs;

use anyhow::{Context, Result};
use ukl_protocol::Peers;

const HOSTS: &str = "/etc/hosts";
const DRAFT: &str = "/etc/.hosts.new";

/// It tells our lines from the user's.
const MARK: &str = " # on the private network";

/// Replaces our lines, so that a reader sees either the old file or the new.
pub fn record(peers: &Peers) -> Result<()> {
    let old = fs::read(HOSTS).context(HOSTS)?;
    let lines = old.split(|&byte| byte == b'\n');
    let mut new = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.ends_with(MARK.as_bytes())) {
        new.extend([line, b"\n"].concat());
    }
    for (address, name) in peers {
        new.extend(format!("{address} {name}{MARK}\n").bytes());
    }
    fs::write(DRAFT, new).and_then(|()| fs::rename(DRAFT, HOSTS)).context(HOSTS)
}
