//! The extension's subscriber is in use while it applies the load.
//!
//! The oracle stays quiet, since stock apply can lose an update while a key is being reindexed.
//! The seed fixes each session's choices, but not which of them succeed, nor how long the load runs.

mod chore;
mod indexes;
mod sessions;
mod user;

use fastrand::Rng;
use pg_test::Config;

use super::WORKER_COUNTS;
use super::chance::{one_in, pick};
use super::rig::Rig;
use super::schema::{Table, Triggers};
use super::workload::Workload;
use crate::support::flush_wal;
use sessions::Sessions;

const STEPS_PER_BURST: u32 = 150;
/// The load goes on until the sessions have done their work. This ends it if they never do.
const MAX_BURSTS: u32 = 1000;

/// Taken in turn, so that a few seeds cover them all.
const FAILPOINTS: [&str; 6] = [
    "cold=always",
    "deal=always",
    "anywhere=accept, cold=always",
    "anywhere=discard, cold=always",
    "",
    "anywhere=accept, deal=always",
];

/// The same for the trigger of a third table. Five, so that each meets every failpoint.
const TRIGGERS: [Option<Triggers>; 5] =
    [None, Some(Triggers::Ordered), Some(Triggers::Independent), None, None];

#[test]
fn a_busy_subscriber_gets_stocks_result() {
    for seed in pg_test::seeds(3, 100) {
        let failpoints = FAILPOINTS[seed as usize % FAILPOINTS.len()];
        run(&mut Rng::with_seed(seed), failpoints, TRIGGERS[seed as usize % TRIGGERS.len()]);
    }
}

fn run(rng: &mut Rng, failpoints: &str, triggers: Option<Triggers>) {
    eprintln!("failpoints = '{failpoints}'");
    let two_phase = one_in(rng, 4);
    let mut tables = vec![Table::plain(rng, 0), Table::partitioned(rng, 1, two_phase)];
    tables.extend(triggers.map(|triggers| Table::audited(rng, 2, two_phase, triggers)));
    tables.extend((tables.len() as u32..rng.u32(2..=4)).map(|n| Table::random(rng, n, two_phase)));
    // A deadlock must end by a session's `lock_timeout`, and not by an error in apply.
    let config = Config::preloaded()
        .set("deadlock_timeout", "20s")
        .set("parallel_apply.failpoints", failpoints);
    let rig = Rig::start(rng, &tables, two_phase, config);
    let sessions = Sessions::new(&rig.subscriber, &tables);

    let mut workload = Workload::new(rng.fork(), &rig.publisher, &tables, two_phase);
    workload.favor_toast_in(&tables[0]);
    // Stale state shows best where one worker commits often, and so keeps taking it up again.
    let rounds = [("off", 1), (pick(rng, &["on", "on", "off"]), pick(rng, &WORKER_COUNTS[1..]))];
    for (groups, workers) in rounds {
        eprintln!("now group_transactions = {groups}, workers = {workers}");
        rig.parallel.set_option("group_transactions", groups);
        rig.parallel.set_workers(workers);
        sessions.work_during(rng, |progress| {
            for _ in 0..MAX_BURSTS {
                workload.run(STEPS_PER_BURST);
                // Apply must not fall so far behind that it does most of its work in peace.
                flush_wal(&rig.publisher);
                rig.parallel.wait_for_catch_up();
                if progress.is_over() {
                    break;
                }
            }
        });
        workload.let_readers_in();
        flush_wal(&rig.publisher);
        rig.assert_agree();
    }
    rig.finish(workload);
    sessions.finish();
}
