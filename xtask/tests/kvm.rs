//! Guests under Linux's own KVM: this host's, or else the lab's.

use std::path::Path;
use std::process::Command;

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");

/// The functions of kvm/checks.sh.
const CHECKS: [&str; 4] = [
    "a_quiet_boot_keeps_its_whole_log_and_has_kvms_clock",
    "a_guest_that_kvm_cannot_run_ends",
    "a_failing_kvm_gives_way_to_emulation_unless_it_was_asked_for",
    "two_queues_carry_flows_in_order_by_the_fast_paths",
];

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}\n{printed}");
    printed
}

/// They share one boot of the lab.
#[test]
fn guests_boot_fail_and_serve_under_kvm() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kvm");
    let folder = tempfile::tempdir().unwrap();
    let xtask = |words: &str| {
        let mut command = Command::new(XTASK);
        command.args(words.split(' ')).current_dir(folder.path());
        command
    };

    succeed(xtask("build --out guest").arg(sources.join("guest.c")));
    let mut lab = xtask("lab -- unshare --map-root-user --net --mount bash");
    let printed = succeed(lab.arg(sources.join("checks.sh")).arg(XTASK).args(CHECKS));
    assert_eq!(printed.matches("passed: ").count(), CHECKS.len(), "{printed}");
}
