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

/// A machine's console, up to the moment that report.c takes clients.
#[track_caller]
pub fn console_until_it_listens(qemu: &mut Running) -> String {
    let mut console = String::new();
    while !console.contains("listening") {
        console += &qemu.expect_line("");
        console.push('\n');
        assert_healthy(&console);
    }
    console
}

/// Waits for a machine to stop by itself, and returns the rest of its console.
#[track_caller]
pub fn console_at_end(mut qemu: Running) -> String {
    let ending = qemu.finish();
    assert_eq!(ending.status, Some(0), "{ending:?}");
    assert_healthy(&ending.stdout);
    ending.stdout
}

#[track_caller]
fn assert_healthy(console: &str) {
    let is_trouble = |line: &str| {
        ukl_guest::is_complaint(line)
            || line.contains("Kernel panic")
            || line.contains("ukl: error")
    };
    assert!(!console.lines().any(is_trouble), "{console}");
}
