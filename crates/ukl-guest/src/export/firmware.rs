//! Files for boot loaders, EFI firmware and Firecracker.

use std::path::Path;

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_host::process::{command, output};
use ukl_host::tools::{Tool, tool};
use ukl_vm::{Execution, Machine, Platform, firecracker, kernel_command_line};

use super::Standalone;

/// A small EFI program that boots the kernel and the initramfs in its own sections.
pub const EFI_STUB: Tool = tool("/usr/lib/systemd/boot/efi/linuxx64.efi.stub", "systemd-boot-efi");

/// Well past the stub's own sections.
const FIRST_SECTION_ADDRESS: u64 = 1 << 20;
const SECTION_ALIGNMENT: u64 = 4096;

const BZIMAGE: &str = "bzImage";
const VMLINUX: &str = "vmlinux";
const INITRAMFS: &str = "initramfs.cpio";
const COMMAND_LINE: &str = "cmdline";

/// Writes the folder `out`. `bzimage` is the kernel of `bundle`, packed.
pub fn for_firmware(guest: &Standalone, bundle: &Bundle, bzimage: &Path, out: &Path) -> Result<()> {
    files::copy(bzimage, &out.join(BZIMAGE))?;
    files::write(&out.join(INITRAMFS), guest.initramfs(bundle)?)?;
    files::write(&out.join(COMMAND_LINE), kernel_command_line(Platform::Firmware))?;
    if bundle.config()?.contains("\nCONFIG_EFI_STUB=y") {
        join_into_efi_program(out)?;
    }

    files::copy(&bundle.vmlinux(), &out.join(VMLINUX))?;
    let machine = Machine {
        kernel: VMLINUX.as_ref(),
        initramfs: INITRAMFS.as_ref(),
        saved: None,
        cpus: guest.plan.cpus,
        memory_mib: guest.plan.memory_mib(),
        devices: Vec::new(),
        acpi: true,
        pci: false,
        quiet: false,
        execution: Execution::default(),
    };
    files::write(&out.join("firecracker.json"), firecracker::configuration(&machine)?)
}

/// Makes `ukl.efi` of the stub and the three files in `folder`.
fn join_into_efi_program(folder: &Path) -> Result<()> {
    let mut objcopy = command("objcopy");
    let mut address = FIRST_SECTION_ADDRESS;
    for (section, file) in [(".cmdline", COMMAND_LINE), (".initrd", INITRAMFS), (".linux", BZIMAGE)]
    {
        objcopy.arg(format!("--add-section={section}={file}"));
        objcopy.arg(format!("--change-section-vma={section}={address:#x}"));
        let size = folder.join(file).metadata()?.len();
        address = (address + size).next_multiple_of(SECTION_ALIGNMENT);
    }
    output(objcopy.args([EFI_STUB.name, "ukl.efi"]).current_dir(folder))?;
    Ok(())
}
