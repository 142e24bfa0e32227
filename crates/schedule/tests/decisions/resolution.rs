//! The rules by which conflicts are resolved.

use pgoutput::Timestamp;
use schedule::resolution::{Challenger, Resolution, Writer, clock_to_pass, needs_own_commits};

/// The halves of a move across a row filter have one commit time, and come in either order.
#[test]
fn in_a_tie_with_another_subscription_the_row_wins_over_its_delete() {
    for wins_ties in [false, true] {
        let beats = |writer| {
            [4, 5, 6].map(|time| Challenger { time: Timestamp(time), wins_ties }.beats(writer))
        };
        assert_eq!(beats(Writer::Peer(Timestamp(5))), [false, false, true]);
        assert_eq!(beats(Writer::DeletingPeer(Timestamp(5))), [false, true, true]);
    }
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
