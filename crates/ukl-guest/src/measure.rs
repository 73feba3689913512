//! Taking the cost of a guest's work, and the spread of several such costs.

use std::time::Instant;

use anyhow::Result;
use ukl_vm::Accel;

use crate::Handle;

/// What a guest's work is counted in.
pub enum Stopwatch<'a> {
    /// The monitor's count of instructions. It takes in interrupts and every process, but no idle
    /// time.
    Instructions(&'a Handle),
    /// The host's nanoseconds, since this instant.
    HostTime(Instant),
}

impl<'a> Stopwatch<'a> {
    /// The best one for a boot under `accel`.
    pub fn new(boot: &'a Handle, accel: Accel) -> Self {
        match accel {
            Accel::Icount => Self::Instructions(boot),
            Accel::Kvm | Accel::Tcg => Self::HostTime(Instant::now()),
        }
    }

    /// Runs `work`, and returns its cost with its result.
    pub fn measure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(u64, T)> {
        let before = self.read()?;
        let result = work()?;
        Ok((self.read()? - before, result))
    }

    fn read(&self) -> Result<u64> {
        match self {
            Self::Instructions(boot) => boot.instructions(),
            Self::HostTime(origin) => Ok(origin.elapsed().as_nanos() as u64),
        }
    }
}

/// The middle and the range of some samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The smallest.
    pub least: f64,
    /// The middle one, or the mean of the middle two.
    pub median: f64,
    /// The largest.
    pub most: f64,
}

impl Spread {
    /// Of no samples at all, every figure is NaN.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().saturating_sub(1);
        let at = |index: usize| sorted.get(index).copied().unwrap_or(f64::NAN);
        Self { least: at(0), median: at(last / 2).midpoint(at(last.div_ceil(2))), most: at(last) }
    }

    /// Whether the two ranges have a value in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.least <= other.most && other.least <= self.most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0]), Spread { least: 1.0, median: 2.0, most: 9.0 });
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0, 4.0]).median, 3.0);
        assert_eq!(Spread::of(&[7.0]), Spread { least: 7.0, median: 7.0, most: 7.0 });
        assert!(Spread::of(&[]).median.is_nan());
    }

    #[test]
    fn ranges_overlap_unless_one_is_wholly_below_the_other() {
        let low = Spread::of(&[1.0, 3.0]);
        assert!(low.overlaps(Spread::of(&[3.0, 9.0])));
        assert!(Spread::of(&[0.0, 9.0]).overlaps(low));
        assert!(!low.overlaps(Spread::of(&[4.0, 9.0])));
        assert!(!Spread::of(&[4.0, 9.0]).overlaps(low));
    }
}
