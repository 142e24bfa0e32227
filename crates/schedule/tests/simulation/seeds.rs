//! Which seeds to run.

use std::env;

pub const QUICK_SEEDS: u64 = 3_000;
pub const SOAK_SEEDS: u64 = 300_000;

pub fn is_soak() -> bool {
    env::var("PARALLEL_APPLY_SOAK").is_ok_and(|value| value == "1")
}

pub fn chosen_seed() -> Option<u64> {
    let seed = env::var("PARALLEL_APPLY_SEED").ok()?;
    Some(seed.parse().expect("PARALLEL_APPLY_SEED must be a whole number"))
}
