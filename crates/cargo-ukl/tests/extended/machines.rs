//! Other kernels and other networks.

use crate::support::guests::Guests;
use crate::support::*;

#[test]
fn bpftrace_sees_the_application_s_tcp_calls() {
    let guests = Guests::new();
    let build = guests.ukl("build redis --kernel-profile hardware,tracing").exits(0);
    assert_has(&text(&build.stderr), &["warning: the fast paths", "CONFIG_BPF_SYSCALL"]);

    guests.start(6379, "redis --kernel-profile hardware,tracing --memory 1G");
    let script = r#"kprobe:tcp_sendmsg { printf("%s sent %d\n", comm, arg2); exit(); }"#;
    let mut tracer = Running::start(guests.ukl("exec g bpftrace -B none -e").arg(script));
    eventually(|| guests.redis("ping") == "PONG" && tracer.child.try_wait().unwrap().is_some());
    let Ending { stdout, stderr, .. } = tracer.finish();
    assert!(stdout.contains("redis-server sent 7"), "{stdout}{stderr}");
    assert!(guests.counter("tcp_send") > 0);
}

/// In a network namespace of its own. A wrong address for the guest, for a second, loses packets.
const TAP: &str = r#"
ip tuntap add tap0 mode tap; ip address add 192.168.77.1/24 dev tap0; ip link set tap0 up; ip link set lo up
dnsmasq --no-daemon --conf-file= --port=0 --interface=tap0 --leasefile-ro --no-ping \
    --dhcp-range=192.168.77.50,192.168.77.50 2>/dev/null & server=$!
trap 'kill $server; cargo ukl stop g' EXIT
for how in 192.168.77.2/24,192.168.77.1=2 dhcp=50; do
    cargo ukl run redis --timeout 200 -d --name g --tap tap0 --ip ${how%=*}; cargo ukl wait g --port 6379
    guest=192.168.77.${how#*=}
    redis-cli -h $guest -r 300 -i 0.01 incr n >counts & client=$!
    until [ -s counts ]; do sleep 0.1; done
    ip link set tap0 address 02:00:00:00:00:${how#*=}; sleep 1; ip neighbour flush dev tap0
    wait $client; seq 300 | cmp - counts
    cargo ukl exec g grep -E 'replies|^Tcp' /proc/ukl /proc/net/snmp -h
    cargo ukl stop g
done
"#;

#[test]
fn a_tap_device_serves_with_a_static_or_leased_address_and_replies_survive_loss() {
    let guests = Guests::new();
    let mut script = shell(guests.folder.path(), r#"unshare -rn sh -ec "$0""#);
    let report = script.arg(TAP).env("UKL_STATE_DIR", guests.folder.join("state")).succeeds();
    assert!(
        report.matches("replies").count() == 2 && counter(&report, "replies") > 200,
        "{report}"
    );
    guests.ukl("run hello --tap none0").refuses(&["no network device `none0`"]);
}

#[test]
fn a_specialised_kernel_is_small_and_says_what_it_keeps() {
    let hello = run("hello", "--specialize --memory 16M").exits(0);
    assert_has(&text(&hello.stdout), &["ring 0"]);

    let guests = Guests::new();
    guests.ukl("build hello --specialize --out small").succeeds();
    assert!(!guests.ukl("inspect small").succeeds().contains("CONFIG_NET=y"));
    guests.ukl("volume create disk --size 16M").succeeds();
    guests.ukl("run small --volume disk:/data").refuses(&["has no volumes", "keep"]);

    assert_has(
        &guests.ukl("inspect redis --specialize").succeeds(),
        &["epoll: the application can call"],
    );
    guests.start(6379, "redis --specialize --memory 21M");
    let load = format!("redis-benchmark -p {} -n 2000 -t incr -q", guests.port);
    shell(guests.folder.path(), &load).succeeds();
    assert_eq!(guests.redis("get counter:__rand_int__"), "2000");
}

#[test]
fn a_learned_kernel_lacks_what_the_run_did_not_use() {
    let guests = Guests::new();
    let server = "-- --bind 0.0.0.0";
    let words = format!("learn redis --timeout 600 --publish {}:6379 --load", guests.port);
    let load = format!("redis-cli -e -p {} incr n", guests.port);
    guests.ukl(&words).arg(load).args(server.split(' ')).succeeds();

    let config = guests.ukl("inspect redis --learned learned.json").succeeds();
    assert!(config.contains("CONFIG_INET=y") && !config.contains("CONFIG_IPV6=y"), "{config}");
    guests.start(6379, &format!("redis --learned learned.json {server}"));
    assert_eq!(guests.redis("incr n"), "1");
    assert!(guests.counter("tcp_send") > 0);
}

#[test]
fn the_guide_to_updates_works() {
    assert_has(&Guests::new().follow("updates.md"), &["linux: 6.12", "Hello from ring 0"]);
}
