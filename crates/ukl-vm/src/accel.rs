//! How the guest's instructions are run.

use std::fs::{self, File};

use serde::Serialize;

/// An accelerator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    /// The hardware.
    Kvm,
    /// Emulation, which works on any host.
    #[default]
    Tcg,
    /// Emulation in which one nanosecond is one instruction.
    Icount,
}

/// Why KVM does not work here, if it does not.
pub fn kvm_problem() -> Option<String> {
    // Some hosts offer /dev/kvm without either flag. It opens, but cannot run a stock kernel.
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm") {
        return Some("this CPU has no hardware virtualisation (no vmx or svm flag)".to_owned());
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.err().map(|error| format!("cannot open /dev/kvm: {error}"))
}
