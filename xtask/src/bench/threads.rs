//! Which of the host's threads have used its CPUs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Nanoseconds on a CPU, summed over the threads of each name.
pub struct ThreadTimes(BTreeMap<String, u64>);

impl ThreadTimes {
    /// What every thread spends while `work` runs, less the cost of finding out.
    pub fn spent_on<T>(work: impl FnOnce() -> T) -> (Self, T) {
        let (earliest, before) = (Self::read(), Self::read());
        let result = work();
        let spent = Self::read().less(&before);
        (spent.less(&before.less(&earliest)), result)
    }

    /// Those of every thread that is alive now.
    fn read() -> Self {
        let threads = entries("/proc".into()).flat_map(|process| entries(process.join("task")));
        let mut times = BTreeMap::new();
        for (name, time) in threads.filter_map(|thread| name_and_time(&thread)) {
            *times.entry(name).or_default() += time;
        }
        Self(times)
    }

    fn less(mut self, other: &Self) -> Self {
        for (name, time) in &mut self.0 {
            *time = time.saturating_sub(other.0.get(name).copied().unwrap_or(0));
        }
        self
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// A line for each name that has had a part in one of so many `operations`, the largest first.
    pub fn table(&self, operations: usize) -> String {
        let mut rows: Vec<_> =
            self.0.iter().map(|(name, time)| (time / operations as u64, name)).collect();
        rows.retain(|&(time, _)| time > 0);
        rows.sort();
        rows.iter().rev().map(|(time, name)| format!("{time:>10} ns  {name}\n")).collect()
    }
}

/// A process can end at any moment, and then has no entries.
fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    // `self` and `thread-self` would count this process again.
    all.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn name_and_time(thread: &Path) -> Option<(String, u64)> {
    let name = fs::read_to_string(thread.join("comm")).ok()?;
    let statistics = fs::read_to_string(thread.join("schedstat")).ok()?;
    Some((name.trim_end().into(), statistics.split(' ').next()?.parse().ok()?))
}
