//! The promises of a pair, judged by what the local sessions committed and by none of the real rules.

use std::collections::{BTreeMap, BTreeSet};

use pgoutput::Timestamp;

use crate::change::{Change, Finish};
use crate::database::{Database, FROZEN, Origin, Xid};
use crate::row::{ChangeId, Row, RowKey};
use crate::settings::{Grouping, Layout, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Once writes stop, the nodes hold the same rows.
    Converges,
    /// Those are the last that were written.
    LastWriteWins,
    /// No reader sees a write give way to an earlier one, even for a while.
    NeverGoesBack,
    /// A write is committed only once the local clock has passed its time.
    CommitsInThePast,
    /// No local session is the victim of a deadlock that a group is part of.
    SparesLocalSessions,
    /// A conflict is reported with the time and position of its own transaction.
    OwnConflicts,
    /// A row carries its own transaction's time, unless grouping is `on` and its table not shared.
    OwnCommitTimes,
    /// Where only one subscription writes, its horizon needs no round to follow it.
    HorizonFollows,
    /// Apply catches up, and then every horizon does.
    Drains,
}

macro_rules! situations {
    ($($name:ident,)*) => {
        /// What the seeds must bring about for the promises to mean anything.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Situation {
            $($name,)*
        }

        pub const SITUATIONS: &[Situation] = &[$(Situation::$name,)*];
    };
}

situations! {
    MergedCommit,
    Deferred,
    FoldInConflict,
    InsertTakenBack,
    GroupMetASharedTable,
    TakenBack,
    ClockWait,
    LastIsNotLatest,
    Tie,
    LostToADelete,
    WonOverADelete,
    LostToAPeer,
    WonOverAPeer,
    MoveInsertedFirst,
    MoveDeletedFirst,
    GaveWayInACycle,
    Yielded,
    LocalVictim,
    WorkerVictim,
    PlaceFound,
    PlaceDead,
    PlaceReused,
    RoundMovedHorizon,
    HorizonFollowedApply,
    CommitLostInACrash,
    HandRanAhead,
    HandYielded,
    DealTakenBack,
    ErrorInADeal,
    CrashInADeal,
    ResizedInADeal,
    RowLookedUp,
    ReadingCutShort,
    ReaderWaited,
    ReaderYielded,
    ErrorWhileReading,
    CrashWhileReading,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The first breach of each.
    pub broken: BTreeMap<Promise, String>,
    pub seen: BTreeSet<Situation>,
}

#[derive(Clone, Copy, Debug)]
struct LastWrite {
    /// The commit time, and then the node, of which 1 wins ties.
    rank: Option<(Timestamp, usize)>,
    row: Option<Row>,
}

#[derive(Debug, Default)]
pub struct Checkers {
    pub verdict: Verdict,
    finishes: BTreeMap<ChangeId, Finish>,
    last_writes: BTreeMap<RowKey, LastWrite>,
    /// By node, who has written each key, and the true time of what it wrote.
    writes: [BTreeMap<RowKey, Vec<(Xid, Timestamp)>>; 2],
}

impl Checkers {
    pub fn new(rows: &[Row]) -> Self {
        let first = |row: &Row| (row.key, LastWrite { rank: None, row: Some(*row) });
        Self { last_writes: rows.iter().map(first).collect(), ..Self::default() }
    }

    pub fn saw(&mut self, situation: Situation) {
        self.verdict.seen.insert(situation);
    }

    pub fn saw_if(&mut self, has_arisen: bool, situation: Situation) {
        if has_arisen {
            self.saw(situation);
        }
    }

    pub fn breach(&mut self, promise: Promise, detail: impl FnOnce() -> String) {
        self.verdict.broken.entry(promise).or_insert_with(detail);
    }

    pub fn published(&mut self, database: &Database, xid: Xid, finish: Finish, changes: &[Change]) {
        let rank = Some((finish.time, database.node));
        for change in changes {
            self.finishes.insert(change.id, finish);
            for key in change.keys() {
                self.wrote(database, xid, key, change.id);
                if rank >= self.last_writes[&key].rank {
                    let row = change.new.filter(|row| row.key == key);
                    self.last_writes.insert(key, LastWrite { rank, row });
                }
            }
        }
    }

    /// The true time of the last write of a key that a reader can have seen.
    pub fn latest(&self, database: &Database, key: RowKey) -> Option<Timestamp> {
        let writes = self.writes[database.node].get(&key)?;
        writes.iter().rfind(|(xid, _)| database.stamp(*xid).is_some()).map(|(_, time)| *time)
    }

    pub fn wrote(&mut self, database: &Database, xid: Xid, key: RowKey, change: ChangeId) {
        let (time, latest) = (self.finishes[&change].time, self.latest(database, key));
        if Some(time) < latest {
            self.breach(Promise::NeverGoesBack, || {
                format!("{key:?} went from {latest:?} to {time:?}")
            });
        }
        self.writes[database.node].entry(key).or_default().push((xid, time));
    }

    pub fn committed(&mut self, database: &Database, xid: Xid, settings: &Settings) {
        let writes = self.writes[database.node].values().filter_map(|writes| writes.last());
        let latest = writes.filter(|(writer, _)| *writer == xid).map(|(_, time)| *time).max();
        if latest >= Some(database.clock) {
            self.breach(Promise::CommitsInThePast, || {
                format!("{latest:?} was committed at {:?}", database.clock)
            });
        }
        let is_grouping = settings.grouping[database.node] == Grouping::On;
        let keys = self.last_writes.keys();
        let exact = keys.filter(|key| !is_grouping || settings.layout.is_split(key.table));
        let places = exact.flat_map(|key| database.live(*key, FROZEN));
        let written = places.map(|place| database.version(place)).filter(|at| at.xmin == xid);
        let time = database.stamp(xid).expect("it has committed").time;
        let wrong = written.map(|at| at.row).find(|row| self.finishes[&row.value].time != time);
        if let Some(row) = wrong {
            self.breach(Promise::OwnCommitTimes, || format!("{row:?} carries {time:?}"));
        }
    }

    pub fn reported(&mut self, change: ChangeId, finish: Finish) {
        let own = self.finishes[&change];
        if finish != own {
            self.breach(Promise::OwnConflicts, || format!("{own:?} was reported as {finish:?}"));
        }
    }

    pub fn deadlock(&mut self, database: &Database, victim: Xid, cycle: &[Xid]) {
        let is_local = database.running[&victim].origin == Origin::Local;
        self.saw(if is_local { Situation::LocalVictim } else { Situation::WorkerVictim });
        if is_local && cycle.iter().any(|xid| database.running[xid].is_merged) {
            self.breach(Promise::SparesLocalSessions, || {
                format!("{victim} was ended in {cycle:?}")
            });
        }
    }

    pub fn passed_own(&mut self, database: &Database, horizon: Xid, settings: &Settings) {
        if settings.sessions[database.node] == 0 && settings.layout == Layout::Single {
            let oldest = database.oldest_running();
            self.saw_if(!database.log.is_empty(), Situation::HorizonFollowedApply);
            if horizon != oldest {
                self.breach(Promise::HorizonFollows, || format!("it is {horizon}, not {oldest}"));
            }
        }
    }

    pub fn compare(&mut self, databases: [&Database; 2]) {
        for (key, last) in self.last_writes.clone() {
            let [east, west] = databases.map(|database| {
                let rows = database.live(key, FROZEN).map(|place| database.version(place).row);
                rows.collect::<Vec<_>>()
            });
            if east != west || east != last.row.as_slice() {
                let detail = || format!("the nodes hold {east:?} and {west:?} after {last:?}");
                self.breach(Promise::LastWriteWins, detail);
                if east != west {
                    self.breach(Promise::Converges, detail);
                }
            }
        }
    }
}
