//! The rules by which conflicts are resolved.

use pgoutput::Timestamp;
use schedule::resolution::{Challenger, Resolution, Writer, clock_to_pass, needs_own_commits};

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

#[test]
fn the_clock_must_pass_the_latest_time_wherever_that_is_in_the_group() {
    for times in [[9, 5, 7], [5, 9, 7], [5, 7, 9]] {
        assert_eq!(clock_to_pass(times.map(Timestamp)), Timestamp(9));
    }
    assert_eq!(clock_to_pass([]), Timestamp::default());
}

#[test]
fn a_shared_table_is_not_grouped_if_either_subscription_compares_times() {
    let policies = [Resolution::Stock, Resolution::ApplyRemote, Resolution::LastUpdateWins];
    let table = policies.map(|one| policies.map(|other| needs_own_commits(one, other)));
    assert_eq!(table, [[false, false, true], [false, false, true], [true, true, true]]);
}
