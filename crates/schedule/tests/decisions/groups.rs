//! Which transactions share an assignment, and what runs alone.

use crate::fixture::Kind::{Alone, Ordinary, Separate, Unbounded};
use schedule::{Class, Limits, Mode, Scheduler, Scope, Transaction, WorkerId};

use crate::fixture::{
    Change, FAST, MERGING, NOT_MERGING, Updates, complete, enqueue, group_sizes, insert, trained,
    transaction, update,
};

/// Completes each assignment before it asks for the next.
fn drain(scheduler: &mut Scheduler<Updates>) -> Vec<(Mode, usize)> {
    let next = || {
        let assignment = scheduler.assign()?;
        complete(scheduler, &assignment, FAST);
        Some((assignment.mode, assignment.transactions.len()))
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_group_does_not_wait_to_fill() {
    let mut scheduler = trained(MERGING, 4, FAST);
    enqueue(&mut scheduler, &[Ordinary]);
    assert_eq!(group_sizes(&mut scheduler), [1]);
}

#[test]
fn two_phase_steps_are_never_merged() {
    let mut scheduler = trained(MERGING, 1, FAST);
    enqueue(&mut scheduler, &[Ordinary, Ordinary, Separate, Separate, Ordinary]);
    assert_eq!(drain(&mut scheduler), [(Mode::Merged, 2), (Mode::Separate, 2), (Mode::Merged, 1)]);
}

#[test]
fn without_merging_two_phase_steps_share_a_group_with_the_rest() {
    let mut scheduler = trained(NOT_MERGING, 1, FAST);
    enqueue(&mut scheduler, &[Ordinary, Separate, Ordinary]);
    assert_eq!(drain(&mut scheduler), [(Mode::Separate, 3)]);
}

#[test]
fn groups_and_serial_runs_close_at_the_memory_limit() {
    for (kind, mode) in [(Ordinary, Mode::Merged), (Alone, Mode::Alone)] {
        let mut scheduler = trained(Limits { group_bytes: 25_000, ..MERGING }, 1, FAST);
        for payload_bytes in [10_000, 10_000, 10_000, 90_000, 10_000] {
            let mut transaction = transaction(kind, &[]);
            transaction.payload_bytes = payload_bytes;
            scheduler.enqueue(transaction);
        }
        assert_eq!(drain(&mut scheduler), [(mode, 3), (mode, 1), (mode, 1)]);
    }
}

#[test]
fn a_group_closes_at_the_lock_limit_and_counts_each_table_only_so_far() {
    let sizes = |tables: [u32; 8]| {
        let mut scheduler = trained(Limits { group_locks: 6, ..MERGING }, 8, FAST);
        for (row, table) in (0..).zip(tables) {
            let mut change = insert(row).table(table);
            (change.target.locks_per_change, change.target.locks_at_most) = (2, 3);
            scheduler.enqueue(transaction(Ordinary, &[change]));
        }
        group_sizes(&mut scheduler)
    };
    assert_eq!(sizes([0, 1, 2, 3, 4, 5, 6, 7]), [3, 3, 2]);
    assert_eq!(sizes([0, 0, 0, 1, 1, 1, 1, 1]), [5, 3]);
    assert_eq!(sizes([0; 8]), [8]);
}

/// A transaction with one lock on each of `tables`, and two changes to it.
fn locking(tables: std::ops::Range<u32>) -> Transaction<Updates> {
    let changes = tables.clone().chain(tables).map(|table| {
        let mut change = insert(table.into()).table(table);
        // They are partitions of one table.
        change.target.scope = Scope(0);
        (change.target.locks_per_change, change.target.locks_at_most) = (1, 1);
        change
    });
    transaction(Ordinary, &changes.collect::<Vec<_>>())
}

#[test]
fn all_workers_share_one_budget_of_locks() {
    for limits in [MERGING, NOT_MERGING] {
        let mut scheduler = trained(Limits { pool_locks: 100, ..limits }, 8, FAST);
        for tables in [0..40, 40..80, 80..120, 200..500, 500..540] {
            scheduler.enqueue(locking(tables));
        }
        // The one that exceeds the budget has the pool to itself.
        for expected in [2, 1, 1, 1] {
            let assigned: Vec<_> = std::iter::from_fn(|| scheduler.assign()).collect();
            assert_eq!(
                assigned.iter().map(|next| next.transactions.len()).sum::<usize>(),
                expected
            );
            assigned.iter().for_each(|next| complete(&mut scheduler, next, FAST));
        }
    }
}

#[test]
fn a_group_takes_the_locks_that_are_left_and_no_more() {
    let mut scheduler = trained(Limits { pool_locks: 100, ..MERGING }, 1, FAST);
    for tables in [0..40, 40..100, 100..101] {
        scheduler.enqueue(locking(tables));
    }
    assert_eq!(drain(&mut scheduler), [(Mode::Merged, 2), (Mode::Merged, 1)]);
}

#[test]
fn a_group_writes_one_row_only_so_often() {
    let sizes = |change: fn(u64) -> Change| {
        let mut scheduler = trained(MERGING, 8, FAST);
        (0..300).for_each(|row| _ = scheduler.enqueue(transaction(Ordinary, &[change(row)])));
        group_sizes(&mut scheduler)
    };
    assert_eq!(sizes(|_| update(1).class(Class::Keyed)), [128, 128, 44]);
    assert_eq!(sizes(|row| insert(row).class(Class::Ordered)), [128, 128, 44]);
    assert_eq!(sizes(|_| update(1)), [300]);
    assert_eq!(sizes(insert), [300]);
    assert_eq!(sizes(|row| insert(if row % 10 == 0 { 0 } else { row })), [151, 149]);
}

#[test]
fn transactions_that_keep_inserting_one_key_commit_singly_for_a_while() {
    let mut scheduler = trained(MERGING, 1, FAST);
    (0..4200).for_each(|_| _ = scheduler.enqueue(transaction(Ordinary, &[insert(1)])));
    let (merged, separate) = (Mode::Merged, Mode::Separate);
    assert_eq!(
        drain(&mut scheduler),
        [(merged, 16), (separate, 4096), (merged, 16), (separate, 72)]
    );
}

#[test]
fn a_group_has_few_changes_that_need_room_in_their_page() {
    let modes = |one_in: u64| {
        let mut scheduler = trained(MERGING, 1, FAST);
        for row in 1..=200 {
            let mut change = update(row);
            change.target.needs_room = row % one_in == 0;
            scheduler.enqueue(transaction(Ordinary, &[change]));
        }
        drain(&mut scheduler)
    };
    assert_eq!(modes(1), [(Mode::Merged, 8), (Mode::Separate, 192)]);
    assert_eq!(modes(20), [(Mode::Merged, 160), (Mode::Merged, 40)]);
}

#[test]
fn memory_is_held_until_the_worker_is_done() {
    let mut scheduler = trained(MERGING, 1, FAST);
    let mut large = transaction(Ordinary, &[insert(1)]);
    large.payload_bytes = 1_000;
    let bytes = large.bytes();
    assert!(bytes > 1_000);
    scheduler.enqueue(large);
    assert_eq!((scheduler.queued_bytes(), scheduler.held_bytes()), (bytes, bytes));

    let group = scheduler.assign().unwrap();
    scheduler.finished(group.first());
    assert_eq!((scheduler.queued_bytes(), scheduler.held_bytes()), (0, bytes));
    scheduler.done(group.worker, FAST);
    assert_eq!(scheduler.held_bytes(), 0);
}

#[test]
fn a_serial_table_makes_its_transaction_run_alone() {
    let changes = [insert(1), insert(2).class(Class::Serial)];
    let kinds = [Ordinary, Separate, Unbounded];
    assert_eq!(kinds.map(|kind| transaction(kind, &changes).is_serial()), [true, true, false]);
}

#[test]
fn what_runs_alone_waits_for_all_before_it_and_holds_up_all_after_it() {
    for kind in [Alone, Unbounded] {
        let mut scheduler = trained(MERGING, 3, FAST);
        enqueue(&mut scheduler, &[Ordinary, Separate, kind, Ordinary]);
        let before = [scheduler.assign().unwrap(), scheduler.assign().unwrap()];
        for group in before {
            assert!(scheduler.assign().is_none());
            complete(&mut scheduler, &group, FAST);
        }
        let alone = scheduler.assign().unwrap();
        assert_eq!((alone.worker, alone.mode), (WorkerId::FIRST, Mode::Alone));
        assert!(scheduler.is_serial() && scheduler.assign().is_none());

        complete(&mut scheduler, &alone, FAST);
        assert!(!scheduler.is_serial());
        assert_eq!(group_sizes(&mut scheduler), [1]);
    }
}

#[test]
fn what_runs_alone_waits_for_the_first_worker_though_others_are_idle() {
    let mut scheduler = trained(MERGING, 2, FAST);
    enqueue(&mut scheduler, &[Ordinary, Alone]);
    let group = scheduler.assign().unwrap();
    scheduler.finished(group.first());
    assert!(scheduler.assign().is_none());
    scheduler.done(group.worker, FAST);
    assert_eq!(scheduler.assign().unwrap().worker, WorkerId::FIRST);
}

#[test]
fn a_serial_run_bridges_a_short_gap_but_not_a_long_one() {
    let with_gap = |gap| {
        let mut scheduler = trained(MERGING, 1, FAST);
        enqueue(&mut scheduler, &[vec![Alone], vec![Ordinary; gap], vec![Alone]].concat());
        drain(&mut scheduler)
    };
    assert_eq!(with_gap(7), [(Mode::Alone, 9)]);
    assert_eq!(with_gap(8), [(Mode::Alone, 1), (Mode::Merged, 8), (Mode::Alone, 1)]);
}

#[test]
fn an_unbounded_transaction_shares_its_assignment_with_nothing() {
    let mut scheduler = trained(MERGING, 1, FAST);
    enqueue(&mut scheduler, &[Alone, Unbounded, Unbounded, Alone]);
    assert_eq!(drain(&mut scheduler), [(Mode::Alone, 1); 4]);
}
