//! Files for boot loaders, EFI firmware and Firecracker.

use std::path::Path;

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_vm::{Execution, Machine, firecracker};

use super::linux::{self, INITRAMFS};
use super::{Standalone, efi};

const VMLINUX: &str = "vmlinux";

/// Writes the folder `out`. `bzimage` is the kernel of `bundle`, packed.
pub fn for_firmware(guest: &Standalone, bundle: &Bundle, bzimage: &Path, out: &Path) -> Result<()> {
    linux::write(guest, bundle, bzimage, out)?;
    if linux::boots_from_efi(bundle)? {
        efi::write(out)?;
    }

    files::copy(&bundle.vmlinux(), &out.join(VMLINUX))?;
    let machine = Machine {
        kernel: VMLINUX.as_ref(),
        initramfs: INITRAMFS.as_ref(),
        saved: None,
        cpus: guest.plan.cpus,
        memory_mib: guest.memory(bundle)?.in_mebibytes(),
        devices: Vec::new(),
        acpi: true,
        pci: false,
        quiet: false,
        execution: Execution::default(),
    };
    files::write(&out.join("firecracker.json"), firecracker::configuration(&machine)?)
}
