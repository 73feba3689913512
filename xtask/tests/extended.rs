//! Tests that need more time than CI has.

use std::process::Command;

#[test]
fn the_conformance_cases_pass_under_kvm() {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = xtask.args("conformance cases --sample --accel kvm".split(' ')).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    for setting in ["cases, shortcut, 1 CPU:", "cases, shortcut, 2 CPUs:"] {
        assert!(printed.contains(setting), "{printed}");
    }
}
