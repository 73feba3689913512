//! What some work costs under KVM, outside the guest as well as in it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ukl_guest::Handle;
use ukl_host::files;
use ukl_vm::Exits;

use super::threads::ThreadTimes;

pub struct KvmCost {
    pub exits: Exits,
    /// The time for which the host's CPUs were not idle, summed.
    pub busy: Duration,
    pub threads: ThreadTimes,
}

/// Runs `work`, and returns its cost with its result. The host should have nothing else to do.
pub fn measure<T>(boot: &Handle, work: impl FnOnce() -> Result<T>) -> Result<(KvmCost, T)> {
    let exits_before = boot.exits()?;
    let threads_before = ThreadTimes::read();
    let idle_before = idle_times()?;
    let began = Instant::now();
    let result = work()?;
    let elapsed = began.elapsed();

    let idle = idle_times()?.into_iter().zip(idle_before).map(|(after, before)| after - before);
    let busy = idle.map(|idle| elapsed.saturating_sub(idle)).sum();
    let threads = ThreadTimes::read().since(&threads_before);
    Ok((KvmCost { exits: boot.exits()?.since(exits_before), busy, threads }, result))
}

/// How long each CPU has been idle. Unlike the other times in that file, these are not sampled.
fn idle_times() -> Result<Vec<Duration>> {
    const IDLE_COLUMN: usize = 4;
    const TICK: Duration = Duration::from_millis(10);

    let text = files::read_text(Path::new("/proc/stat"))?;
    let mut times = Vec::new();
    // The first line is of them all.
    for line in text.lines().skip(1).filter(|line| line.starts_with("cpu")) {
        let ticks = line.split(' ').nth(IDLE_COLUMN).context("/proc/stat has no idle time")?;
        times.push(TICK * ticks.parse()?);
    }
    Ok(times)
}
