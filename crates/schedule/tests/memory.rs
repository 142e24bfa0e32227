//! What the scheduler takes from the allocator, and what it does when that has no more.

use std::alloc::System;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cap::Cap;
use schedule::{
    Class, Commit, Key, Limits, Mode, Payload, Scheduler, Scope, Source, TableId, Target,
    Transaction, WorkerId,
};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// More than the test harness allocates beside a test.
const SLACK: usize = 64 << 10;

fn heap_to_itself() -> MutexGuard<'static, ()> {
    static IN_USE: Mutex<()> = Mutex::new(());
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_little_memory<T>(work: impl FnOnce() -> T) -> T {
    HEAP.set_limit(HEAP.allocated() + SLACK).unwrap();
    let result = work();
    HEAP.set_limit(usize::MAX).unwrap();
    result
}

struct Inserts;

impl Payload for Inserts {
    fn supersedes(&self, _: usize, _: &Self, _: usize) -> bool {
        false
    }

    fn inserts(&self, _: usize) -> bool {
        true
    }
}

fn target(class: Class) -> Target {
    Target {
        scope: Scope(0),
        table: TableId(0),
        class,
        triggers: None,
        signature: 0,
        needs_room: false,
        locks_per_change: 0,
        locks_at_most: 0,
    }
}

fn inserts(class: Class, rows: std::ops::Range<u64>) -> Transaction<Inserts> {
    let mut transaction = Transaction::new(Commit::Shared, Source::Memory, Inserts);
    rows.for_each(|row| transaction.push(target(class), &[Key(row)]));
    transaction
}

fn many_keys() -> Transaction<Inserts> {
    let mut transaction = inserts(Class::Free, 0..0);
    transaction.push(target(Class::Free), &Vec::from_iter((0..50_000).map(Key)));
    transaction
}

fn scheduler() -> Scheduler<Inserts> {
    let limits = Limits {
        merge: true,
        group_bytes: usize::MAX,
        group_locks: 1,
        pool_locks: 1,
        cores: 1,
        always_deals: false,
    };
    let mut scheduler = Scheduler::new(limits);
    scheduler.add_worker(WorkerId::FIRST);
    scheduler
}

fn apply(scheduler: &mut Scheduler<Inserts>, transaction: Transaction<Inserts>) {
    scheduler.enqueue(transaction);
    let assignment = scheduler.assign().unwrap();
    scheduler.finished(assignment.last());
    scheduler.done(assignment.worker, Duration::from_millis(1));
}

#[test]
fn a_transaction_knows_what_it_holds() {
    let _heap = heap_to_itself();
    let before = HEAP.allocated();
    let transaction = inserts(Class::Free, 0..100_000);
    let taken = HEAP.allocated() - before;
    assert!(transaction.bytes().abs_diff(taken) < SLACK, "{} of {taken}", transaction.bytes());
}

#[test]
fn a_transaction_that_cannot_grow_says_so() {
    let _heap = heap_to_itself();
    let mut transaction = inserts(Class::Free, 0..1);
    let fits =
        with_little_memory(|| [1, 100_000].map(|keys| transaction.try_reserve(keys).is_ok()));
    assert_eq!(fits, [true, false]);
}

#[test]
fn a_transaction_runs_alone_if_there_is_no_memory_for_its_plan() {
    let _heap = heap_to_itself();
    let many_steps = inserts(Class::Ordered, 0..50_000);
    for transaction in [many_keys(), many_steps] {
        let mut scheduler = scheduler();
        scheduler.enqueue(transaction);
        let assignment = with_little_memory(|| scheduler.assign()).unwrap();
        assert_eq!(assignment.mode, Mode::Alone);
    }
}

#[test]
fn a_deal_ends_where_there_is_no_memory_for_its_plan() {
    let _heap = heap_to_itself();
    let mut scheduler = scheduler();
    scheduler.add_worker(WorkerId(1));
    (0..20).for_each(|_| apply(&mut scheduler, inserts(Class::Ordered, 0..10_000)));
    scheduler.limits = Limits { merge: false, cores: 2, always_deals: true, ..scheduler.limits };
    (0..8).for_each(|row| _ = scheduler.enqueue(inserts(Class::Free, row..row + 1)));
    scheduler.enqueue(many_keys());
    let hand = with_little_memory(|| scheduler.assign()).unwrap();
    assert!(matches!(hand.mode, Mode::Dealt { .. }));
    assert_eq!(scheduler.queued(), 1);
}

#[test]
fn the_keys_of_finished_transactions_are_forgotten() {
    let _heap = heap_to_itself();
    let mut scheduler = scheduler();
    let before = HEAP.allocated();
    for first in (0..200_000).step_by(100) {
        apply(&mut scheduler, inserts(Class::Free, first..first + 100));
    }
    let kept = HEAP.allocated() - before;
    assert!(kept < 1 << 20, "{kept} bytes");
}
