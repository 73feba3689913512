//! The files that QEMU loads by name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::process::{command, output};

use super::PROGRAM;

/// What our machines load, from QEMU's data folders.
const FIRMWARE: [&str; 5] =
    ["bios-microvm.bin", "qboot.rom", "pvh.bin", "kvmvapic.bin", "linuxboot_dma.bin"];

/// Where Debian keeps QEMU's emulator, as a module.
const TCG_MODULE: &str = "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so";

/// The files that the monitor needs on this host, besides its program and its libraries.
pub fn runtime_files() -> Result<Vec<PathBuf>> {
    let mut paths = vec![PathBuf::from(TCG_MODULE)];
    for data_folder in output(command(PROGRAM).args(["-L", "help"]))?.lines() {
        paths.extend(FIRMWARE.map(|name| Path::new(data_folder).join(name)));
    }
    paths.retain(|path| path.exists());
    Ok(paths)
}
