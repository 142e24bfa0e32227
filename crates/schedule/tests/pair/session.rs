//! A local session. Its commit takes its time, is logged and becomes visible in three steps, so
//! times are out of order in the log, though never for one row.

use pgoutput::{Lsn, Timestamp};

use crate::change::{Change, Finish};
use crate::database::{Database, Origin, Record, Stamp, Xid};
use crate::row::{Row, RowKey};
use crate::run::Run;
use crate::settings::{TABLES, percent, pick};

/// Each inserts the row if it is missing, but for a lock.
#[derive(Clone, Copy, Debug)]
enum Verb {
    Lock,
    Update,
    Cross,
    Rekey(u8),
    Delete,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Writing,
    Timed(Timestamp),
    Logged(Lsn),
}

#[derive(Debug)]
pub struct Session {
    xid: Xid,
    phase: Phase,
    statements: Vec<(RowKey, Verb)>,
    changes: Vec<Change>,
    /// How readily it goes on from taking its commit time.
    haste_percent: u8,
}

impl Session {
    pub fn begin(database: &mut Database, run: &mut Run) -> Self {
        let Run { rng, settings, .. } = run;
        let count = rng.u8(1..=settings.most_statements);
        let statement = |_| {
            let key = RowKey { table: rng.u8(..TABLES), id: rng.u8(..settings.ids) };
            let rekey = Verb::Rekey(rng.u8(..settings.ids));
            let verb = pick(
                rng,
                &[Verb::Lock, Verb::Cross, Verb::Cross, rekey, Verb::Delete, Verb::Delete],
            );
            (key, if percent(rng, settings.update_percent) { Verb::Update } else { verb })
        };
        Self {
            xid: database.begin(Origin::Local, false),
            phase: Phase::Writing,
            statements: (0..count).map(statement).collect(),
            changes: Vec::new(),
            haste_percent: pick(rng, &[3, 20, 100, 100]),
        }
    }

    /// Says whether its transaction is still open.
    pub fn step(&mut self, database: &mut Database, run: &mut Run) -> bool {
        if !database.is_running(self.xid) {
            return false;
        }
        match (self.phase, self.statements.last()) {
            (Phase::Writing, Some(&(key, verb))) => {
                let holder = self.execute(key, verb, database, run).err();
                database.queue(self.xid, holder);
                self.statements.pop_if(|_| holder.is_none());
            }
            (Phase::Writing, None) if percent(&mut run.rng, 5) => database.abort(self.xid),
            (Phase::Writing, None) if self.would_tie_with_itself(database, run) => {}
            (Phase::Writing, None) => self.phase = Phase::Timed(database.clock),
            (Phase::Timed(_), _) if !percent(&mut run.rng, self.haste_percent) => {}
            (Phase::Timed(time), _) => {
                let (stamp, changes) =
                    (Stamp { time, origin: Origin::Local }, self.changes.clone());
                let end =
                    database.append(Record { xid: self.xid, stamp, changes, reaches: Lsn(0) });
                database.flush();
                run.checkers.published(database, self.xid, Finish { time, end }, &self.changes);
                self.phase = Phase::Logged(end);
            }
            (Phase::Logged(end), _) => database.reveal(end),
        }
        true
    }

    /// No real clock gives one time to two commits that held a row in turn. This coarse one may, but
    /// not where two subscriptions carry them, and nothing else could tell their order.
    fn would_tie_with_itself(&self, database: &Database, run: &Run) -> bool {
        let mut keys = self.changes.iter().flat_map(|change| change.keys());
        keys.any(|key| {
            run.settings.layout.is_split(key.table)
                && run.checkers.latest(database, key) == Some(database.clock)
        })
    }

    /// Fails with the transaction that it must wait for.
    fn execute(
        &mut self,
        key: RowKey,
        verb: Verb,
        database: &mut Database,
        run: &mut Run,
    ) -> Result<(), Xid> {
        let find = |key| match database.writer(key, self.xid) {
            Some(writer) => Err(writer),
            None => Ok(database.live(key, self.xid).next()),
        };
        let place = find(key)?;
        let new_key = match verb {
            Verb::Rekey(id) if find(RowKey { id, ..key })?.is_none() => RowKey { id, ..key },
            _ => key,
        };
        place.map_or(Ok(()), |place| database.lock(place, self.xid))?;
        let (id, old) = (run.next_change_id(), place.map(|place| database.version(place).row));
        let new = match (verb, old) {
            (Verb::Lock, _) => return Ok(()),
            (_, None) => Some(Row { key, side: run.rng.bool(), value: id }),
            (Verb::Delete, Some(_)) => None,
            (Verb::Cross, Some(old)) => Some(Row { key, side: !old.side, value: id }),
            (_, Some(old)) => Some(Row { key: new_key, value: id, ..old }),
        };
        if let Some(place) = place {
            database.delete(place, self.xid);
        }
        if let Some(row) = new {
            database.insert(row, self.xid);
        }
        self.changes.push(Change { id, old, new });
        Ok(())
    }
}
