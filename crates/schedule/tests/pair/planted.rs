//! Each rule is needed, and each checker can fail: it catches a planted bug.

use crate::QUICK_SEEDS;
use crate::bug::Bug;
use crate::check::Promise::{self, *};
use crate::world::simulate;

/// Each of `promises` must be found broken within the seeds of an ordinary run.
#[track_caller]
fn assert_caught(bug: Bug, promises: &[Promise]) {
    let mut unbroken = promises.to_vec();
    let caught = QUICK_SEEDS.into_iter().any(|seed| {
        let verdict = simulate(seed, Some(bug));
        unbroken.retain(|promise| !verdict.broken.contains_key(promise));
        unbroken.is_empty()
    });
    assert!(caught, "{bug:?} got past the checkers of {unbroken:?}");
}

#[test]
fn apply_remote_both_ways_is_caught() {
    assert_caught(Bug::RemoteAlwaysWins, &[Converges, LastWriteWins]);
}

#[test]
fn winning_ties_on_both_nodes_is_caught() {
    assert_caught(Bug::BothWinTies, &[Converges]);
}

#[test]
fn letting_the_delete_of_a_moved_row_undo_its_insert_is_caught() {
    assert_caught(Bug::SecondHalfOfAMoveWins, &[Converges, LastWriteWins]);
}

#[test]
fn letting_the_delete_of_a_moved_row_keep_its_insert_out_is_caught() {
    assert_caught(Bug::FirstHalfOfAMoveWins, &[Converges, LastWriteWins]);
}

#[test]
fn comparing_with_the_groups_time_is_caught() {
    assert_caught(Bug::ComparesWithTheGroupsTime, &[Converges, NeverGoesBack]);
}

#[test]
fn giving_a_fold_the_time_of_its_first_update_is_caught() {
    assert_caught(Bug::FoldHasTheTimeOfTheFirst, &[Converges, OwnConflicts]);
}

#[test]
fn reporting_a_conflict_at_the_groups_position_is_caught() {
    assert_caught(Bug::ReportsTheGroupsPosition, &[OwnConflicts]);
}

#[test]
fn not_waiting_for_the_clock_is_caught() {
    assert_caught(Bug::IgnoresTheClock, &[Converges, CommitsInThePast]);
}

#[test]
fn starting_level_with_the_clock_is_caught() {
    assert_caught(Bug::StartsLevelWithTheClock, &[Converges]);
}

/// The nodes come apart only if a local write falls between the two times, and no later one mends
/// the row. Few seeds bring that about.
#[test]
fn waiting_for_the_last_time_and_not_the_latest_is_caught() {
    assert_caught(Bug::WaitsForTheLastTime, &[CommitsInThePast]);
}

#[test]
fn a_hand_that_waits_for_the_clock_only_once_is_caught() {
    assert_caught(Bug::HandWaitsForTheClockOnce, &[CommitsInThePast]);
}

#[test]
fn grouping_a_table_that_another_subscription_writes_is_caught() {
    assert_caught(Bug::GroupsASharedTable, &[Converges, OwnCommitTimes]);
}

#[test]
fn grouping_under_auto_is_caught() {
    assert_caught(Bug::AutoGroups, &[OwnCommitTimes]);
}

#[test]
fn a_group_that_queues_for_a_lock_is_caught() {
    assert_caught(Bug::GroupQueues, &[SparesLocalSessions]);
}

#[test]
fn a_group_that_never_gives_way_is_caught() {
    assert_caught(Bug::GroupNeverGivesWay, &[Drains]);
}

#[test]
fn trusting_a_place_to_have_the_key_is_caught() {
    assert_caught(Bug::TrustsThePlacesKey, &[Converges]);
}

/// The heap refuses the write, and the next search leads to the same place.
#[test]
fn trusting_a_place_to_be_live_is_caught() {
    assert_caught(Bug::TrustsThePlacesLiveness, &[Drains]);
}

#[test]
fn a_horizon_that_passes_a_local_transaction_is_caught() {
    assert_caught(Bug::HorizonPassesLocalWrites, &[Converges]);
}

/// The nodes still converge: the stream that brings the row back goes on to its move, which deletes
/// it again.
#[test]
fn a_horizon_that_passes_another_subscriptions_transaction_is_caught() {
    assert_caught(Bug::HorizonPassesPeers, &[NeverGoesBack]);
}

#[test]
fn a_horizon_that_waits_for_rounds_is_caught() {
    assert_caught(Bug::HorizonWaitsForRounds, &[HorizonFollows]);
}

#[test]
fn a_vacuum_that_ignores_the_horizons_is_caught() {
    assert_caught(Bug::VacuumIgnoresHorizons, &[Converges]);
}

#[test]
fn a_vacuum_that_follows_only_one_horizon_is_caught() {
    assert_caught(Bug::VacuumFollowsTheFirstHorizon, &[Converges]);
}
