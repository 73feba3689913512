//! The file in which the C library finds its name servers.

use std::net::Ipv4Addr;

pub const PATH: &str = "/etc/resolv.conf";

pub fn text(servers: &[Ipv4Addr]) -> String {
    servers.iter().map(|server| format!("nameserver {server}\n")).collect()
}
