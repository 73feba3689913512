//! The fast paths between TCP and the network device, against the host's own TCP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::guests::Guests;
use crate::support::*;

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    stream
}

/// Has the echo server on `port` return 300 messages, whose sizes and bytes follow from `seed`.
fn exchange_messages(port: u16, mut seed: u32, mode: &str) {
    let mut stream = connect(port);
    for _ in 0..300 {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        // Sizes round the end of one segment, or of two, matter most.
        let lengths = match seed >> 30 {
            1 => 1440..1480,
            3 => 2900..2940,
            _ => 1..1401,
        };
        let length = lengths.start + (seed >> 8) % (lengths.end - lengths.start);
        let sent: Vec<u8> = (0..length).map(|index| (index ^ (seed >> 16)) as u8).collect();
        let mut received = vec![0; sent.len()];
        stream.write_all(&sent).unwrap();
        stream.read_exact(&mut received).unwrap();
        assert!(received == sent, "{length} bytes in {mode} mode");
    }
}

/// One of TCP's statistics in /proc/net/snmp, which has a row of names and then a row of values.
fn tcp_statistic(tables: &str, name: &str) -> u32 {
    let mut rows = tables.lines().filter(|line| line.starts_with("Tcp:"));
    let names = rows.next().unwrap();
    let values = rows.next().unwrap();
    let column = names.split(' ').position(|heading| heading == name).unwrap();
    values.split(' ').nth(column).unwrap().parse().unwrap()
}

#[test]
fn seeded_exchanges_of_every_size_match_linux() {
    for mode in ["linux", "shortcut"] {
        let guests = Guests::new();
        guests.start(7000, &format!("echo --cpus 2 --mode {mode}"));
        let port = guests.port;
        std::thread::scope(|scope| {
            for seed in 1..=4 {
                scope.spawn(move || exchange_messages(port, seed, mode));
            }
        });

        let tables = guests.ukl("exec g cat /proc/net/snmp").succeeds();
        assert!(tcp_statistic(&tables, "InErrs") == 0, "{tables}");
        assert!(tcp_statistic(&tables, "OutSegs") > 1200, "{tables}");
        assert!(tcp_statistic(&tables, "RetransSegs") < 100, "{tables}");
        if mode == "shortcut" {
            let taken = [guests.counter("requests"), guests.counter("replies")];
            assert!(taken.iter().all(|&count| count > 100), "{taken:?}");
        }
    }
}

#[test]
fn a_forgotten_batch_still_leaves_in_order() {
    for how in ["sleep", "spin"] {
        let port = free_port();
        let mut guest =
            Running::start(&mut run(probe(), &format!("--publish {port}:7000 -- batch {how}")));
        guest.expect_line("waiting");
        let line = BufReader::new(connect(port)).lines().next().unwrap().unwrap();
        let numbers: String = (0..100).map(|number| format!("{number} ")).collect();
        assert_eq!(line, numbers + "batched");
    }
}

fn expect_byte(mut stream: &TcpStream, expected: u8) {
    let mut byte = [0];
    stream.read_exact(&mut byte).unwrap();
    assert_eq!(byte[0], expected);
}

/// Sends `byte` on each of `streams`, and expects it back on the first `answered`.
fn take_a_turn(streams: &[TcpStream], byte: u8, answered: usize) {
    for mut stream in streams {
        stream.write_all(&[byte]).unwrap();
    }
    for stream in &streams[..answered] {
        expect_byte(stream, byte);
    }
}

#[test]
fn a_loop_that_stops_in_a_burst_holds_back_no_reply_and_no_request() {
    const CONNECTIONS: usize = 32;
    for how in ["sleep", "spin"] {
        let guests = Guests::new();
        std::fs::write(guests.folder.join("loop.c"), include_str!("event_loop.c")).unwrap();
        // Only counted instructions make one send follow another as quickly as on hardware.
        let flags = format!("--timeout 900 --accel icount --publish {}:7000", guests.port);
        guests.ukl(&format!("run loop.c -d --name g {flags} -- {how}")).succeeds();
        eventually(|| guests.ukl("logs g").succeeds().contains("listening"));

        let bystander = [connect(guests.port)];
        take_a_turn(&bystander, b'b', 1);
        let mut streams = Vec::new();
        for index in 0..CONNECTIONS {
            streams.push(connect(guests.port));
            expect_byte(&streams[index], b'+');
        }
        for turn in 0..50 {
            take_a_turn(&streams, b'A' + turn, CONNECTIONS);
        }
        take_a_turn(&streams, b'!', CONNECTIONS / 2);
        take_a_turn(&bystander, b'b', 1);

        for name in ["batched", "polled", "predicted", "fast_reads", "fast_sends", "fast_frames"] {
            assert!(guests.counter(name) > 0, "{name}, with a loop that ends by {how}");
        }
    }
}

/// QEMU keeps the memory barriers that virtio needs only if the machine could have two CPUs.
#[test]
fn a_lone_emulated_cpu_has_an_empty_socket_that_the_guest_does_not_see() {
    let guests = Guests::new();
    guests.start(7000, "echo --accel tcg --cpus 1");
    assert_eq!(guests.ukl("exec g cat /sys/devices/system/cpu/possible").succeeds().trim(), "0");

    let children = format!("cat /proc/{}/task/*/children", guests.supervisor());
    let script = format!("for child in $({children}); do cat /proc/$child/cmdline; done");
    assert!(guests.shell(&script).succeeds().contains("1,sockets=2,maxcpus=2"));
}
