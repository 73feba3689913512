//! `stats`.

use std::process::Command;

use crate::support::guests::Guests;
use crate::support::*;

/// Has Prometheus's own library read its argument.
const PARSE: &str = "
import sys
from prometheus_client.parser import text_string_to_metric_families
for family in text_string_to_metric_families(sys.argv[1]):
    print(family.name, family.type, len(family.samples))
";

/// The value of the sample that begins with `start`.
fn sample(metrics: &str, start: &str) -> f64 {
    let line = metrics.lines().find(|line| line.starts_with(start)).expect(metrics);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_load_shows_in_both_formats() {
    let guests = Guests::new();
    guests.start(6379, "redis --memory 200M");
    guests.redis("-r 200 ping");

    let report = guests.ukl("stats g").succeeds();
    assert_has(&report, &["s system", "MiB available of", "eth0     received", "path     replies"]);
    assert!(!report.contains("\noff "), "{report}");

    let metrics = guests.ukl("stats g --format prometheus").succeeds();
    assert!(sample(&metrics, r#"ukl_path_total{guest="g",path="fast_reads"}"#) >= 200.0);
    let sent = r#"ukl_network_packets_total{guest="g",device="eth0",direction="sent"}"#;
    assert!(sample(&metrics, sent) >= 200.0);
    assert!((150e6..210e6).contains(&sample(&metrics, "ukl_memory_bytes")));
    let kinds = Command::new("/usr/bin/python3").args(["-c", PARSE, &metrics]).succeeds();
    assert_has(&kinds, &["ukl_cpu_seconds counter 8", "ukl_memory_bytes gauge 1"]);

    guests.ukl("stop g").succeeds();
    guests.ukl("stats g").refuses(&["g is not running"]);
}

#[test]
fn it_says_why_the_fast_paths_are_off() {
    let guests = Guests::new();
    guests.start(6379, "redis --mode bypass");
    let report = guests.ukl("stats g").succeeds();
    assert_has(&report, &["path     bypass", "off      all, because it was built for bypass mode"]);
}
