//! Applies one change to the local rows, by the steps that a real worker takes.

use schedule::resolution::{Challenger, Writer};
use schedule::{CommitOrder, Event, Job, Places, Reaction};

use crate::bug::Bug;
use crate::check::Situation;
use crate::database::{Database, Origin, Place, Stamp, Xid};
use crate::plan::{Edit, Work};
use crate::row::{Row, RowKey};
use crate::run::Run;

/// Why a change has not been applied. It has then written nothing.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    HeldBy(Xid),
    Told(Reaction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Met {
    Nothing,
    Conflict,
}

/// What a foreign transaction did to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Deed {
    Wrote,
    Deleted,
}

pub struct Resolver<'a> {
    pub work: Work,
    pub xid: Xid,
    pub origin: Origin,
    pub horizon: Xid,
    /// Whether it inserts before it looks for conflicts, as only a group may.
    pub inserts_first: bool,
    pub job: &'a mut Job,
    pub order: &'a CommitOrder,
    pub places: &'a mut Places<Place>,
    pub database: &'a mut Database,
    pub run: &'a mut Run,
}

impl Resolver<'_> {
    pub fn apply(mut self) -> Result<Met, Obstacle> {
        match self.work.edit {
            Edit::Insert(row) if self.inserts_first => self.insert_first(row),
            Edit::Insert(row) | Edit::Upsert(row) => self.upsert(row),
            Edit::Update(row) => match self.find(row.key)? {
                Some(place) => self.contest(row.key, place, Some(row)),
                None => self.upsert(row).map(|_| Met::Conflict),
            },
            Edit::Delete(key) => match self.find(key)? {
                Some(place) => self.contest(key, place, None),
                None => Ok(Met::Conflict),
            },
        }
    }

    fn insert_first(&mut self, row: Row) -> Result<Met, Obstacle> {
        if self.database.writer(row.key, self.xid).is_some()
            || self.database.live(row.key, self.xid).next().is_some()
            || self.last_deleter(row.key).is_some()
        {
            self.run.checkers.saw(Situation::InsertTakenBack);
            return Err(Obstacle::Told(Reaction::StartOver));
        }
        self.write(row.key, None, Some(row));
        Ok(Met::Nothing)
    }

    fn upsert(&mut self, row: Row) -> Result<Met, Obstacle> {
        self.await_writer(row.key)?;
        let existing = self.database.live(row.key, self.xid).next();
        if let Some(place) = existing {
            self.doubt()?;
            self.database.lock(place, self.xid).map_err(Obstacle::HeldBy)?;
            return self.contest(row.key, place, Some(row)).map(|_| Met::Conflict);
        }
        match self.last_deleter(row.key) {
            Some(stamp) if !self.overrides(stamp, Deed::Deleted) => {
                self.run.checkers.saw(Situation::LostToADelete);
                return Ok(Met::Conflict);
            }
            deleter => self.run.checkers.saw_if(deleter.is_some(), Situation::WonOverADelete),
        }
        self.write(row.key, None, Some(row));
        Ok(Met::Nothing)
    }

    fn contest(&mut self, key: RowKey, place: Place, new: Option<Row>) -> Result<Met, Obstacle> {
        let foreign = self.foreign_writer(place);
        if foreign.is_some_and(|stamp| !self.overrides(stamp, Deed::Wrote)) {
            return Ok(Met::Conflict);
        }
        self.database.lock(place, self.xid).map_err(Obstacle::HeldBy)?;
        // The heap refuses to change a version that is not current.
        if !self.database.is_live(&self.database.version(place), self.xid) {
            return Err(Obstacle::Told(Reaction::LookAgain));
        }
        self.write(key, Some(place), new);
        Ok(if foreign.is_some() { Met::Conflict } else { Met::Nothing })
    }

    fn write(&mut self, key: RowKey, old: Option<Place>, new: Option<Row>) {
        self.run.checkers.wrote(self.database, self.xid, key, self.work.change);
        if let Some(place) = old {
            self.database.delete(place, self.xid);
        }
        if let Some(row) = new {
            let place = self.database.insert(row, self.xid);
            if old.is_some() {
                self.places.set(key.hash(self.run.settings.hashes), place);
            }
        }
    }

    fn find(&mut self, key: RowKey) -> Result<Option<Place>, Obstacle> {
        let found = self.remembered(key).or_else(|| self.database.live(key, self.xid).next());
        // A version that wins is not waited for: whatever replaces it is later still.
        let writer = found.and_then(|place| self.foreign_writer(place));
        if writer.is_none_or(|stamp| self.overrides(stamp, Deed::Wrote)) {
            self.await_writer(key)?;
        }
        if found.is_none() {
            self.doubt()?;
        }
        Ok(found)
    }

    fn remembered(&mut self, key: RowKey) -> Option<Place> {
        let Run { settings, checkers, .. } = self.run;
        let place = self.places.get(key.hash(settings.hashes))?;
        let version = self.database.at(place)?;
        let (has_key, is_live) =
            (version.row.key == key, self.database.is_live(&version, self.xid));
        checkers.saw_if(has_key && is_live, Situation::PlaceFound);
        checkers.saw_if(has_key && !is_live, Situation::PlaceDead);
        // No hash covers two tables, so this is no collision.
        checkers.saw_if(version.row.key.table != key.table && is_live, Situation::PlaceReused);
        let will_do = (has_key || settings.has(Bug::TrustsThePlacesKey))
            && (is_live || settings.has(Bug::TrustsThePlacesLiveness));
        will_do.then_some(place)
    }

    fn await_writer(&self, key: RowKey) -> Result<(), Obstacle> {
        self.database.writer(key, self.xid).map(Obstacle::HeldBy).map_or(Ok(()), Err)
    }

    fn doubt(&mut self) -> Result<(), Obstacle> {
        match self.job.meet(Event::Surprise, self.order) {
            Reaction::Proceed => Ok(()),
            reaction => Err(Obstacle::Told(reaction)),
        }
    }

    fn foreign_writer(&self, place: Place) -> Option<Stamp> {
        let stamp = self.database.stamp(self.database.version(place).xmin);
        stamp.filter(|stamp| stamp.origin != self.origin)
    }

    fn last_deleter(&self, key: RowKey) -> Option<Stamp> {
        let last = self.database.deleters(key, self.horizon).max_by_key(|stamp| stamp.time);
        last.filter(|stamp| stamp.origin != self.origin)
    }

    /// Node 1 has the greater system identifier.
    fn overrides(&mut self, stamp: Stamp, deed: Deed) -> bool {
        let (Run { settings, checkers, .. }, time) = (&mut *self.run, self.work.finish.time);
        let wins_ties = self.database.node == 0 || settings.has(Bug::BothWinTies);
        let is_local = stamp.origin == Origin::Local;
        let is_delete = match settings.bug {
            Some(Bug::SecondHalfOfAMoveWins) => true,
            Some(Bug::FirstHalfOfAMoveWins) => false,
            _ => deed == Deed::Deleted,
        };
        let writer = match stamp.origin {
            Origin::Local => Writer::Local(stamp.time),
            Origin::Subscription(_) if is_delete => Writer::DeletingPeer(stamp.time),
            Origin::Subscription(_) => Writer::Peer(stamp.time),
        };
        let wins = settings.resolution().overrides(Challenger { time, wins_ties }, writer);
        checkers.saw_if(is_local && time == stamp.time, Situation::Tie);
        let is_move = !is_local && time == stamp.time;
        checkers.saw_if(is_move && deed == Deed::Wrote, Situation::MoveInsertedFirst);
        checkers.saw_if(is_move && deed == Deed::Deleted, Situation::MoveDeletedFirst);
        checkers.saw_if(!is_local && wins, Situation::WonOverAPeer);
        checkers.saw_if(!is_local && !wins, Situation::LostToAPeer);
        wins
    }
}
