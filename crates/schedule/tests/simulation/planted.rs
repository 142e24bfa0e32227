//! Each checker can fail: it catches a planted bug.

use crate::bug::Bug;
use crate::check::Promise;
use crate::seeds::QUICK_SEEDS;
use crate::world::simulate;

/// Each of `promises` must be found broken within the seeds of an ordinary run.
#[track_caller]
fn assert_caught(bug: Bug, promises: &[Promise]) {
    let mut unbroken = promises.to_vec();
    let caught = (0..QUICK_SEEDS).any(|seed| {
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
fn ignoring_declared_triggers_is_caught() {
    let promises =
        [Promise::TriggersSeeAllEarlier, Promise::TriggersKeepOrder, Promise::TriggersCommitAlone];
    assert_caught(Bug::IgnoresDeclaredTriggers, &promises);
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

#[test]
fn a_hand_that_ignores_a_dependency_on_another_is_caught() {
    assert_caught(Bug::HandsIgnoreEachOther, &[Promise::Dependencies]);
}

#[test]
fn a_hand_that_never_yields_is_caught() {
    assert_caught(Bug::HandsNeverYield, &[Promise::Drains]);
}

#[test]
fn watching_a_hand_at_its_first_turn_is_caught() {
    assert_caught(Bug::WatchesTheFirstTurn, &[Promise::Drains]);
}

#[test]
fn a_reader_that_waits_for_a_lock_is_caught() {
    assert_caught(Bug::ReadersWait, &[Promise::Drains]);
}

#[test]
fn raising_an_error_that_a_reader_meets_is_caught() {
    assert_caught(Bug::RaisesWhatAReaderMeets, &[Promise::OnlyRealErrors]);
}
