//! Which of the host's threads have used its CPUs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each thread, by its folder in /proc. A kernel's worker changes its name as it goes.
pub struct ThreadTimes(BTreeMap<PathBuf, Thread>);

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Thread {
    nanos: u64,
    name: String,
}

impl ThreadTimes {
    /// What every thread spends while `work` runs, less the cost of finding out.
    pub fn spent_on<T>(work: impl FnOnce() -> T) -> (Self, T) {
        let earliest = Self::read();
        let before = Self::read();
        let result = work();
        let spent = Self::read().less(&before);
        let cost_of_reading = before.less(&earliest);
        (spent.less(&cost_of_reading), result)
    }

    pub fn total_nanos(&self) -> u64 {
        self.0.values().map(|thread| thread.nanos).sum()
    }

    /// A line for each thread that has had a part in one of so many `operations`, the largest first.
    pub fn table(&self, operations: usize) -> String {
        let operations = operations as u64;
        let mut busy: Vec<_> =
            self.0.values().filter(|thread| thread.nanos >= operations).collect();
        busy.sort();
        let line =
            |thread: &Thread| format!("{:>10} ns  {}\n", thread.nanos / operations, thread.name);
        busy.into_iter().rev().map(line).collect()
    }

    /// Those of every thread that is alive now.
    fn read() -> Self {
        let threads = folders("/proc".into()).flat_map(|process| folders(process.join("task")));
        Self(threads.filter_map(|folder| Thread::read(&folder).map(|one| (folder, one))).collect())
    }

    fn less(mut self, other: &Self) -> Self {
        for (folder, thread) in &mut self.0 {
            let earlier = other.0.get(folder).map_or(0, |same| same.nanos);
            thread.nanos = thread.nanos.saturating_sub(earlier);
        }
        self
    }
}

impl Thread {
    fn read(folder: &Path) -> Option<Self> {
        let name = fs::read_to_string(folder.join("comm")).ok()?.trim_end().into();
        let statistics = fs::read_to_string(folder.join("schedstat")).ok()?;
        Some(Self { nanos: statistics.split(' ').next()?.parse().ok()?, name })
    }
}

/// A process can end at any moment, and then has none.
fn folders(parent: PathBuf) -> impl Iterator<Item = PathBuf> {
    let all = parent.read_dir().into_iter().flatten().flatten();
    // The links `self` and `thread-self` would count this process again.
    all.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
