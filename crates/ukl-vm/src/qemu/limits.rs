//! How large a `microvm` can be.

use std::num::NonZeroU8;

use anyhow::{Result, ensure};

/// Without ACPI, it has eight virtio slots. Entropy, the port and the user-mode network take one
/// each.
pub const FREE_SLOTS: usize = 5;
const MAX_CPUS: u8 = 64;

/// Refuses a machine that [`start`](crate::start) could not run.
pub fn check_size(cpus: NonZeroU8, disks_and_interfaces: usize) -> Result<()> {
    ensure!(
        disks_and_interfaces <= FREE_SLOTS,
        "a guest can have at most {FREE_SLOTS} volumes, less one for --tap and one for --network"
    );
    ensure!(cpus.get() <= MAX_CPUS, "a guest can have at most {MAX_CPUS} CPUs");
    Ok(())
}
