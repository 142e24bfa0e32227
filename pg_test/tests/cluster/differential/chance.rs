//! Random choices.

use fastrand::Rng;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, cases: u32) -> bool {
    rng.u32(..cases) == 0
}
