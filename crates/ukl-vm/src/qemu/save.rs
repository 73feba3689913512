//! Saving a machine, as a migration to a file.

use std::fs::File;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;

use super::qmp::Qmp;

const POLL: Duration = Duration::from_millis(10);

pub fn write(qmp: &mut Qmp, file: &File) -> Result<()> {
    // The defaults spare a network, and a guest that is still at work.
    let limits = json!({ "max-bandwidth": 1_u64 << 40, "downtime-limit": 1_000_000 });
    qmp.execute("migrate-set-parameters", limits)?;
    qmp.pass_descriptor("saved", file.as_fd())?;
    qmp.execute("migrate", json!({ "uri": "fd:saved" }))?;
    loop {
        let progress = qmp.execute("query-migrate", json!({}))?;
        match progress["status"].as_str() {
            Some("completed") => return Ok(file.sync_all()?),
            Some("failed") => bail!("QEMU cannot save the machine: {}", progress["error-desc"]),
            _ => thread::sleep(POLL),
        }
    }
}
