//! Drives the real scheduler and the real jobs against models of the publisher and the subscriber.
//!
//! One seed picks the workload, the pool, the interleaving and the faults.
//! `PARALLEL_APPLY_SEED=n` replays that seed alone, and `PARALLEL_APPLY_SOAK=1` runs many more.

mod bug;
mod change;
mod check;
mod database;
mod leader;
mod planted;
mod seeds;
mod serial_model;
mod server;
mod worker;
mod workload;
mod world;

use std::collections::BTreeSet;
use std::panic;

use check::{SITUATIONS, Situation};
use seeds::{QUICK_SEEDS, SOAK_SEEDS, chosen_seed, is_soak};

fn assert_promises_kept(seed: u64) -> BTreeSet<Situation> {
    let replay = format!("replay with PARALLEL_APPLY_SEED={seed}");
    let Ok(verdict) = panic::catch_unwind(|| world::simulate(seed, None)) else {
        panic!("the simulation panicked; {replay}");
    };
    let breaches: Vec<_> =
        verdict.broken.iter().map(|(promise, detail)| format!("{promise:?}: {detail}")).collect();
    assert!(breaches.is_empty(), "{}\n{replay}", breaches.join("\n"));
    verdict.seen
}

#[test]
fn every_promise_holds_under_faults() {
    if let Some(seed) = chosen_seed() {
        assert_promises_kept(seed);
    } else {
        let seeds = 0..if is_soak() { SOAK_SEEDS } else { QUICK_SEEDS };
        let seen: BTreeSet<_> = seeds.flat_map(assert_promises_kept).collect();
        let unseen: Vec<_> = SITUATIONS.iter().filter(|wanted| !seen.contains(wanted)).collect();
        assert!(unseen.is_empty(), "no seed brought about {unseen:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    // A run with a bug leaves a detailed trace in its verdict.
    let trace = |seed| format!("{:?}", world::simulate(seed, Some(bug::Bug::FoldsOnAHash)));
    for seed in 0..50 {
        assert_eq!(trace(seed), trace(seed));
    }
}
