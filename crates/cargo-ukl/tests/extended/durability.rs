//! Redis and PostgreSQL with data that matters.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::support::guests::Guests;
use crate::support::*;

const DURABLE: &str = "-- --appendonly yes --appendfsync always";

fn with_volume(size: &str) -> Guests {
    let guests = Guests::new();
    guests.ukl(&format!("volume create disk --size {size}")).succeeds();
    guests
}

fn assert_intact(guests: &Guests) {
    shell(guests.folder.path(), "e2fsck -fn disk").succeeds();
}

#[test]
fn keys_outlast_a_snapshot_under_load_a_stop_and_a_rebuild() {
    let guests = with_volume("256M");
    guests.start_redis("-- --enable-debug-command yes");
    guests.redis("debug populate 100000");
    let mut load = Command::new("redis-benchmark");
    let load =
        Running::start(load.args(format!("-p {} -l -q -r 1000 -t incr", guests.port).split(' ')));
    eventually(|| guests.redis("dbsize").parse::<u32>().unwrap() > 100_500);
    guests.redis("bgsave");
    eventually(|| {
        guests.ukl("logs g").succeeds().contains("Background saving terminated with success")
    });
    drop(load);
    eventually(|| guests.redis("info clients").contains("connected_clients:1\r"));
    let digest = guests.redis("debug digest");
    guests.ukl("stop g").succeeds();

    guests.start_redis("--mode bypass --option ret -- --enable-debug-command yes");
    assert_eq!(guests.redis("debug digest"), digest);
    assert_ne!(digest, "0".repeat(40));
}

/// Has Redis add one to the key `n`. Returns the value that it acknowledges, if it still answers.
fn increment(redis: &mut BufReader<TcpStream>) -> Option<u64> {
    redis.get_mut().write_all(b"INCR n\r\n").ok()?;
    let mut reply = String::new();
    redis.read_line(&mut reply).ok()?;
    reply.trim_end().strip_prefix(':')?.parse().ok()
}

#[test]
fn twenty_power_cuts_lose_no_acknowledged_write() {
    let guests = with_volume("64M");
    let mut acknowledged = 0u64;
    let mut seed = 1u64;
    for _ in 0..=20 {
        guests.start_redis(DURABLE);
        let stored: u64 = guests.redis("incrby n 0").parse().unwrap();
        assert!(
            (acknowledged..=acknowledged + 1).contains(&stored),
            "{stored} after {acknowledged}"
        );

        let mut redis = BufReader::new(TcpStream::connect(("127.0.0.1", guests.port)).unwrap());
        let mut latest = increment(&mut redis);
        let writer = thread::spawn(move || {
            while let Some(value) = increment(&mut redis) {
                latest = Some(value);
            }
            latest
        });
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        thread::sleep(Duration::from_micros(seed >> 45));
        guests.cut_power();
        acknowledged = writer.join().unwrap().unwrap();
    }
}

#[test]
fn twenty_power_cuts_lose_no_row_that_postgresql_has_committed() {
    let guests = with_volume("1G");
    let psql = format!("psql -h 127.0.0.1 -p {} -U postgres -qAt", guests.port);
    let query = |sql: &str| guests.shell(&format!("{psql} -c '{sql}'")).succeeds();
    guests.folder.write("prepare", "initdb /data; echo host all all all trust >>/data/pg_hba.conf");
    let start = || {
        let flags = "--volume disk:/data --file prepare:/prepare --stop-signal INT";
        let words = format!("run --timeout 900 -d --name g --publish {}:5432 {flags}", guests.port);
        let server = ["deb:postgresql", "--setup", ". /prepare", "--", "-D", "/data", "-h", "*"];
        guests.ukl(&words).args(server).succeeds();
        guests.ukl(&format!("wait g --timeout 600 -- {psql} -c select")).succeeds();
    };
    start();
    query("create table rows (id serial primary key, filler text)");

    let insert = "insert into rows (filler) values (repeat(random()::text, 50)) returning id;";
    let writers = format!(
        "for writer in 1 2 3 4; do yes '{insert}' | {psql} >>committed 2>/dev/null & done; wait"
    );
    let committed = || std::fs::read_to_string(guests.folder.join("committed")).unwrap_or_default();
    for round in 0..20 {
        let enough = committed().lines().count() + 100 + round * 37;
        let mut load = Running::start(&mut guests.shell(&writers));
        eventually(|| committed().lines().count() > enough);
        if round % 3 == 0 {
            query("checkpoint");
        }
        assert!(guests.counter("tcp_send") > 0);
        guests.cut_power();
        load.finish();

        start();
        let stored = query("select id from rows");
        let stored: HashSet<_> = stored.lines().collect();
        assert_eq!(committed().lines().find(|id| !stored.contains(id)), None, "in round {round}");
    }

    // An idle client does not hold a fast shutdown up.
    let mut idle = Running::start(
        &mut guests.shell(&format!("exec {psql} -c 'select 1' -c 'select pg_sleep(900)'")),
    );
    idle.expect_line("1");
    guests.ukl("stop g").succeeds();
    assert_has(&guests.ukl("logs g --tail 3").succeeds(), &["database system is shut down"]);
    assert_intact(&guests);
}

#[test]
fn a_full_disk_gives_redis_s_own_error() {
    let guests = with_volume("16M");
    guests.start_redis("-- --enable-debug-command yes --rdbcompression no");
    guests.redis("set small kept");
    assert_eq!(guests.redis("save"), "OK");
    guests.redis("debug populate 200 key 100000");
    assert!(guests.redis("save").starts_with("ERR"));
    assert_has(&guests.ukl("logs g").succeeds(), &["No space left on device"]);
    guests.ukl("stop g --timeout 5").exits(124);
    assert_intact(&guests);
    guests.start_redis("");
    assert_eq!(guests.redis("get small"), "kept");
}

#[test]
fn exhausted_memory_gives_a_named_kill() {
    let guests = with_volume("64M");
    guests.start_redis(&format!("--memory 96M {DURABLE} --enable-debug-command yes"));
    guests.redis("set small kept");
    let populate = format!("redis-cli -p {} debug populate 9000 key 100000 || true", guests.port);
    shell(guests.folder.path(), &populate).succeeds();
    assert_has(
        &guests.ukl("logs g -f").succeeds(),
        &["killed by SIGKILL: the guest ran out of memory"],
    );
    assert_intact(&guests);
    guests.start_redis(DURABLE);
    assert_eq!(guests.redis("get small"), "kept");
}
