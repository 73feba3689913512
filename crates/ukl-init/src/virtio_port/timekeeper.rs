//! Asking the host for its time, now and then.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ukl_protocol::ToHost;

use super::host::Host;
use crate::system::clock::Clock;

/// A crystal drifts by about a millisecond in this time.
const PERIOD: Duration = Duration::from_secs(32);

/// A handle that any thread may use.
#[derive(Clone)]
pub struct Timekeeper(Arc<Mutex<State>>);

struct State {
    clock: Clock,
    /// When the question that has no answer yet was sent.
    asked_at: Option<Instant>,
}

impl Timekeeper {
    pub fn new(clock: Clock) -> Self {
        Self(Arc::new(Mutex::new(State { clock, asked_at: None })))
    }

    /// Asks `host` for as long as the guest runs.
    pub fn keep_asking(&self, host: Host) {
        let keeper = self.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(PERIOD);
                keeper.expect_answer();
                host.tell(ToHost::WantTime);
            }
        });
    }

    /// Notes that the next answer will be of a moment after this one.
    pub fn expect_answer(&self) {
        self.state().asked_at.get_or_insert_with(Instant::now);
    }

    pub fn take_answer(&self, unix_nanos: u64) {
        let mut state = self.state();
        if let Some(asked_at) = state.asked_at.take()
            && let Err(error) = state.clock.correct(asked_at, unix_nanos)
        {
            eprintln!("ukl: cannot correct the clock: {error}");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
