//! Two nodes that write the same rows end equal under `last_update_wins`.
//!
//! Their clocks are apart, and so coarse that ties are common.

use std::collections::VecDeque;

use fastrand::Rng;
use pgoutput::Timestamp;
use schedule::resolution::{Challenger, Resolution, Writer};

use crate::{assert_every_seed_passes, some_seed_fails};

const KEYS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    ForgetsDeletes,
    CommitsAheadOfItsClock,
    CommitsLevelWithItsClock,
    BothWinTies,
}

/// A row, or what a retained delete has left of it.
#[derive(Clone, Copy)]
struct Row {
    value: Option<u32>,
    writer: Writer,
}

/// An insert and an update are resolved alike, and a key change is a delete and an insert.
struct Commit {
    time: Timestamp,
    changes: Vec<(usize, Option<u32>)>,
}

struct Node {
    rows: [Row; KEYS],
    clock: Timestamp,
    inbox: VecDeque<Commit>,
    loses_ties: bool,
}

impl Node {
    fn new(clock: i64, loses_ties: bool) -> Self {
        let rows = [Row { value: Some(0), writer: Writer::Upstream }; KEYS];
        Self { rows, clock: Timestamp(clock), inbox: VecDeque::new(), loses_ties }
    }

    fn write(&mut self, rng: &mut Rng) -> Commit {
        let mut changes = Vec::new();
        for _ in 0..rng.u8(1..3) {
            let (key, other, value) = (rng.usize(..KEYS), rng.usize(..KEYS), Some(rng.u32(1..)));
            let statement = match (self.rows[key].value, self.rows[other].value, rng.u8(..3)) {
                (Some(_), _, 0) => vec![(key, None)],
                (Some(_), None, 1) => vec![(key, None), (other, value)],
                _ => vec![(key, value)],
            };
            for (key, value) in statement {
                self.rows[key] = Row { value, writer: Writer::Local(self.clock) };
                changes.push((key, value));
            }
        }
        Commit { time: self.clock, changes }
    }

    fn apply(&mut self, resolution: Resolution, bug: Option<Bug>) {
        let is_ripe = |commit: &mut Commit| match bug {
            Some(Bug::CommitsAheadOfItsClock) => true,
            Some(Bug::CommitsLevelWithItsClock) => commit.time <= self.clock,
            _ => commit.time < self.clock,
        };
        let Some(commit) = self.inbox.pop_front_if(is_ripe) else { return };
        let wins_ties = self.loses_ties || bug == Some(Bug::BothWinTies);
        let challenger = Challenger { time: commit.time, wins_ties };
        for (key, value) in commit.changes {
            let row = &mut self.rows[key];
            let is_forgotten = row.value.is_none() && bug == Some(Bug::ForgetsDeletes);
            // Deleting a row that is missing leaves no trace.
            let has_effect = value.is_some() || row.value.is_some();
            if has_effect && (is_forgotten || resolution.overrides(challenger, row.writer)) {
                *row = Row { value, writer: Writer::Upstream };
            }
        }
    }
}

fn simulate(seed: u64, resolution: Resolution, bug: Option<Bug>) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut nodes = [Node::new(rng.i64(0..5), true), Node::new(rng.i64(0..5), false)];
    // Later writes would mend a row that has come apart, so the nodes are compared often.
    for _ in 0..10 {
        for _ in 0..rng.u8(..30) {
            let node = rng.usize(..2);
            match rng.u8(..5) {
                0 => nodes[node].clock.0 += 1,
                1 | 2 => nodes[node].apply(resolution, bug),
                _ => {
                    let commit = nodes[node].write(&mut rng);
                    nodes[1 - node].inbox.push_back(commit);
                }
            }
        }
        for node in &mut nodes {
            while !node.inbox.is_empty() {
                node.clock.0 += i64::from(rng.bool());
                node.apply(resolution, bug);
            }
        }
        let [left, right] = nodes.each_ref().map(|node| node.rows.map(|row| row.value));
        if left != right {
            return Err(format!("the nodes hold {left:?} and {right:?}"));
        }
    }
    Ok(())
}

#[test]
fn two_nodes_always_converge() {
    assert_every_seed_passes(|seed| simulate(seed, Resolution::LastUpdateWins, None));
}

#[test]
fn each_rule_is_needed() {
    for bug in [
        Bug::ForgetsDeletes,
        Bug::CommitsAheadOfItsClock,
        Bug::CommitsLevelWithItsClock,
        Bug::BothWinTies,
    ] {
        let run = |seed| simulate(seed, Resolution::LastUpdateWins, Some(bug));
        assert!(some_seed_fails(run), "{bug:?} went unnoticed");
    }
}

#[test]
fn apply_remote_both_ways_does_not_converge() {
    assert!(some_seed_fails(|seed| simulate(seed, Resolution::ApplyRemote, None)));
}

#[test]
fn another_subscriptions_row_yields_to_the_same_commit() {
    let at = |time| Challenger { time: Timestamp(time), wins_ties: false };
    let peer = Writer::Peer(Timestamp(5));
    assert_eq!([4, 5, 6].map(|time| at(time).beats(peer)), [false, true, true]);
}

#[test]
fn stock_never_upserts_and_only_apply_remote_evicts() {
    let policies = [Resolution::Stock, Resolution::ApplyRemote, Resolution::LastUpdateWins];
    assert_eq!(policies.map(Resolution::upserts), [false, true, true]);
    assert_eq!(policies.map(Resolution::evicts), [false, true, false]);
}
