//! A subscription's horizon, which the real rules move. A sample is read in one step here: the races
//! within one are the matter of `tests/conflicts`.

use pgoutput::Lsn;
use schedule::retention::{Horizon, LocalXid, Round, Sample};

use crate::bug::Bug;
use crate::check::Situation;
use crate::database::{Database, Origin};
use crate::run::Run;

pub struct Retention {
    pub horizon: Horizon,
    pub round: Option<Round>,
}

impl Retention {
    pub fn new(database: &Database) -> Self {
        Self { horizon: oldest_running(database), round: None }
    }

    pub fn pass_own(&mut self, own: Origin, database: &Database, run: &mut Run) {
        let is_foreign = |xid: LocalXid| match database.stamp(xid.0).map(|stamp| stamp.origin) {
            None => false,
            Some(origin) if origin == own => run.settings.has(Bug::HorizonWaitsForRounds),
            Some(Origin::Local) => !run.settings.has(Bug::HorizonPassesLocalWrites),
            Some(Origin::Subscription(_)) => !run.settings.has(Bug::HorizonPassesPeers),
        };
        let passed = self.horizon.past(oldest_running(database), is_foreign);
        self.horizon = self.horizon.advanced_to(passed);
        run.checkers.passed_own(database, self.horizon.xid.0, &run.settings);
    }

    pub fn probe(
        &mut self,
        database: &Database,
        publisher: &Database,
        flushed: Lsn,
        run: &mut Run,
    ) {
        let Some(round) = &mut self.round else {
            self.round = Some(Round::begin(oldest_running(database)));
            return;
        };
        round.observe(Sample {
            clock: publisher.clock,
            oldest_running: publisher.oldest_running().into(),
            next_xid: publisher.next_xid().into(),
            inserted: publisher.log_end(),
        });
        if let Some(proven) = round.conclude(flushed, true) {
            run.checkers
                .saw_if(self.horizon.xid.precedes(proven.xid), Situation::RoundMovedHorizon);
            (self.horizon, self.round) = (self.horizon.advanced_to(proven), None);
        }
    }
}

fn oldest_running(database: &Database) -> Horizon {
    Horizon { xid: LocalXid(database.oldest_running()), time: database.clock }
}
