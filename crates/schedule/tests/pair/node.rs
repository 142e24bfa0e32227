//! One node of the pair, and all that runs on it.

use pgoutput::Timestamp;
use schedule::Places;

use crate::bug::Bug;
use crate::check::Situation;
use crate::database::{Database, Origin, Place};
use crate::leader::Leader;
use crate::retention::Retention;
use crate::row::Row;
use crate::run::Run;
use crate::session::Session;
use crate::settings::{Settings, percent};
use crate::worker::{Surroundings, Worker};

pub struct Subscription {
    /// How much of the time it runs. One that lags builds up a backlog, and so forms groups.
    pub speed_percent: u8,
    leader: Option<Leader>,
    retention: Retention,
}

pub struct Node {
    pub database: Database,
    pub subscriptions: Vec<Subscription>,
    sessions: Vec<Option<Session>>,
    /// A real worker has its own, but those are too large to make for each worker of each seed.
    places: Places<Place>,
}

impl Node {
    pub fn new(node: usize, rows: &[Row], settings: &Settings) -> Self {
        let database = Database::new(node, Timestamp(settings.clocks[node]), rows);
        let subscription = |_| Subscription {
            speed_percent: 100,
            leader: None,
            retention: Retention::new(&database),
        };
        Self {
            subscriptions: (0..settings.layout.subscriptions()).map(subscription).collect(),
            sessions: (0..settings.sessions[node]).map(|_| None).collect(),
            places: Places::default(),
            database,
        }
    }

    pub fn run_session(&mut self, may_begin: bool, run: &mut Run) {
        match run.rng.choice(&mut self.sessions) {
            Some(idle @ None) if may_begin => *idle = Some(Session::begin(&mut self.database, run)),
            Some(open) => _ = open.take_if(|session| !session.step(&mut self.database, run)),
            None => {}
        }
    }

    pub fn run_subscription(&mut self, publisher: &Database, run: &mut Run) {
        let index = run.rng.usize(..self.subscriptions.len());
        let Self { database, places, subscriptions, .. } = self;
        let Subscription { speed_percent, leader, retention } = &mut subscriptions[index];
        if !percent(&mut run.rng, *speed_percent) {
            return;
        }
        let leader = leader.get_or_insert_with(|| Leader::connect(index, database, run));
        let (origin, horizon) = (Origin::Subscription(index), retention.horizon.xid.0);
        match run.rng.u8(..24) {
            0 => leader.receive(publisher, run),
            1 | 2 => leader.dispatch(run),
            3 => leader.watch(database, percent(&mut run.rng, 10)),
            4 => retention.pass_own(origin, database, run),
            5 => retention.probe(database, publisher, leader.flushed(database), run),
            _ => {
                let mut around = Surroundings { origin, horizon, places, database, run };
                if leader.run_worker(&mut around).is_err() {
                    self.stop(index);
                }
            }
        }
    }

    /// Whoever looks first is the victim.
    pub fn detect_deadlock(&mut self, run: &mut Run) {
        let Some(&xid) = run.rng.choice(self.database.running.keys()) else { return };
        let cycle = self.database.blockers(xid);
        if cycle.contains(&xid) {
            run.checkers.deadlock(&self.database, xid, &cycle);
            self.database.abort(xid);
        }
    }

    pub fn vacuum(&mut self, run: &Run) {
        let horizons = self.subscriptions.iter().map(|next| next.retention.horizon.xid.0);
        let least = match run.settings.bug {
            Some(Bug::VacuumIgnoresHorizons) => None,
            Some(Bug::VacuumFollowsTheFirstHorizon) => horizons.take(1).min(),
            _ => horizons.min(),
        };
        self.database.vacuum(least.unwrap_or(self.database.next_xid()));
    }

    pub fn any_worker(&self, test: fn(&Worker) -> bool) -> bool {
        let mut leaders = self.subscriptions.iter().filter_map(|next| next.leader.as_ref());
        leaders.any(|leader| leader.any_worker(test))
    }

    pub fn slow_down(&mut self, subscription: usize) {
        self.subscriptions[subscription].leader.iter_mut().for_each(Leader::slow_down);
    }

    /// Has one of the workers lose a deadlock with a session that the model lacks.
    pub fn abort_a_worker(&mut self, run: &mut Run) {
        let running = self.database.running.iter();
        let workers: Vec<_> = running.filter(|(_, next)| next.origin != Origin::Local).collect();
        if let Some((&xid, _)) = run.rng.choice(workers) {
            self.database.abort(xid);
        }
    }

    pub fn resize(&mut self, subscription: usize, run: &mut Run) {
        self.subscriptions[subscription].leader.iter_mut().for_each(|leader| leader.resize(run));
    }

    pub fn stop(&mut self, subscription: usize) {
        let Subscription { leader, retention, .. } = &mut self.subscriptions[subscription];
        retention.round = None;
        if let Some(leader) = leader.take() {
            leader.disconnect(&mut self.database);
        }
    }

    pub fn stop_all(&mut self) {
        (0..self.subscriptions.len()).for_each(|subscription| self.stop(subscription));
    }

    /// Of the horizons, only the least survives, in the conflict slot.
    pub fn crash(&mut self, run: &mut Run) {
        run.checkers.saw_if(self.any_worker(Worker::is_in_a_deal), Situation::CrashInADeal);
        run.checkers.saw_if(self.any_worker(Worker::is_reading), Situation::CrashWhileReading);
        self.stop_all();
        run.checkers.saw_if(self.database.crash(), Situation::CommitLostInACrash);
        let horizons = self.subscriptions.iter().map(|next| next.retention.horizon);
        let least = horizons.min_by_key(|horizon| horizon.xid.0).expect("a node subscribes");
        self.subscriptions.iter_mut().for_each(|next| next.retention.horizon = least);
    }

    pub fn has_caught_up(&self, publisher: &Database) -> bool {
        let mut leaders = self.subscriptions.iter().map(|next| next.leader.as_ref());
        self.database.running.is_empty()
            && leaders.all(|leader| leader.is_some_and(|leader| leader.has_caught_up(publisher)))
    }

    pub fn retains_nothing(&self) -> bool {
        let next_xid = self.database.next_xid();
        self.subscriptions.iter().all(|next| next.retention.horizon.xid.0 == next_xid)
    }
}
