//! Detached guests, restarts, and what a manifest sets up round the application.

use std::fs;

use crate::support::guests::Guests;
use crate::support::*;

#[test]
fn a_detached_guest_can_be_listed_entered_read_and_stopped() {
    let guests = Guests::new();
    guests.ukl("volume create disk --size 32M").succeeds();
    guests.start_redis("");
    assert_has(
        &guests.ukl("ps").succeeds(),
        &["g  ", "running", "redis-server", &guests.port.to_string()],
    );
    assert_eq!(guests.redis("set key value"), "OK");
    assert!(guests.counter("tcp_recv") > 0);

    let bytes: Vec<u8> = (0..300_000u32).map(|index| (index % 253) as u8).collect();
    let input = fs::File::open(guests.folder.write("input", &bytes)).unwrap();
    assert!(guests.ukl("exec g cat").stdin(input).exits(0).stdout == bytes);
    guests.ukl("exec g sh -c").arg("exit 7").exits(7);
    guests.ukl("exec g no-such-program").refuses(&["g has no program `no-such-program`"]);

    guests.ukl("run hello -d --name g").refuses(&["the name g is in use"]);
    guests.ukl("run hello -d --name h --volume disk:/d").refuses(&["the volume disk is in use"]);
    guests.ukl("volume grow disk --size 1G").refuses(&["in use"]);
    guests.ukl("rm g").refuses(&["in use"]);
    guests.ukl("wait g --port 1 --timeout 1").exits(124);

    guests.ukl("stop g").succeeds();
    assert_has(&guests.ukl("ps").succeeds(), &["exited 0"]);
    let output = guests.ukl("logs g -f").succeeds();
    let kernel = guests.ukl("logs g --kernel").succeeds();
    assert!(output.contains("DB saved on disk") && !output.contains("Linux version"), "{output}");
    assert!(kernel.contains("Linux version") && !kernel.contains("DB saved"), "{kernel}");
    guests.ukl("rm g").succeeds();
    guests.ukl("logs g").refuses(&["there is no guest named g"]);
}

#[test]
fn a_killed_supervisor_is_named_and_loses_nothing() {
    let guests = Guests::new();
    guests.ukl("volume create disk --size 32M").succeeds();
    let durable = "-- --appendonly yes --appendfsync always";
    guests.start_redis(durable);
    guests.redis("set key value");
    guests.cut_power();
    guests.ukl("stop g").refuses(&["g is not running", "supervisor was killed"]);
    assert_has(&guests.ukl("logs g").succeeds(), &["Ready to accept"]);
    guests.start_redis(durable);
    assert_eq!(guests.redis("get key"), "value");
}

#[test]
fn a_crash_is_logged_and_restarted_and_a_stop_has_its_limit() {
    let guests = Guests::new();
    guests
        .ukl("run -d --name c --restart on-failure")
        .arg(probe())
        .args(["--", "crash"])
        .succeeds();
    eventually(|| guests.ukl("logs c").succeeds().matches("SIGSEGV").count() >= 2);
    guests.ukl("stop c").succeeds();
    assert_has(&guests.ukl("logs c").succeeds(), &["inner_function", "restarting in"]);

    let mut once = run(probe(), "--restart on-failure -- exit 0");
    assert!(!text(&once.exits(0).stderr).contains("restarting"));

    guests.ukl("run -d --name s --timeout 300").arg(probe()).args(["--", "save"]).succeeds();
    eventually(|| guests.ukl("logs s").succeeds().contains("waiting"));
    assert_has(&text(&guests.ukl("stop s --timeout 1").exits(124).stderr), &["was killed"]);
}

#[test]
fn a_manifest_sets_up_the_guest() {
    let folder = Folder::new();
    folder.write("roots.pem", "certificates\n");
    let manifest = |startup: &str| {
        let text = format!(
            "programs = ['cat', 'mkfifo']\nca-roots = 'roots.pem'\n[build]\nsources = ['{}']\n[run]\n\
             startup = ['{startup}']\nargs = ['cat', '/fifo']\nlimits = {{ nofile = 77 }}\n\
             sysctls = {{ net.core.somaxconn = 99 }}\n\
             beside = ['cat $SSL_CERT_FILE /proc/$UKL_APP_PID/limits /proc/sys/net/core/somaxconn >/fifo']",
            probe().display()
        );
        folder.write("ukl.toml", text)
    };
    let output = run(manifest("mkfifo /fifo"), "").succeeds();
    assert_has(&output, &["certificates\n", "Max open files            77 ", "\n99\n"]);
    run(manifest("exit 3"), "").refuses(&["the start-up script `exit 3` failed with status 3"]);

    folder.write(
        "ukl.toml",
        format!("build.sources = ['{}']\nrun.volumes = ['/data']", probe().display()),
    );
    run(folder.path(), "").refuses(&["needs --volume IMAGE:/data"]);
}

#[test]
fn the_guide_to_redis_keeps_its_data() {
    assert_has(&Guests::new().follow("redis.md"), &["\nkept\n", "appendonlydir"]);
}
