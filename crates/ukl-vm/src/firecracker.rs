//! A machine, as the file that Firecracker's `--config-file` takes.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Machine, Platform, kernel_command_line};

/// The configuration of `machine`. It must have no devices: those are open descriptors, which a
/// file cannot carry, so the user adds their own. Firecracker has no choice of `acpi` or
/// `execution`.
pub fn configuration(machine: &Machine) -> Result<String> {
    ensure!(machine.devices.is_empty(), "Firecracker's configuration cannot carry open devices");
    let configuration = json!({
        "boot-source": {
            "kernel_image_path": machine.kernel.to_string_lossy(),
            "initrd_path": machine.initramfs.to_string_lossy(),
            "boot_args": kernel_command_line(Platform::Firecracker),
        },
        "drives": [],
        "machine-config": {
            "vcpu_count": machine.cpus,
            "mem_size_mib": machine.memory_mib,
        },
    });
    Ok(format!("{configuration:#}\n"))
}
