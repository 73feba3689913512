//! A shortcut is off while a function of Linux that it stands in for awaits review.
//!
//! Another source would mean compiling all of Linux. These tests give the build another list, in
//! which a function has another hash. To the build that is the same, and few files are recompiled.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::guests::Guests;
use crate::support::*;

const WARNING: &str = "warning: some fast paths are off";

/// The messages that a guest must echo.
const MESSAGES: u64 = 200;

/// Writes the file `list`, by which Linux has changed `functions` since their review.
fn write_list(folder: &Folder, functions: &[&str]) {
    let mut list = fs::read_to_string(checkout().join("kernel/reviewed.txt")).unwrap();
    for function in functions {
        let named = format!(" {function} ");
        let (_, after_name) = list.split_once(&named).unwrap();
        let hashes = after_name.lines().next().unwrap();
        list = list.replace(&format!("{named}{hashes}"), &format!("{named}6.12.0=older"));
    }
    folder.write("list", list);
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    stream
}

/// Has the `echo` example, run with `flags`, return its messages. Returns /proc/ukl after that.
fn counters_after_echoes(guests: &Guests, flags: &str) -> String {
    guests.start(7000, &format!("echo {flags}"));
    let mut stream = connect(guests.port);
    for number in 0..MESSAGES {
        let sent = format!("message {number}").into_bytes();
        let mut received = vec![0; sent.len()];
        stream.write_all(&sent).unwrap();
        stream.read_exact(&mut received).unwrap();
        assert_eq!(received, sent);
    }
    guests.ukl("exec g cat /proc/ukl").succeeds()
}

/// Requires that the counters `off` are there and are 0, and that most messages raised those `on`.
#[track_caller]
fn assert_paths(counters: &str, off: &[&str], on: &[&str]) {
    for name in off {
        let zero = format!("{name} 0");
        assert!(counters.lines().any(|line| line == zero), "{name} has risen:\n{counters}");
    }
    for name in on {
        assert!(counter(counters, &format!("{name} ")) > MESSAGES / 2, "{name}:\n{counters}");
    }
}

#[test]
fn every_build_names_a_changed_function_and_only_its_shortcut_is_off() {
    let guests = Guests::new();
    write_list(&guests.folder, &["tcp_write_xmit"]);
    let build = |flags: &str| text(&guests.ukl(&format!("build echo {flags}")).exits(0).stderr);

    let first = build("--reviewed list");
    let cached = build("--reviewed list");
    assert!(!cached.contains("Building Linux"), "{cached}");
    for stderr in [first, cached] {
        assert_eq!(stderr.matches(WARNING).count(), 1, "{stderr}");
        assert_has(&stderr, &["fast reply: tcp_write_xmit has changed in net/ipv4/tcp_output.c"]);
    }
    let counters = counters_after_echoes(&guests, "--reviewed list");
    assert_paths(&counters, &["fast_sends"], &["bypass", "tcp_send", "requests", "replies"]);
}

#[test]
fn with_our_own_list_nothing_is_off() {
    let guests = Guests::new();
    let stderr = text(&guests.ukl("build echo").exits(0).stderr);
    assert!(!stderr.contains(WARNING), "{stderr}");
    let counters = counters_after_echoes(&guests, "");
    assert_paths(&counters, &[], &["bypass", "tcp_recv", "tcp_send", "requests", "replies"]);
    // This server's reads usually wait for their request, and such a read is not a fast one.
    assert_paths(&counters, &[], &["fast_sends", "predicted"]);
}

#[test]
fn linux_serves_in_place_of_the_socket_calls_and_the_fast_request() {
    let guests = Guests::new();
    write_list(&guests.folder, &["__sys_sendto", "ip_rcv_core"]);
    let counters = counters_after_echoes(&guests, "--reviewed list");
    let off = ["tcp_recv", "tcp_send", "requests", "predicted"];
    assert_paths(&counters, &off, &["bypass", "fallback", "fast_sends"]);
}

#[test]
fn socket_calls_stay_direct_without_the_fast_read_and_the_fast_poll() {
    let guests = Guests::new();
    write_list(&guests.folder, &["tcp_recvmsg", "tcp_poll"]);
    let stderr = text(&guests.ukl("build echo --reviewed list").exits(0).stderr);
    assert_has(&stderr, &["fast read: tcp_recvmsg has changed", "fast poll: tcp_poll has changed"]);
    let counters = counters_after_echoes(&guests, "--reviewed list");
    assert_paths(&counters, &["fast_reads"], &["tcp_recv", "tcp_send", "requests", "replies"]);
}

#[test]
fn linux_serves_in_place_of_prediction_direct_output_and_the_fast_fault() {
    let guests = Guests::new();
    write_list(&guests.folder, &["tcp_ack", "ip6_xmit", "do_anonymous_page"]);
    let counters = counters_after_echoes(&guests, "--reviewed list");
    assert_paths(&counters, &["predicted", "fast_faults"], &["requests", "fast_sends"]);
    // Only a SYN-ACK or the like still goes straight to the ring.
    assert!(counter(&counters, "replies ") < MESSAGES / 10, "{counters}");
}

#[test]
fn linux_writes_in_place_of_the_file_calls_and_of_a_batch() {
    let folder = Folder::new();
    write_list(&folder, &["vfs_write", "start_xmit"]);
    let port = free_port();
    let mut command = run(probe(), &format!("--reviewed list --publish {port}:7000"));
    command.args(["--beside", COUNTERS, "--", "batch", "sleep"]).current_dir(folder.path());
    let mut guest = Running::start(&mut command);
    guest.expect_line("waiting");

    let line = BufReader::new(connect(port)).lines().next().unwrap().unwrap();
    let numbers: String = (0..100).map(|number| format!("{number} ")).collect();
    assert_eq!(line, numbers + "unbatched");
    guest.signal(Signal::TERM);
    assert_paths(&guest.finish().stderr, &["tcp_send", "batched"], &["bypass"]);
}

#[test]
fn calls_take_the_full_path_in_place_of_bypass() {
    let guests = Guests::new();
    write_list(&guests.folder, &["do_syscall_64"]);
    let counters = counters_after_echoes(&guests, "--reviewed list");
    assert_paths(&counters, &["bypass", "tcp_send"], &["full", "requests"]);
}
