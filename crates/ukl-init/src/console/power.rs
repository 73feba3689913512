//! Stopping the machine.

use std::{fs, io};

use anyhow::Result;
use rustix::system::{RebootCommand, reboot};

use crate::process::reboot::{self, Request};

/// Stops the machine, once the console has sent all that was written to it.
pub fn stop() -> Result<()> {
    // A console that cannot be drained must not keep the machine running.
    let _ = rustix::termios::tcdrain(io::stderr());

    let command_line = fs::read("/proc/cmdline")?;
    let wants_restart = reboot::requested() == Some(Request::Restart);
    let command = if wants_restart || stops_by_reset(&String::from_utf8_lossy(&command_line)) {
        RebootCommand::Restart
    } else {
        RebootCommand::PowerOff
    };
    Ok(reboot(command)?)
}

/// Firecracker has no power switch, and exits when the keyboard controller resets its guest.
fn stops_by_reset(command_line: &str) -> bool {
    let mut kernel_words = command_line.split_whitespace().take_while(|word| *word != "--");
    kernel_words.any(|word| word.starts_with("reboot=k"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_s_own_setting_asks_for_a_reset() {
        assert!(stops_by_reset("console=ttyS0 reboot=k -- word\n"));
        assert!(!stops_by_reset("console=ttyS0 on_reboot=keep -- reboot=k\n"));
    }
}
