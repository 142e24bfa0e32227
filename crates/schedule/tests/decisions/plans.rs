//! Dependencies, deferral and folding.

use schedule::{Class, Limits, Scheduler, Turn};

use crate::fixture::{
    Change, FAST, Kind, MERGING, NOT_MERGING, Updates, insert, trained, transaction, update,
};

/// Plans groups of one-change transactions, none of which finishes unless the test says so.
struct Plans {
    scheduler: Scheduler<Updates>,
    start: Turn,
}

/// A transaction's place in its group, the turn that it waits for, and how many it stands in for.
/// Turns count from the first that the test planned.
type Planned = (u32, u64, u32);

impl Plans {
    fn new(limits: Limits) -> Self {
        let scheduler = trained(limits, 32, FAST);
        Self { start: scheduler.last_assigned(), scheduler }
    }

    fn group(&mut self, changes: &[Change]) -> Vec<Planned> {
        for change in changes.chunks(1) {
            self.scheduler.enqueue(transaction(Kind::Ordinary, change));
        }
        let group = self.scheduler.assign().expect("a worker is idle");
        assert_eq!(group.transactions.len(), changes.len());
        let turn = |after: Turn| after.0.saturating_sub(self.start.0);
        group.steps.iter().map(|step| (step.transaction, turn(step.after), step.folded)).collect()
    }
}

#[test]
fn a_change_waits_only_for_the_last_turn_that_touched_its_key() {
    let mut plans = Plans::new(NOT_MERGING);
    plans.group(&[insert(1), update(1), insert(2)]);
    assert_eq!(plans.group(&[update(1), update(3), update(2)]), [(0, 2, 0), (1, 0, 0), (2, 3, 0)]);
}

#[test]
fn a_key_change_waits_for_both_keys_and_holds_both() {
    let mut plans = Plans::new(NOT_MERGING);
    plans.group(&[insert(1), insert(2)]);
    assert_eq!(plans.group(&[insert(0).keys(&[2, 1])]), [(0, 2, 0)]);
    assert_eq!(plans.group(&[insert(1), update(2)]), [(0, 3, 0), (1, 3, 0)]);
}

#[test]
fn a_change_with_one_key_twice_does_not_wait_for_itself() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[insert(1)]);
    assert_eq!(plans.group(&[update(1).keys(&[1, 1])]), [(0, 1, 0)]);
}

#[test]
fn an_ordered_table_runs_in_order_while_others_go_on() {
    let mut plans = Plans::new(MERGING);
    let ordered = |row| update(row).class(Class::Ordered);
    plans.group(&[ordered(1), insert(2).table(1)]);
    let planned = plans.group(&[ordered(3), insert(4).table(1), ordered(3)]);
    assert_eq!(planned, [(1, 0, 0), (0, 1, 0), (2, 1, 0)]);
}

#[test]
fn a_new_signature_waits_for_all_under_the_old_one() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[insert(1), insert(2)]);
    assert_eq!(plans.group(&[insert(3).signature(1)]), [(0, 2, 0)]);
    assert_eq!(plans.group(&[insert(4).signature(1)]), [(0, 2, 0)]);
    assert_eq!(plans.group(&[insert(5)]), [(0, 4, 0)]);
}

#[test]
fn unfinished_keys_outlive_the_pruning_of_finished_ones() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[insert(1)]);
    plans.group(&[insert(2).table(1)]);
    plans.scheduler.finished(plans.start.plus(1));
    plans.group(&[insert(0).keys(&Vec::from_iter(100..5_000))]);
    let planned = plans.group(&[update(2).table(1), insert(3).table(1).signature(1), update(1)]);
    assert_eq!(planned, [(2, 0, 0), (0, 2, 0), (1, 2, 0)]);
}

#[test]
fn a_change_that_must_wait_goes_last_with_its_dependents() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[insert(1)]);
    let planned = plans.group(&[insert(0).keys(&[1, 2]), update(2), update(3)]);
    assert_eq!(planned, [(2, 0, 0), (0, 1, 0), (1, 0, 0)]);
}

#[test]
fn a_change_is_not_deferred_for_a_finished_turn() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[insert(1)]);
    plans.scheduler.finished(plans.start.plus(1));
    let order: Vec<_> = plans.group(&[update(1), update(2)]).iter().map(|step| step.0).collect();
    assert_eq!(order, [0, 1]);
}

#[test]
fn changes_to_a_keyed_table_keep_their_order_when_one_is_deferred() {
    let mut plans = Plans::new(MERGING);
    let keyed = |row| update(row).class(Class::Keyed);
    plans.group(&[keyed(1)]);
    let planned = plans.group(&[keyed(1), keyed(2), update(3).table(1)]);
    assert_eq!(planned, [(2, 0, 0), (0, 1, 0), (1, 0, 0)]);
}

#[test]
fn a_change_under_a_new_signature_stays_behind_deferred_ones() {
    let mut plans = Plans::new(MERGING);
    // The wait comes from a collision with another table, so the new signature adds none.
    plans.group(&[insert(1).table(1)]);
    let planned = plans.group(&[update(1), update(2).signature(1)]);
    assert_eq!(planned, [(0, 1, 0), (1, 0, 0)]);
}

#[test]
fn updates_of_a_hot_row_fold_into_the_last_which_inherits_their_wait() {
    let mut plans = Plans::new(MERGING);
    plans.group(&[update(1)]);
    let planned = plans.group(&[update(1), update(2), update(1), update(1), update(3)]);
    assert_eq!(planned, [(1, 0, 0), (4, 0, 0), (3, 1, 2)]);
}

#[track_caller]
fn assert_not_folded(limits: Limits, changes: &[Change]) {
    let as_given: Vec<_> = (0..changes.len() as u32).map(|at| (at, 0, 0)).collect();
    assert_eq!(Plans::new(limits).group(changes), as_given);
}

#[test]
fn rows_whose_hashes_collide_are_not_folded() {
    assert_not_folded(MERGING, &[update(1), update(2).keys(&[1])]);
}

#[test]
fn nothing_is_folded_across_an_insert() {
    assert_not_folded(MERGING, &[update(1), insert(1), update(1)]);
}

#[test]
fn a_change_with_several_keys_is_not_folded() {
    assert_not_folded(MERGING, &[update(1), update(1).keys(&[1, 2]), update(1)]);
}

#[test]
fn nothing_is_folded_across_a_change_of_signature() {
    assert_not_folded(MERGING, &[update(1), update(2).signature(1), update(1)]);
}

#[test]
fn nothing_is_folded_on_a_keyed_table() {
    assert_not_folded(MERGING, &[update(1).class(Class::Keyed), update(1).class(Class::Keyed)]);
}

#[test]
fn nothing_is_folded_between_transactions_that_commit_separately() {
    assert_not_folded(NOT_MERGING, &[update(1), update(1)]);
}
