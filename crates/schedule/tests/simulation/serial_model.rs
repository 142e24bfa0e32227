//! Plans alone must give the serial result.
//!
//! Here there are no locks, commits or retries to fall back on. Workers write straight to one copy
//! of the tables, in any order that the steps allow.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use schedule::{Assignment, Class, Commit, Limits, Mode, Scheduler, Source, Step, Turn, WorkerId};

use crate::change::{Change, Edit, Remote, Shape, UNIQUE_TABLE};
use crate::database::{Database, Owner, TABLES};
use crate::seeds::{chosen_seed, is_soak};

const WRITER: Owner = Owner::Worker(WorkerId::FIRST);

#[derive(Clone, Debug)]
struct Case {
    history: Vec<((Commit, Source), Vec<Change>)>,
    workers: usize,
    limits: Limits,
    hashes: u64,
    effort: Duration,
    interleaving: u64,
}

/// The old values of a second unique key are left to the retries, so that table is left out.
fn change() -> impl Strategy<Value = Change> {
    let class = prop_oneof![
        50 => Just(Class::Free),
        4 => Just(Class::Keyed),
        2 => Just(Class::Ordered),
        1 => Just(Class::Serial),
    ];
    let signature = prop_oneof![12 => Just(0), 1 => Just(1)];
    let row = (UNIQUE_TABLE + 1..TABLES, 0..3_usize, 0..3_usize);
    (row, 0..10, any::<[u32; 2]>(), 0..6_usize, class, signature).prop_map(
        |((table, id, other_id), kind, columns, unsent, class, signature)| {
            let set = [0, 1].map(|at| (at != unsent).then_some(columns[at]));
            let edit = match kind {
                0..3 => Edit::Insert(columns),
                3 => Edit::Delete,
                4 => Edit::Update { new_id: other_id, set },
                _ => Edit::Update { new_id: id, set },
            };
            Change {
                table,
                id,
                edit,
                shape: Shape { class, signature, triggers: None },
                misses: false,
            }
        },
    )
}

fn case() -> impl Strategy<Value = Case> {
    let kind = prop_oneof![
        30 => Just((Commit::Shared, Source::Memory)),
        3 => Just((Commit::Own, Source::Memory)),
        1 => Just((Commit::Own, Source::Stream)),
    ];
    let sizes = (select(&[1_500, usize::MAX]), select(&[4, u32::MAX]));
    let limits = (prop::bool::weighted(0.6), sizes, 1..4_usize, prop::bool::weighted(0.8))
        .prop_map(|(merge, (group_bytes, group_locks), cores, always_deals)| Limits {
            merge,
            group_bytes,
            group_locks,
            pool_locks: group_locks.saturating_mul(2),
            cores,
            always_deals,
        });
    let effort = select(&[0, 5_000]).prop_map(Duration::from_micros);
    let history = vec((kind, vec(change(), 0..4)), 1..50);
    (history, 1..6_usize, limits, select(&[2, u64::MAX]), effort, any::<u64>()).prop_map(
        |(history, workers, limits, hashes, effort, interleaving)| Case {
            history,
            workers,
            limits,
            hashes,
            effort,
            interleaving,
        },
    )
}

/// An assignment, or one transaction of a hand.
struct Job<'a> {
    worker: WorkerId,
    first: Turn,
    last: Turn,
    steps: VecDeque<(Turn, &'a Change)>,
}

fn jobs_of<'a>(assignment: &Assignment<Remote<'a>>) -> Vec<Job<'a>> {
    let Assignment { worker, mode, transactions, steps } = assignment;
    let turn = |step: &Step| transactions[step.transaction as usize].turn();
    let change = |step: &Step| {
        &transactions[step.transaction as usize].payload.changes[step.change as usize]
    };
    let job = |first, last| {
        let steps = if *mode == Mode::Alone {
            let all = transactions.iter().flat_map(|next| next.payload.changes);
            all.map(|change| (Turn::NONE, change)).collect()
        } else {
            let own = steps.iter().filter(|step| (first..=last).contains(&turn(step)));
            own.map(|step| (step.after, change(step))).collect()
        };
        Job { worker: *worker, first, last, steps }
    };
    match mode {
        Mode::Dealt { .. } => assignment.turns().map(|turn| job(turn, turn)).collect(),
        _ => vec![job(assignment.first(), assignment.last())],
    }
}

/// A change that finds no row, or finds its key taken, does nothing, which depends on order too.
fn write(database: &mut Database, change: &Change) {
    match database.apply(WRITER, change) {
        Ok(()) => database.commit(WRITER),
        Err(_) => database.roll_back(WRITER),
    }
}

fn apply_in_parallel(case: &Case) -> (Database, Vec<Assignment<Remote<'_>>>) {
    let mut rng = Rng::with_seed(case.interleaving);
    let mut scheduler = Scheduler::new(case.limits);
    (0..case.workers).for_each(|worker| scheduler.add_worker(WorkerId(worker)));
    let (mut database, mut assignments) = (Database::default(), Vec::new());
    let (mut unsent, mut jobs, mut finished) = (case.history.iter(), Vec::new(), Turn::NONE);
    while finished < Turn::NONE.plus(case.history.len()) {
        for ((commit, source), changes) in unsent.by_ref().take(rng.usize(1..6)) {
            let remote = Remote { changes, ..Remote::default() };
            scheduler.enqueue(remote.describe(*commit, *source, case.hashes));
        }
        while let Some(assignment) = scheduler.assign() {
            jobs.extend(jobs_of(&assignment));
            assignments.push(assignment);
        }
        let can_move = |job: &Job<'_>| {
            job.steps.front().map_or(job.first.previous(), |(after, _)| *after) <= finished
        };
        let ready: Vec<_> = (0..jobs.len()).filter(|at| can_move(&jobs[*at])).collect();
        // Favouring the latest job is what brings a missed dependency to light.
        let chosen = if rng.bool() { ready.last() } else { rng.choice(&ready) };
        let chosen = *chosen.expect("some worker can always move");
        if let Some((_, change)) = jobs[chosen].steps.pop_front() {
            write(&mut database, change);
        } else {
            let job = jobs.remove(chosen);
            finished = job.last;
            scheduler.finished(finished);
            if jobs.iter().all(|other| other.worker != job.worker) {
                scheduler.done(job.worker, case.effort);
            }
        }
    }
    assert_eq!(scheduler.held_bytes(), 0);
    (database, assignments)
}

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: if is_soak() { 50_000 } else { 500 },
        rng_seed: RngSeed::Fixed(chosen_seed().unwrap_or(0)),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_order_that_the_steps_allow_gives_the_serial_result(case in case()) {
        let mut serial = Database::default();
        for change in case.history.iter().flat_map(|(_, changes)| changes) {
            write(&mut serial, change);
        }
        prop_assert_eq!(apply_in_parallel(&case).0.committed, serial.committed);
    }

    #[test]
    fn assignments_cover_each_turn_and_each_change_once(case in case()) {
        let mut turns = Vec::new();
        for Assignment { mode, transactions, steps, .. } in apply_in_parallel(&case).1 {
            let own: Vec<_> = transactions.iter().map(|next| next.turn()).collect();
            if let Mode::Dealt { after } = mode {
                prop_assert!(own.is_sorted() && after < own[0]);
                prop_assert!(steps.iter().all(|step| step.after < own[step.transaction as usize]));
            } else {
                let next = |at| Turn(1).plus(turns.len() + at);
                prop_assert_eq!(&own, &Vec::from_iter((0..own.len()).map(next)));
                prop_assert!(steps.iter().all(|step| step.after < own[0]));
            }
            turns.extend(own);

            let changes: usize = transactions.iter().map(|next| next.payload.changes.len()).sum();
            let covered: usize = steps.iter().map(|step| 1 + step.folded as usize).sum();
            prop_assert_eq!(covered, if mode == Mode::Alone { 0 } else { changes });
            match mode {
                Mode::Merged => {
                    prop_assert!(case.limits.merge);
                    prop_assert!(transactions.iter().all(|next| next.commit == Commit::Shared));
                }
                Mode::Separate | Mode::Dealt { .. } => {
                    prop_assert_eq!(steps.len(), changes);
                    prop_assert!(steps.is_sorted_by_key(|step| (step.transaction, step.change)));
                }
                Mode::Alone => {}
            }
        }
        turns.sort_unstable();
        prop_assert_eq!(turns, Vec::from_iter((1..=case.history.len() as u64).map(Turn)));
    }
}
