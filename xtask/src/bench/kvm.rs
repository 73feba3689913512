//! What some work costs under KVM, outside the guest as well as in it.

use anyhow::Result;
use ukl_guest::Handle;
use ukl_vm::Exits;

use super::threads::ThreadTimes;

pub struct KvmCost {
    pub exits: Exits,
    pub threads: ThreadTimes,
}

/// Runs `work`, and returns its cost with its result. The host should have nothing else to do.
pub fn measure<T>(boot: &Handle, work: impl FnOnce() -> Result<T>) -> Result<(KvmCost, T)> {
    let exits_before = boot.exits()?;
    let (threads, result) = ThreadTimes::spent_on(work);
    Ok((KvmCost { exits: boot.exits()?.since(exits_before), threads }, result?))
}
