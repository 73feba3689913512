//! report.c, the small application of the tests of exports and of DHCP.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use crate::support::*;

/// A new folder that holds report.c.
pub fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("report.c", include_str!("report.c"));
    folder
}

/// Requires that it answers on the host's `port`, from ring 0.
#[track_caller]
pub fn assert_serves(port: u16) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "served from ring 0\n");
}

/// Waits for a machine to stop by itself, with a healthy kernel. Returns the rest of its console.
#[track_caller]
pub fn console_at_end(mut qemu: Running) -> String {
    let ending = qemu.finish();
    assert_eq!(ending.status, Some(0), "{ending:?}");
    let console = ending.stdout.replace('\r', "");
    let is_trouble = |line: &str| ukl_guest::is_complaint(line) || line.contains("Kernel panic");
    assert!(!console.lines().any(is_trouble), "{console}");
    console
}
