//! A schedule's source of chance.

use std::ops::{Deref, DerefMut};

use fastrand::Rng;

use crate::conformance::packets::network::Family;

/// A generator of random numbers that also knows which lengths are worth trying.
pub struct Dice {
    rng: Rng,
    full_segment: u32,
}

impl Dice {
    pub fn new(seed: u64, family: Family) -> Self {
        Self { rng: Rng::with_seed(seed), full_segment: family.full_segment() }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Mostly short, and often at the edge of a segment.
    pub fn length(&mut self) -> u32 {
        match self.rng.u8(..6) {
            0 => self.rng.u32(self.full_segment - 2..=self.full_segment),
            1 | 2 => self.rng.u32(1..self.full_segment),
            _ => self.rng.u32(1..200),
        }
    }
}

impl Deref for Dice {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.rng
    }
}

impl DerefMut for Dice {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.rng
    }
}
