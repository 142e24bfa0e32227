//! Two nodes that take writes and subscribe to each other under `last_update_wins`, with the real
//! scheduler, jobs, conflict rules and horizons.
//!
//! One seed picks the layout, the clocks, the workload, the interleaving and the faults.
//! `PARALLEL_APPLY_SEED=n` replays that seed alone, and `PARALLEL_APPLY_SOAK=1` runs many more.

mod bug;
mod change;
mod check;
mod database;
mod leader;
mod node;
mod plan;
mod planted;
mod resolve;
mod retention;
mod row;
mod run;
#[path = "../simulation/seeds.rs"]
mod seeds;
mod session;
mod settings;
mod worker;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic;

use check::{SITUATIONS, Situation};
use seeds::{chosen_seed, is_soak};
use world::simulate;

/// A seed costs several times what one of a single subscriber does.
const QUICK_SEEDS: Range<u64> = 0..seeds::QUICK_SEEDS / 3;
const SOAK_SEEDS: Range<u64> = 0..seeds::SOAK_SEEDS / 5;

fn assert_promises_kept(seed: u64) -> BTreeSet<Situation> {
    let replay = format!("replay with PARALLEL_APPLY_SEED={seed}");
    let Ok(verdict) = panic::catch_unwind(|| simulate(seed, None)) else {
        panic!("the simulation panicked; {replay}");
    };
    assert!(verdict.broken.is_empty(), "{:#?}\n{replay}", verdict.broken);
    verdict.seen
}

#[test]
fn every_promise_holds_under_faults() {
    if let Some(seed) = chosen_seed() {
        assert_promises_kept(seed);
    } else {
        let seeds = if is_soak() { SOAK_SEEDS } else { QUICK_SEEDS };
        let seen: BTreeSet<_> = seeds.flat_map(assert_promises_kept).collect();
        let unseen: Vec<_> = SITUATIONS.iter().filter(|wanted| !seen.contains(wanted)).collect();
        assert!(unseen.is_empty(), "no seed brought about {unseen:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    // A run with a bug leaves a detailed trace in its verdict.
    let trace = |seed| format!("{:?}", simulate(seed, Some(bug::Bug::RemoteAlwaysWins)));
    for seed in 0..20 {
        assert_eq!(trace(seed), trace(seed));
    }
}
