//! A user's own project: starting it, debugging it and measuring it.

use std::fs;

use crate::support::guests::Guests;
use crate::support::*;

#[test]
fn the_guide_to_a_rust_server_works() {
    assert_has(
        &Guests::new().follow("rust.md"),
        &["test result: ok. 1 passed", "Hello\n", "web::main ()"],
    );
}

#[test]
fn the_guide_to_a_c_project_works() {
    assert_eq!(Guests::new().follow("c.md").matches("Hello from ring 0").count(), 3);
}

#[test]
fn gdb_steps_from_the_application_into_the_kernel() {
    let mut debug = ukl("debug --batch --timeout 300");
    let steps =
        ["break inner_function", "continue", "break getppid", "continue", "stepi 5", "frame"];
    debug.arg(probe());
    for step in steps {
        debug.args(["--ex", step]);
    }
    debug.args(["--", "work", "1"]);
    assert_has(
        &debug.succeeds(),
        &["main (argc=3", "inner_function (target=", "probe.c:", "__ukl_gate", "gate.S:"],
    );
}

#[test]
fn one_flame_graph_has_the_application_and_the_kernel() {
    let folder = Folder::new();
    let mut profile = ukl("profile --timeout 300 --accel icount --hertz 5000 --out");
    profile.arg(folder.join("graph.svg")).arg(probe()).args(["--", "work", "1000000"]).succeeds();
    let stacks = fs::read_to_string(folder.join("graph.folded")).unwrap();
    let is_whole = |stack: &str| {
        stack.contains("main;outer_function;inner_function;") && stack.contains("sys_getppid_[k]")
    };
    assert!(stacks.lines().any(is_whole), "{stacks}");
    assert_has(&fs::read_to_string(folder.join("graph.svg")).unwrap(), &["<svg", "inner_function"]);
}

#[test]
fn compare_runs_both_modes_and_refuses_a_failure() {
    let table = ukl("compare hello --timeout 300 --repeats 1 --accel icount").succeeds();
    assert_has(&table, &["\nlinux ", "\nshortcut ", "\nratio ", "instructions"]);
    let port = free_port();
    let mut loaded =
        ukl(&format!("compare redis --timeout 300 --repeats 1 --publish {port}:6379 --load"));
    assert_has(
        &loaded.arg(format!("redis-benchmark -p {port} -n 200 -t get")).succeeds(),
        &["\nratio ", "cannot show the noise", "% of", "TCP packets", "reads and sends"],
    );
    // The probe fails outside ring 0.
    ukl("compare --timeout 300")
        .arg(probe())
        .args(["--", "exit", "0"])
        .refuses(&["linux mode", "status 91"]);
}

#[test]
fn compare_prepares_its_server_and_says_what_missed() {
    let port = free_port();
    let client = format!("redis-cli -p {port}");
    let compare = || ukl(&format!("compare redis --timeout 300 --repeats 1 --publish {port}:6379"));

    // It is ready at the third try. The load needs that, and the warm-up's large value.
    let ready = format!("[ $({client} incr tries) = 3 ]");
    let warm_up = format!("{client} setrange large 30000 x");
    let load = format!("[ $({client} get tries) = 3 ] && {client} -r 20 get large >/dev/null");
    let report =
        compare().args(["--ready", &ready, "--warm-up", &warm_up, "--load", &load]).succeeds();
    let missed = report.lines().find(|line| line.contains("the data is too large")).expect(&report);
    assert!(missed.split_whitespace().take(3).eq(["missed", "20", "sendmsg"]), "{report}");

    compare().args(["--warm-up", "false", "--load", "true"]).refuses(&["the warm-up command"]);
    compare().args(["--ready", "no-such-program", "--load", "true"]).refuses(&["cannot be run"]);
}

#[test]
fn inspect_and_completions_describe_things() {
    assert_has(
        &ukl("inspect hello").succeeds(),
        &["linux: 6.12", "glibc: 2.", "0001-", "  vmlinux", "CONFIG_UKL=y"],
    );
    assert_has(&ukl("completions bash").succeeds(), &["--kernel-profile", "copy-out"]);
}
