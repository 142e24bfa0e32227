//! How long and with which seeds the tests were asked to run.

use std::env;
use std::time::{SystemTime, UNIX_EPOCH};

/// Whether the long form of the tests was asked for.
pub fn is_soak() -> bool {
    env::var("PARALLEL_APPLY_SOAK").is_ok_and(|value| value == "1")
}

/// The seeds for a randomised test, each printed as it is taken.
///
/// An ordinary run gets the same `quick` seeds every time, so that its result depends on the code
/// alone. A soak run gets `soak` new ones. `PARALLEL_APPLY_SEED` replaces either by one seed.
pub fn seeds(quick: u64, soak: u64) -> impl Iterator<Item = u64> {
    let (first, count) = match env::var("PARALLEL_APPLY_SEED") {
        Ok(seed) => (seed.parse().expect("PARALLEL_APPLY_SEED is a number"), 1),
        Err(_) if is_soak() => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH);
            (now.expect("the clock is past 1970").as_secs() * 1000, soak)
        }
        Err(_) => (1, quick),
    };
    (0..count)
        .map(move |offset| first + offset)
        .inspect(|seed| eprintln!("PARALLEL_APPLY_SEED={seed}"))
}
