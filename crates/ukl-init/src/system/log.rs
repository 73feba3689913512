//! The log of a kernel that has booted quietly.

use std::fs;
use std::io;

use anyhow::{Context, Result};

use super::kernel::sysctl;

/// syslog(2)'s actions that read the whole log, and that give its size.
const READ_ALL: libc::c_int = 3;
const SIZE_OF_BUFFER: libc::c_int = 10;

/// Linux's default for the levels that its console shows.
const USUAL_LEVEL: &str = "7";

/// Sends all that the kernel logs from now on to its console, and returns what came before.
pub fn end_silence() -> Result<String> {
    // The console is the host side's only view of a warning, so the guest cannot quieten it.
    fs::write("/sys/module/printk/parameters/ignore_loglevel", "Y")?;
    sysctl("kernel.printk", USUAL_LEVEL)?;
    // These stood in for the console.
    sysctl("kernel.panic_print", "0")?;
    sysctl("kernel.unknown_nmi_panic", "0")?;

    let text = read_all().context("cannot read the kernel's log")?;
    Ok(String::from_utf8_lossy(&text).lines().map(without_level).collect())
}

fn read_all() -> io::Result<Vec<u8>> {
    // The buffer's size leaves out the level and the time before each line.
    let mut text = vec![0; 2 * syslog(SIZE_OF_BUFFER, &mut [])?];
    let length = syslog(READ_ALL, &mut text)?;
    text.truncate(length);
    Ok(text)
}

fn syslog(action: libc::c_int, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the call writes at most the given number of bytes to the buffer.
    let result = unsafe { libc::klogctl(action, buffer.as_mut_ptr().cast(), buffer.len() as _) };
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// A whole line, less the `<6>` at its start.
fn without_level(line: &str) -> String {
    format!("{}\n", line.split_once('>').map_or(line, |(_, rest)| rest))
}
