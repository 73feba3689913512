//! Private networks between guests.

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
