//! How a horizon moves, with a round and without.

use pgoutput::Timestamp;
use schedule::retention::{Horizon, LocalXid, Standstill};

fn at(xid: u32, time: i64) -> Horizon {
    Horizon { xid: LocalXid(xid), time: Timestamp(time) }
}

#[test]
fn a_horizon_never_moves_back_across_wraparound() {
    let (before, after) = (at(u32::MAX - 1, 1), at(5, 2));
    assert_eq!(before.advanced_to(after), after);
    assert_eq!(after.advanced_to(before), after);
    assert_eq!(after.advanced_to(at(5, 3)), at(5, 3));
    assert_eq!(after.xid.older(before.xid), before.xid);
    assert_eq!(before.xid.older(after.xid), before.xid);
}

#[test]
fn a_round_that_was_overtaken_does_not_set_the_time_back() {
    assert_eq!(at(10, 7).advanced_to(at(12, 3)), at(12, 7));
    assert_eq!(at(10, 7).advanced_to(at(10, 3)), at(10, 7));
}

#[test]
fn a_round_for_an_older_transaction_does_not_move_the_time() {
    assert_eq!(at(10, 7).advanced_to(at(9, 8)), at(10, 7));
}

#[test]
fn it_stops_at_the_first_foreign_transaction_and_keeps_its_time() {
    assert_eq!(at(10, 1).past(at(20, 2), |xid| [14, 17].contains(&xid.0)), at(14, 1));
    assert_eq!(at(10, 1).past(at(20, 2), |xid| xid.0 == 10), at(10, 1));
    assert_eq!(at(10, 1).past(at(20, 2), |xid| xid.0 == 19), at(19, 1));
}

#[test]
fn its_time_moves_only_when_it_comes_to_hold_nothing_back() {
    assert_eq!(at(10, 1).past(at(20, 2), |_| false), at(20, 2));
    assert_eq!(at(20, 1).past(at(20, 2), |_| false), at(20, 1));
}

#[test]
fn it_stays_where_it_is_if_an_older_transaction_runs() {
    assert_eq!(at(20, 1).past(at(10, 2), |_| false), at(20, 1));
    assert_eq!(at(5, 1).past(at(u32::MAX, 2), |_| false), at(5, 1));
}

#[test]
fn it_asks_about_no_special_or_running_transaction_across_wraparound() {
    let mut asked = Vec::new();
    let passed = at(u32::MAX - 1, 1).past(at(5, 2), |xid| {
        asked.push(xid.0);
        false
    });
    assert_eq!((passed, asked), (at(5, 2), vec![u32::MAX - 1, u32::MAX, 3, 4]));
}

#[test]
fn it_passes_a_long_run_in_parts() {
    let oldest_running = at(20_010, 2);
    let part = at(10, 1).past(oldest_running, |_| false);
    assert_eq!(part, at(10 + 16_384, 1));
    assert_eq!(part.past(oldest_running, |_| false), oldest_running);
}

#[test]
fn a_standstill_lasts_from_many_writes_until_the_horizon_moves() {
    let mut standstill = Standstill::default();
    let mut after = |horizon: Option<u32>, writes| {
        standstill.observe(horizon.map(LocalXid), writes);
        standstill.has_lasted()
    };
    assert!(!after(None, 10_000) && !after(None, 10_000), "nothing is retained");
    assert!(!after(Some(7), 10_000) && !after(Some(7), 5000));
    assert!(after(Some(7), 5000) && after(Some(7), 1));
    assert!(!after(Some(8), 10_000));
}
