//! Saving a running guest, and resuming it.

use std::fs;
use std::time::SystemTime;

use crate::support::guests::{Guests, redis};
use crate::support::*;

/// It draws before anything else could have stirred the kernel's generator.
const RANDOM_ON_RESUMING: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

int main(void)
{
	unsigned long random;
	unsigned short cs;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCONT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fputs("waiting\n", stderr);
	while (sigwaitinfo(&signals, NULL) != SIGCONT)
		continue;
	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return 1;
	__asm__("mov %%cs, %0" : "=r"(cs));
	printf("%lx in ring %d\n", random, cs & 3);
}
"#;

/// Resumes the snapshot `saved` as `name`, and returns the port that it has taken.
fn resume(guests: &Guests, name: &str, more: &str) -> u16 {
    let started = guests.ukl(&format!("run saved --timeout 900 -d --name {name} {more}")).exits(0);
    let notices = text(&started.stderr);
    let (_, rest) = notices.split_once("Guest port 6379 is at 127.0.0.1:").expect(&notices);
    rest.lines().next().unwrap().parse().unwrap()
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn each_copy_has_the_data_and_its_own_port_and_time() {
    let guests = Guests::new();
    guests.start(6379, "redis");
    guests.redis("set count 10");
    guests.ukl("snapshot g --out saved").succeeds();
    assert_eq!(guests.redis("incr count"), "11");

    // A copy whose clock had stood still would be this far behind.
    let saved_at = unix_seconds();
    eventually(|| unix_seconds() > saved_at + 3);
    for name in ["one", "two"] {
        let began = unix_seconds();
        let port = resume(&guests, name, "");
        let seconds: u64 = redis(port, "time").lines().next().unwrap().parse().unwrap();
        assert!((began - 1..=unix_seconds()).contains(&seconds), "{began} {seconds}");
        assert_eq!(redis(port, "incrby count 5"), "15");

        let proc_ukl = || guests.ukl(&format!("exec {name} cat /proc/ukl")).succeeds();
        let before = counter(&proc_ukl(), "fast_reads");
        redis(port, "-r 20 ping");
        assert!(counter(&proc_ukl(), "fast_reads") >= before + 20);
    }

    guests.ukl("snapshot one --out again").succeeds();
    guests.ukl("stop one").succeeds();
    guests.ukl("snapshot one --out late").refuses(&["one is not running"]);
    guests.ukl("snapshot two --out saved").refuses(&["saved exists already"]);
}

#[test]
fn the_first_random_bytes_of_two_copies_differ() {
    let guests = Guests::new();
    guests.folder.write("random.c", RANDOM_ON_RESUMING);
    guests.ukl("run random.c --timeout 900 -d --name g").succeeds();
    eventually(|| guests.ukl("logs g").succeeds().contains("waiting"));
    guests.ukl("snapshot g --out saved --stop").succeeds();

    let [one, other] = [(); 2].map(|()| guests.ukl("run saved --timeout 300").succeeds());
    assert_has(&one, &["ring 0"]);
    assert_ne!(one, other);
}

#[test]
fn a_snapshot_needs_its_volume_unchanged_and_its_own_files_whole() {
    let guests = Guests::new();
    guests.ukl("volume create disk --size 32M").succeeds();
    guests.start_redis("--restart always");
    guests.redis("set kept 1");
    guests.ukl("snapshot g --out saved --stop").succeeds();
    assert_has(&guests.ukl("ps").succeeds(), &["exited 0"]);
    fs::copy(guests.folder.join("disk"), guests.folder.join("copy")).unwrap();

    assert_eq!(redis(resume(&guests, "one", ""), "save"), "OK");
    guests.ukl("stop one").succeeds();
    guests.ukl("run saved").refuses(&["disk has changed since the snapshot"]);
    assert_eq!(redis(resume(&guests, "two", "--volume copy:/data"), "get kept"), "1");

    guests.ukl("run saved --volume disk:/other").refuses(&["no volume on /other"]);
    guests.ukl("run saved --memory 1G").refuses(&["are fixed"]);
    guests.ukl("run saved --restart always").refuses(&["cannot be restarted"]);
    guests.ukl("run saved --accel icount").refuses(&["needs --accel"]);
    let machine = fs::File::options().write(true).open(guests.folder.join("saved/machine"));
    machine.unwrap().set_len(1 << 20).unwrap();
    guests.ukl("run saved").refuses(&["machine is truncated"]);
    guests.folder.write("saved/snapshot.json", r#"{"version": 2}"#);
    guests.ukl("run saved").refuses(&["has format version 2"]);
}
