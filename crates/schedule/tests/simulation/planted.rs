//! Bugs that are planted between the scheduler and the model, to show that each checker can fail.

use pgoutput::Lsn;
use schedule::{Assignment, Mode, Positions, Turn};

use crate::change::Remote;
use crate::check::Promise;
use crate::worker::Worker;
use crate::world::simulate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    WaitsForOneTurnTooFew,
    WaitsForItsOwnTurn,
    DefersAChangeButNotItsDependents,
    FoldsOnAHash,
    ForgetsWhatWasFolded,
    ReversesASerialRun,
    RunsTriggersBesideOthers,
    ConfirmsWhatIsReceived,
    ConfirmsWhatIsNotFlushed,
    OmitsTheFirstTurn,
    IgnoresTheOrigin,
    GroupsNeverYield,
    StreamsNeverYield,
    BelievesWhatItFirstSees,
}

impl Bug {
    pub fn corrupt_assignment(self, assignment: &mut Assignment<Remote<'_>>) {
        let first = assignment.first();
        let Assignment { mode, transactions, steps, .. } = assignment;
        let waiting = steps.iter_mut().filter(|step| step.after != Turn::NONE);
        match self {
            Self::WaitsForOneTurnTooFew => {
                waiting.for_each(|step| step.after = step.after.previous());
            }
            Self::WaitsForItsOwnTurn => waiting.for_each(|step| step.after = first),
            Self::DefersAChangeButNotItsDependents if *mode == Mode::Merged => {
                steps.sort_by_key(|step| step.after != Turn::NONE);
            }
            Self::ForgetsWhatWasFolded => steps.iter_mut().for_each(|step| step.folded = 0),
            Self::ReversesASerialRun if *mode == Mode::Alone => {
                let payloads: Vec<_> = transactions.iter().map(|next| next.payload).collect();
                for (transaction, payload) in transactions.iter_mut().rev().zip(payloads) {
                    transaction.payload = payload;
                }
            }
            _ => {}
        }
    }

    pub fn corrupt_feedback(self, positions: &mut Positions, received: Lsn) {
        match self {
            Self::ConfirmsWhatIsReceived => positions.applied = positions.applied.max(received),
            Self::ConfirmsWhatIsNotFlushed => positions.flushed = positions.applied,
            _ => {}
        }
    }

    /// Whether the worker is left alone when it should be told to yield.
    pub fn spares(self, worker: &Worker<'_>) -> bool {
        match self {
            Self::GroupsNeverYield => !worker.job.is_following(),
            Self::StreamsNeverYield => worker.job.is_following(),
            _ => false,
        }
    }
}

/// Each of `promises` must be found broken within the seeds of an ordinary run.
#[track_caller]
fn assert_caught(bug: Bug, promises: &[Promise]) {
    let mut unbroken = promises.to_vec();
    let caught = (0..crate::QUICK_SEEDS).any(|seed| {
        let verdict = simulate(seed, Some(bug));
        unbroken.retain(|promise| !verdict.broken.contains_key(promise));
        unbroken.is_empty()
    });
    assert!(caught, "{bug:?} got past the checkers of {unbroken:?}");
}

#[test]
fn a_wait_that_is_one_turn_short_is_caught() {
    assert_caught(Bug::WaitsForOneTurnTooFew, &[Promise::Dependencies]);
}

#[test]
fn a_wait_for_its_own_turn_is_caught() {
    assert_caught(Bug::WaitsForItsOwnTurn, &[Promise::Drains]);
}

#[test]
fn deferring_a_change_without_its_dependents_is_caught() {
    let promises = [Promise::AlwaysAPrefix, Promise::SerialResult];
    assert_caught(Bug::DefersAChangeButNotItsDependents, &promises);
}

#[test]
fn folding_on_a_hash_is_caught() {
    assert_caught(Bug::FoldsOnAHash, &[Promise::AlwaysAPrefix, Promise::SerialResult]);
}

#[test]
fn a_reversed_serial_run_is_caught() {
    assert_caught(Bug::ReversesASerialRun, &[Promise::CommitOrder, Promise::OnlyRealErrors]);
}

#[test]
fn running_a_trigger_beside_other_transactions_is_caught() {
    assert_caught(Bug::RunsTriggersBesideOthers, &[Promise::Dependencies, Promise::SerialResult]);
}

#[test]
fn confirming_what_is_only_received_is_caught() {
    assert_caught(Bug::ConfirmsWhatIsReceived, &[Promise::TruthfulFeedback]);
}

#[test]
fn confirming_what_is_not_flushed_is_caught() {
    let promises = [Promise::TruthfulFeedback, Promise::ExactlyOnce];
    assert_caught(Bug::ConfirmsWhatIsNotFlushed, &promises);
}

#[test]
fn trusting_a_keepalive_after_reconnecting_is_caught() {
    assert_caught(Bug::OmitsTheFirstTurn, &[Promise::TruthfulFeedback]);
}

#[test]
fn resuming_from_before_the_origin_is_caught() {
    assert_caught(Bug::IgnoresTheOrigin, &[Promise::ExactlyOnce]);
}

#[test]
fn a_group_that_never_yields_is_caught() {
    assert_caught(Bug::GroupsNeverYield, &[Promise::Drains]);
}

#[test]
fn a_stream_that_never_yields_is_caught() {
    assert_caught(Bug::StreamsNeverYield, &[Promise::Drains]);
}

#[test]
fn believing_what_is_seen_ahead_of_the_turn_is_caught() {
    assert_caught(Bug::BelievesWhatItFirstSees, &[Promise::OnlyRealErrors]);
}

#[test]
fn hiding_the_conflicts_of_folded_changes_is_caught() {
    assert_caught(Bug::ForgetsWhatWasFolded, &[Promise::RealConflicts]);
}
