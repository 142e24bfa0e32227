//! Runs the subscriber's users beside the load, and keeps count of what they get done.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{iter, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use pg_test::Database;

use super::chore::Chore;
use super::indexes;
use super::user::User;
use crate::differential::schema::Table;

/// What each user does. Only one discards indexes, so that none goes between its check and its end.
const DUTIES: [&[(Chore, usize)]; 3] = [Chore::ON_INDEXES, Chore::OTHERS, Chore::OTHERS];

pub struct Sessions<'a> {
    subscriber: &'a Database,
    tables: &'a [Table],
}

#[derive(Default)]
pub struct Progress {
    successes: Mutex<BTreeMap<Chore, usize>>,
    is_stopped: AtomicBool,
}

impl Progress {
    /// Whether the users have done enough, or one of them has failed.
    pub fn is_over(&self) -> bool {
        self.is_stopped() || self.outstanding().is_empty()
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    fn outstanding(&self) -> Vec<Chore> {
        let successes = self.successes.lock();
        let is_short = |(chore, quota): &&(Chore, usize)| successes.get(chore) < Some(quota);
        let quotas = Chore::ON_INDEXES.iter().chain(Chore::OTHERS);
        quotas.filter(is_short).map(|(chore, _)| *chore).collect()
    }
}

/// Stops all threads when one ends, which it may do by a panic.
struct StopOnDrop<'a>(&'a Progress);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }
}

impl<'a> Sessions<'a> {
    pub fn new(subscriber: &'a Database, tables: &'a [Table]) -> Self {
        subscriber.execute("CREATE EXTENSION amcheck; CREATE ROLE visitor");
        Self { subscriber, tables }
    }

    /// Keeps the users at work while `load` runs. Fails unless each chore has met its quota by then.
    #[track_caller]
    pub fn work_during(&self, rng: &mut Rng, load: impl FnOnce(&Progress)) {
        let progress = &Progress::default();
        thread::scope(|scope| {
            let _stop = StopOnDrop(progress);
            for duties in DUTIES {
                let rng = rng.fork();
                scope.spawn(move || self.work(rng, duties, progress));
            }
            load(progress);
        });
        eprintln!("{:?}", progress.successes.lock());
        assert_eq!(progress.outstanding(), [], "these chores succeeded too seldom");
    }

    fn work(&self, mut rng: Rng, duties: &[(Chore, usize)], progress: &Progress) {
        let _stop = StopOnDrop(progress);
        let mut user = User::new(rng.fork(), self.subscriber, self.tables);
        let mut chores: Vec<_> =
            duties.iter().flat_map(|&(chore, quota)| iter::repeat_n(chore, quota)).collect();
        while !progress.is_stopped() {
            rng.shuffle(&mut chores);
            for &chore in chores.iter().take_while(|_| !progress.is_stopped()) {
                if user.attempt(chore) {
                    *progress.successes.lock().entry(chore).or_default() += 1;
                }
            }
        }
    }

    /// Drops the invalid indexes that are left, which nothing may hold up once the load has ended.
    #[track_caller]
    pub fn finish(self) {
        let mut session = self.subscriber.session();
        for table in self.tables {
            indexes::drop_invalid(&mut session, table).expect("invalid indexes can be dropped");
        }
        assert_eq!(session.query("SELECT count(*) FROM pg_index WHERE NOT indisvalid"), "0");
    }
}
