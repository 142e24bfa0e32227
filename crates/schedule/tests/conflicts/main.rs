//! A seeded model of the retention cycle.
//!
//! `PARALLEL_APPLY_SEED=n` replays that seed alone, and `PARALLEL_APPLY_SOAK=1` runs many more.

mod retention;

use std::env;
use std::ops::Range;

/// Enough to find each planted bug.
const QUICK_SEEDS: Range<u64> = 0..1_000;
const SOAK_SEEDS: Range<u64> = 0..200_000;

fn assert_every_seed_passes(run: impl Fn(u64) -> Result<(), String>) {
    let seeds = match env::var("PARALLEL_APPLY_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).expect("the seed is a whole number"),
        Err(_) if env::var("PARALLEL_APPLY_SOAK").is_ok_and(|value| value == "1") => SOAK_SEEDS,
        Err(_) => QUICK_SEEDS,
    };
    for seed in seeds {
        if let Err(breach) = run(seed) {
            panic!("{breach}\nreplay with PARALLEL_APPLY_SEED={seed}");
        }
    }
}

fn some_seed_fails(run: impl Fn(u64) -> Result<(), String>) -> bool {
    QUICK_SEEDS.into_iter().any(|seed| run(seed).is_err())
}
