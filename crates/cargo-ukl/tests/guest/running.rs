//! What `run` promises.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn hello_runs_in_the_ring_of_its_mode() {
    for mode in MODES {
        let ring = if mode == "linux" { 3 } else { 0 };
        assert_eq!(
            run("hello", "--mode").arg(mode).succeeds(),
            format!("Hello from ring {ring}\n")
        );
    }
    assert_eq!(run("hello", "--accel icount --memory 40M").succeeds(), "Hello from ring 0\n");
}

#[test]
fn arguments_and_environment_arrive_byte_for_byte() {
    let long = "x".repeat(50_000);
    let mut words: Vec<&[u8]> =
        vec![b"", b"a b", b"'\"\\$HOME\n", b"--", b"\xff\xfe", long.as_bytes()];
    words.extend([&b"many"[..]; 100]);
    let mut command = run(probe(), "--env WORD=old --env");
    command.arg(OsStr::from_bytes(b"WORD=a=b,\xff c")).args(["--", "words"]);
    let output = command.args(words.iter().map(|word| OsStr::from_bytes(word))).exits(0);
    assert_eq!(output.stdout, [&words.join(&0)[..], b"\0a=b,\xff c"].concat());
    assert_has(&text(&output.stderr), &["to standard error"]);
}

#[test]
fn every_byte_passes_through_the_streams() {
    let folder = Folder::new();
    let bytes: Vec<u8> = (0..1_000_000u32).map(|index| (index % 257) as u8).collect();
    let input = File::open(folder.write("input", &bytes)).unwrap();
    assert!(run(probe(), "-- cat").stdin(input).exits(0).stdout == bytes);

    folder.write("tree/a, b/file", &bytes);
    let copied = run(probe(), "--file")
        .arg(folder.mapping("tree", "/tmp/x"))
        .args(["--", "cat", "/tmp/x/a, b/file"])
        .exits(0);
    assert!(copied.stdout == bytes);
}

#[test]
fn output_that_cannot_be_delivered_is_not_a_success() {
    let mut child =
        run(probe(), "-- yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(128 + 13));
    run(probe(), "-- yes").stdout(File::create("/dev/full").unwrap()).refuses(&["No space left"]);
}

#[test]
fn the_status_is_the_applications() {
    run(probe(), "-- exit 42").exits(42);
    assert_has(&text(&run(probe(), "-- raise 10").exits(128 + 10).stderr), &["killed by SIGUSR1"]);
    assert_has(
        &text(&run(probe(), "--memory 48M -- eat").exits(128 + 9).stderr),
        &["ran out of memory"],
    );
}

#[test]
fn the_guest_has_the_time_and_the_size_asked_for() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let report = run(probe(), "--cpus 2 --memory 1g -- machine").succeeds();
    let numbers: Vec<u64> = report.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [time, cpus, mebibytes] = numbers[..] else { panic!("{report}") };
    assert!((before..=now()).contains(&time), "{report}");
    assert_eq!(cpus, 2);
    assert!((960..1024).contains(&mebibytes), "{report}");
}

#[test]
fn the_first_signal_is_passed_on_and_data_is_synced() {
    let folder = Folder::new();
    ukl("volume create --size 16M").arg(folder.join("disk")).succeeds();
    let with_volume = |words: &str| {
        let mut command = run(probe(), "--volume");
        command.arg(folder.mapping("disk", "/data")).args(words.split(' '));
        command
    };

    for signal in [Signal::INT, Signal::TERM] {
        // Unread input must not hold the signal up.
        let mut guest = Running::start(
            with_volume("-- save /data/file").stdin(File::open("/dev/zero").unwrap()),
        );
        guest.expect_line("waiting");
        with_volume("-- exit 0").refuses(&["is in use"]);
        guest.signal(signal);
        assert_eq!(guest.finish().status, Some(0));
        assert_eq!(
            with_volume("-- cat /data/file").succeeds(),
            format!("signal {}", signal.as_raw())
        );
    }

    let before = fs::read(folder.join("disk")).unwrap();
    ukl("volume create --size 8M").arg(folder.join("disk")).refuses(&["exists already"]);
    assert!(fs::read(folder.join("disk")).unwrap() == before);
}

#[test]
fn a_second_signal_forces_the_stop() {
    let mut guest = Running::start(&mut run(probe(), "-- save"));
    guest.expect_line("waiting");
    let qemu = guest.qemu();
    guest.signal(Signal::INT);
    guest.expect_line("stopping");
    guest.signal(Signal::INT);
    let ending = guest.finish();
    assert_eq!(ending.status, Some(130));
    assert!(ending.stderr.contains("stopped by force") && has_ended(qemu), "{}", ending.stderr);
}

#[test]
fn the_machine_does_not_outlive_a_killed_run_and_its_death_is_no_success() {
    let mut guest = Running::start(&mut run(probe(), "-- save"));
    guest.expect_line("waiting");
    let qemu = guest.qemu();
    guest.signal(Signal::KILL);
    eventually(|| has_ended(qemu));

    let mut guest = Running::start(&mut run(probe(), "-- save"));
    guest.expect_line("waiting");
    send_signal(guest.qemu(), Signal::KILL);
    let ending = guest.finish();
    assert_eq!(ending.status, Some(125));
    assert_has(&ending.stderr, &["without a report"]);
}

#[test]
fn ports_carry_udp_and_bind_only_to_loopback() {
    let port = free_port();
    let words = format!("--publish {port}:53/udp --publish {port}:1 -- udp");
    let mut guest = Running::start(&mut run(probe(), &words));
    guest.expect_line("waiting");

    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    client.send_to(b"ping", ("127.0.0.1", port)).unwrap();
    let mut reply = [0; 4];
    client.recv(&mut reply).unwrap();
    assert_eq!(&reply, b"ping");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
}

#[test]
fn other_processes_run_in_ring3_and_outlive_a_crash() {
    let script =
        "trap 'echo the other process lived on; exit' TERM; : >/ready; read line </dev/ptmx";
    let mut command = run(probe(), "--beside");
    command.args([script, "--under", r#"sh -c 'until [ -e /ready ]; do :; done; exec "$@"' -"#]);
    let output = command.args(["--program", "sh", "--", "crash"]).exits(128 + 11);
    assert_eq!(text(&output.stdout), "");
    let report = [
        "killed by SIGSEGV at address 0x48",
        "inner_function at",
        "probe.c:",
        "outer_function at",
        " main at",
    ];
    let errors = text(&output.stderr);
    assert_has(&errors, &report);
    assert_has(&errors, &["the other process lived on"]);
}
