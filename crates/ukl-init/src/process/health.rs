//! An image's health check: a command that says, now and then, whether the application works.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ukl_protocol::{Boot, Exit, HealthCheck};

use super::children::{self, Child};
use super::{command, main_process};
use crate::system::accounts::User;

/// Until the first success, somebody is likely to be waiting for it.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);

/// The most of a failed check's output that is reported.
const OUTPUT_LIMIT: u64 = 1024;

/// Checks for as long as the guest runs. `report` gets each change: nothing if the application has
/// become healthy, and otherwise why it is not.
pub fn watch(boot: &Boot, check: &HealthCheck, report: impl Fn(Option<String>)) {
    let began = Instant::now();
    // The early checks come more often than the image asks, so they are no reason to give up sooner.
    let patience = check.start_period + check.interval * check.retries;
    let mut is_healthy = None;
    let mut failures = 0;
    loop {
        thread::sleep(if is_healthy.is_none() {
            FIRST_INTERVAL.min(check.interval)
        } else {
            check.interval
        });
        if main_process::pid() == 0 {
            continue;
        }
        let result = run(boot, check);
        failures = if result.is_ok() { 0 } else { failures + 1 };
        let is_settled = is_healthy.is_some() || began.elapsed() >= patience;
        if (result.is_ok() || (is_settled && failures >= check.retries))
            && is_healthy != Some(result.is_ok())
        {
            is_healthy = Some(result.is_ok());
            report(result.err().map(|error| format!("{error:#}")));
        }
    }
}

fn run(boot: &Boot, check: &HealthCheck) -> Result<()> {
    let user = User::of(boot)?;
    let (reader, writer) = io::pipe()?;
    let mut command = command::new(boot, user.as_ref(), &check.command)?;
    command.process_group(0).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    command::run_as(&mut command, user);
    let child = Child::spawn(&mut command)?;
    drop(command);

    let output = thread::spawn(move || {
        let mut start = Vec::new();
        let _ = (&reader).take(OUTPUT_LIMIT).read_to_end(&mut start);
        let _ = io::copy(&mut &reader, &mut io::sink());
        start
    });
    let exit = child.wait_for(check.timeout);
    // Nothing that it has started may keep the pipe open.
    children::kill(-child.pid, libc::SIGKILL);
    let exit = exit.context("its health check has timed out")?;
    ensure!(
        exit == Exit::Code(0),
        "its health check has failed with status {}: {}",
        exit.status(),
        String::from_utf8_lossy(&output.join().unwrap_or_default()).trim()
    );
    Ok(())
}
