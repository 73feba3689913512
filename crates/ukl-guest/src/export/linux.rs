//! The three files from which any boot loader starts Linux.

use std::path::Path;

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_vm::{Platform, kernel_command_line};

use super::{Standalone, cpio_of};

pub const BZIMAGE: &str = "bzImage";
pub const INITRAMFS: &str = "initramfs.cpio";
pub const COMMAND_LINE: &str = "cmdline";

/// Writes them in `folder`. `bzimage` is the kernel of `bundle`, packed.
pub fn write(guest: &Standalone, bundle: &Bundle, bzimage: &Path, folder: &Path) -> Result<()> {
    files::copy(bzimage, &folder.join(BZIMAGE))?;
    files::write(&folder.join(INITRAMFS), cpio_of(&guest.root(bundle)?)?)?;
    files::write(&folder.join(COMMAND_LINE), kernel_command_line(Platform::Firmware))
}

/// Whether EFI firmware can start the kernel of `bundle`.
pub fn boots_from_efi(bundle: &Bundle) -> Result<bool> {
    Ok(bundle.config()?.contains("\nCONFIG_EFI_STUB=y"))
}
