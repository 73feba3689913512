//! Keeping the guest's clock in step with the host's, which NTP may be correcting, and which runs
//! on while the guest is paused.
//!
//! Only the passing of time is compared. So an application that sets the clock keeps its offset.

use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::{Context, Result};
use rustix::time::{ClockId, Timespec, clock_settime};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_MICROSECOND: i64 = 1_000;

/// A clock that is further out than this is stepped. Slewing mends half a millisecond a second.
const MOST_TO_SLEW: i64 = NANOS_PER_SECOND / 8;

/// The guest's clock, which was last set to the host's.
pub struct Clock {
    set_at: Instant,
    /// The host's time then, and every step since. `set_at` knows nothing of those.
    unix_nanos: i64,
}

/// How to mend a clock that is behind the host's by so many nanoseconds.
#[derive(Debug, PartialEq)]
enum Correction {
    Slew(i64),
    Step(i64),
}

impl Clock {
    pub fn set(unix_nanos: u64) -> Result<Self> {
        let now = Timespec::try_from(Duration::from_nanos(unix_nanos))?;
        clock_settime(ClockId::Realtime, now).context("cannot set the clock")?;
        Ok(Self { set_at: Instant::now(), unix_nanos: unix_nanos as i64 })
    }

    /// Mends the clock, given that the host's showed `unix_nanos` at some moment since `asked_at`.
    pub fn correct(&mut self, asked_at: Instant, unix_nanos: u64) -> io::Result<()> {
        let at = |moment: Instant| self.unix_nanos + (moment - self.set_at).as_nanos() as i64;
        match correction(at(asked_at), at(Instant::now()), unix_nanos as i64) {
            Correction::Slew(nanos) => slew(nanos),
            Correction::Step(nanos) => {
                step(nanos)?;
                self.unix_nanos += nanos;
                slew(0)
            }
        }
    }
}

/// The least that makes the `host`'s time lie between our `earliest` and `latest`. So a slow
/// answer never moves a clock that is right.
fn correction(earliest: i64, latest: i64, host: i64) -> Correction {
    let error = host - host.clamp(earliest, latest);
    if error.abs() > MOST_TO_SLEW { Correction::Step(error) } else { Correction::Slew(error) }
}

fn slew(nanos: i64) -> io::Result<()> {
    adjust(|request| {
        request.modes = libc::ADJ_OFFSET_SINGLESHOT;
        request.offset = nanos / NANOS_PER_MICROSECOND;
    })
}

fn step(nanos: i64) -> io::Result<()> {
    adjust(|request| {
        request.modes = libc::ADJ_SETOFFSET;
        request.time.tv_sec = nanos.div_euclid(NANOS_PER_SECOND);
        request.time.tv_usec = nanos.rem_euclid(NANOS_PER_SECOND) / NANOS_PER_MICROSECOND;
    })
}

fn adjust(fill: impl FnOnce(&mut libc::timex)) -> io::Result<()> {
    // SAFETY: a timex is plain integers.
    let mut request: libc::timex = unsafe { mem::zeroed() };
    fill(&mut request);
    // SAFETY: the call reads and writes only the structure.
    match unsafe { libc::adjtimex(&mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_error_is_slewed_and_a_large_one_stepped() {
        assert_eq!(correction(1_000, 2_000, 5_000), Correction::Slew(3_000));
        assert_eq!(correction(1_000, 2_000, 400), Correction::Slew(-600));
        assert_eq!(correction(0, 0, NANOS_PER_SECOND), Correction::Step(NANOS_PER_SECOND));
        assert_eq!(correction(0, 0, -NANOS_PER_SECOND), Correction::Step(-NANOS_PER_SECOND));
    }

    #[test]
    fn a_slow_answer_moves_nothing() {
        assert_eq!(correction(0, 60 * NANOS_PER_SECOND, 1_000), Correction::Slew(0));
    }
}
