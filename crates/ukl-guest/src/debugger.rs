//! What gdb needs in order to debug a whole guest.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use tempfile::TempDir;
use ukl_bundle::Bundle;
use ukl_elf::scan;
use ukl_host::files;
use ukl_host::process::{command, output};

/// The file for gdb's `-x`, in the folder. It connects, and runs the guest to `main`.
pub const SCRIPT: &str = "commands";

/// Makes a folder for gdb to work in, so that no path needs quoting in its commands. The monitor's
/// gdb server is to listen at `server`.
pub fn prepare(bundle: &Bundle, server: SocketAddr) -> Result<TempDir> {
    let main = scan::main_function(&files::read(&bundle.debug_executable())?)?.context(
        "`debug` needs symbols and a fixed address; for this executable use `run --program gdb --under 'gdb --args'`",
    )?;

    let folder = tempfile::tempdir()?;
    symlink(bundle.debug_executable(), folder.path().join("app"))?;
    // The kernel's copies of the application's symbols would hide their own names.
    let mut objcopy = command("objcopy");
    objcopy.args(["-R", ".ukl.*"]).arg(bundle.vmlinux()).arg(folder.path().join("vmlinux"));
    output(&mut objcopy)?;

    let script = format!(
        "set confirm off\n\
         set trust-readonly-sections on\n\
         file app\n\
         add-symbol-file vmlinux\n\
         target remote {server}\n\
         thbreak -qualified {main}\n\
         continue\n"
    );
    files::write(&folder.path().join(SCRIPT), script)?;
    Ok(folder)
}
