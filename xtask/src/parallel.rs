//! Work that is spread over the host's CPUs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;

/// Maps `items` on up to `threads` threads, keeping their order. After a failure, no more begin.
pub fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next_index = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    let worker = || loop {
        let index = next_index.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(index) else { return };
        let result = work(item);
        if result.is_err() {
            next_index.store(items.len(), Ordering::Relaxed);
        }
        results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(worker);
        }
    });

    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The host's CPUs.
pub fn host_cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}
