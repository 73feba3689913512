//! The application's output, on its way from the port to the host's streams.
//!
//! A reader that stalls holds the application up, as on any pipe. It would hold up init's messages
//! too, which share the port, so a guest that is ending may queue more.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ukl_protocol::Stream;

use crate::streams::Sinks;

/// The bytes that may wait for the reader.
const WHILE_RUNNING: usize = 64 << 10;
pub const WHILE_STOPPING: usize = 16 << 20;
/// The application is dead by then, so little more can come.
pub const ONCE_KILLED: usize = usize::MAX;

/// A queue, with a thread that writes it out. A clone is the same queue.
#[derive(Clone)]
pub struct Output(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    chunks: VecDeque<(Stream, Vec<u8>)>,
    /// Those of `chunks`, and of the one that is being written.
    bytes: usize,
    limit: usize,
    /// When the reader last took a chunk, or had none to take.
    last_progress: Instant,
    has_ended: bool,
    /// The last library that the loader has failed to find.
    missing_library: Option<String>,
}

impl Output {
    /// A stream that cannot be written is told to `on_failure`, and discarded from then on.
    pub fn start(
        mut sinks: Sinks,
        on_failure: impl Fn(Stream, io::Error) + Send + 'static,
    ) -> Self {
        let queue = Queue {
            chunks: VecDeque::new(),
            bytes: 0,
            limit: WHILE_RUNNING,
            last_progress: Instant::now(),
            has_ended: false,
            missing_library: None,
        };
        let output = Self(Arc::new(Shared { queue: Mutex::new(queue), changed: Condvar::new() }));
        let writer = output.clone();
        thread::spawn(move || {
            while let Some((stream, chunk)) = writer.next_chunk() {
                if let Err(error) = sinks.write(stream, &chunk) {
                    sinks.close(stream);
                    on_failure(stream, error);
                }
                writer.change(|queue| {
                    queue.bytes -= chunk.len();
                    queue.last_progress = Instant::now();
                });
            }
        });
        output
    }

    /// Adds a chunk, once there is room.
    pub fn push(&self, stream: Stream, chunk: Vec<u8>) {
        let mut queue = self.wait_while(|queue| queue.bytes >= queue.limit);
        if queue.bytes == 0 {
            queue.last_progress = Instant::now();
        }
        if stream == Stream::Error {
            queue.missing_library = library_missed_in(&chunk).or(queue.missing_library.take());
        }
        queue.bytes += chunk.len();
        queue.chunks.push_back((stream, chunk));
        self.0.changed.notify_all();
    }

    /// Lets this many bytes wait.
    pub fn allow(&self, limit: usize) {
        self.change(|queue| queue.limit = limit);
    }

    /// No more will come.
    pub fn end(&self) {
        self.change(|queue| queue.has_ended = true);
    }

    /// Waits up to `limit` for all of it to be written. If some is left, returns how long the
    /// reader has been stalled.
    pub fn flush(&self, limit: Duration) -> Result<(), Duration> {
        let waited =
            self.0.changed.wait_timeout_while(self.queue(), limit, |queue| queue.bytes > 0);
        let (queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.bytes == 0 { Ok(()) } else { Err(queue.last_progress.elapsed()) }
    }

    /// The library that the application's errors have last said that the loader cannot find.
    pub fn missing_library(&self) -> Option<String> {
        self.queue().missing_library.clone()
    }

    fn next_chunk(&self) -> Option<(Stream, Vec<u8>)> {
        self.wait_while(|queue| queue.chunks.is_empty() && !queue.has_ended).chunks.pop_front()
    }

    fn change(&self, how: impl FnOnce(&mut Queue)) {
        how(&mut self.queue());
        self.0.changed.notify_all();
    }

    fn wait_while(&self, condition: impl FnMut(&mut Queue) -> bool) -> MutexGuard<'_, Queue> {
        self.0.changed.wait_while(self.queue(), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Programs pass on the text of `dlerror`, which is glibc's here.
fn library_missed_in(chunk: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(chunk);
    let (before, _) = text.rsplit_once(": cannot open shared object file")?;
    before.rsplit([' ', '\n', '"', '\'']).next().map(String::from)
}
