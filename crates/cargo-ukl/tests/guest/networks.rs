//! Private networks between guests, and the addresses of published ports.

use crate::support::guests::Guests;
use crate::support::*;

/// A guest `name` on `network`, whose application is the host's redis-cli.
fn client(guests: &Guests, network: &str, name: &str, words: &str) -> std::process::Command {
    let flags = format!("--timeout 300 --network {network} --name {name}");
    guests.ukl(&format!("run /usr/bin/redis-cli {flags} -- {words}"))
}

#[test]
fn an_application_and_its_redis_reach_each_other_by_name() {
    let guests = Guests::new();
    guests.start(6379, "redis --network shop");
    let counts = client(&guests, "shop", "till", "-h g -r 100 incr sales").succeeds();
    assert_eq!(counts.lines().last(), Some("100"));
    assert_eq!(guests.redis("get sales"), "100");
    assert!(guests.counter("requests") > 100 && guests.counter("replies") > 100);

    // The till joined after Redis had started, and keeps its address.
    client(&guests, "shop", "till", "-h g ping").succeeds();
    let hosts = guests.ukl("exec g cat /etc/hosts").succeeds();
    assert_has(&hosts, &["127.0.0.1 localhost", "10.0.3.2 g", "10.0.3.3 till"]);
    assert_eq!(hosts.matches("till").count(), 1, "{hosts}");

    let large =
        client(&guests, "shop", "till", "-h g eval return(string.rep('x',1e6)) 0").succeeds();
    assert!(large == "x".repeat(1_000_000) + "\n");

    client(&guests, "shop", "g", "ping").refuses(&["the name g is in use"]);
    guests.ukl("snapshot g --out saved").refuses(&["--network"]);
}

#[test]
fn a_guest_on_another_network_is_out_of_reach() {
    let guests = Guests::new();
    guests.start(6379, "redis --network shop");
    // This takes the address that Redis has on its own network.
    guests.ukl("run hello --network bank --name first").succeeds();
    let output = client(&guests, "bank", "vault", "-h 10.0.3.2 ping").exits(1);
    assert_has(&text(&output.stderr), &["No route to host"]);
}

/// In a network namespace of its own, where the host has an address besides loopback.
const FROM_EACH_ADDRESS: &str = r#"
ip link set lo up; ip address add 192.0.2.7/32 dev lo
cargo ukl run bundle --timeout 600 -d --name g --publish 0.0.0.0:6379:6379 --publish [::]:6379:6379
trap 'cargo ukl stop g' EXIT
cargo ukl wait g
for address in 192.0.2.7 127.0.0.1 ::1; do
    redis-cli -h $address client info | sed 's/.* addr=//; s/:.*//'
done
head -c 1000000 /dev/zero | tr '\0' x | redis-cli -h ::1 -x set large
redis-cli -h ::1 get large | wc -c
"#;

#[test]
fn a_published_port_keeps_a_remote_client_s_address_and_takes_ipv6() {
    let guests = Guests::new();
    guests.ukl("build redis --out bundle").succeeds();
    let mut script = guests.in_folder(shell(guests.folder.path(), r#"unshare -rn sh -efc "$0""#));
    let printed = script.arg(FROM_EACH_ADDRESS).succeeds();
    assert_eq!(printed, "192.0.2.7\n10.0.2.2\n10.0.2.2\nOK\n1000001\n");
}
