//! Waiting for the devices that the kernel adds in the background.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

const PATIENCE: Duration = Duration::from_secs(20);

/// Calls `find` until it finds the device. `what` names the device in the error.
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = find() {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(1));
    }
    bail!("{what} did not appear")
}
