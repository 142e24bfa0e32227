//! One node's transactions, log and versioned rows.

use std::collections::BTreeMap;

use pgoutput::{Lsn, Timestamp};

use crate::change::Change;
use crate::row::{Row, RowKey};

pub type Xid = u32;
pub type Place = u16;

/// Wrote the rows that both nodes start with. Its commit time is forgotten.
pub const FROZEN: Xid = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Local,
    Subscription(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub time: Timestamp,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub struct Running {
    pub origin: Origin,
    pub is_merged: bool,
    /// The transaction for whose lock it is queued. The deadlock detector sees no other wait.
    pub queued_for: Option<Xid>,
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub row: Row,
    pub xmin: Xid,
    pub xmax: Option<Xid>,
    locker: Option<Xid>,
}

/// A commit record. Its position is the length of the log that ends with it.
#[derive(Debug)]
pub struct Record {
    pub xid: Xid,
    pub stamp: Stamp,
    /// What is published, which under `origin = none` is nothing of a subscription's.
    pub changes: Vec<Change>,
    /// The position to which it moves its origin.
    pub reaches: Lsn,
}

#[derive(Debug)]
pub struct Database {
    pub node: usize,
    pub clock: Timestamp,
    pub running: BTreeMap<Xid, Running>,
    pub log: Vec<Record>,
    pub flushed: Lsn,
    /// By `Xid`, for those that have committed.
    stamps: Vec<Option<Stamp>>,
    heap: Vec<Option<Version>>,
}

impl Database {
    pub fn new(node: usize, clock: Timestamp, rows: &[Row]) -> Self {
        let frozen = |&row| Some(Version { row, xmin: FROZEN, xmax: None, locker: None });
        Self {
            node,
            clock,
            running: BTreeMap::new(),
            log: Vec::new(),
            flushed: Lsn(0),
            stamps: vec![None; FROZEN as usize + 1],
            heap: rows.iter().map(frozen).collect(),
        }
    }

    pub fn next_xid(&self) -> Xid {
        self.stamps.len() as Xid
    }

    pub fn oldest_running(&self) -> Xid {
        self.running.keys().next().copied().unwrap_or(self.next_xid())
    }

    pub fn is_running(&self, xid: Xid) -> bool {
        self.running.contains_key(&xid)
    }

    pub fn stamp(&self, xid: Xid) -> Option<Stamp> {
        self.stamps[xid as usize]
    }

    fn has_committed(&self, xid: Xid) -> bool {
        xid == FROZEN || self.stamp(xid).is_some()
    }

    pub fn begin(&mut self, origin: Origin, is_merged: bool) -> Xid {
        let xid = self.next_xid();
        self.stamps.push(None);
        self.running.insert(xid, Running { origin, is_merged, queued_for: None });
        xid
    }

    pub fn append(&mut self, record: Record) -> Lsn {
        self.log.push(record);
        self.log_end()
    }

    pub fn log_end(&self) -> Lsn {
        Lsn(self.log.len() as u64)
    }

    pub fn flush(&mut self) {
        self.flushed = self.log_end();
    }

    /// Makes the commit that is logged at `end` visible, and releases its locks.
    pub fn reveal(&mut self, end: Lsn) {
        let Record { xid, stamp, .. } = self.log[end.0 as usize - 1];
        self.stamps[xid as usize] = Some(stamp);
        self.running.remove(&xid);
    }

    pub fn abort(&mut self, xid: Xid) {
        self.running.remove(&xid);
    }

    /// Keeps just what is flushed, and says whether any commit was lost.
    pub fn crash(&mut self) -> bool {
        self.running.clear();
        let flushed = self.flushed.0 as usize;
        for (index, record) in self.log.iter().enumerate() {
            self.stamps[record.xid as usize] = (index < flushed).then_some(record.stamp);
        }
        self.log.drain(flushed..).len() > 0
    }

    pub fn origin_position(&self, origin: Origin) -> Lsn {
        let last = self.log.iter().rfind(|record| record.stamp.origin == origin);
        last.map_or(Lsn(0), |record| record.reaches)
    }

    pub fn queue(&mut self, xid: Xid, holder: Option<Xid>) {
        self.running.get_mut(&xid).expect("a waiter runs").queued_for = holder;
    }

    /// Those that `waiter` is queued behind, directly or not. In a deadlock it is one of them.
    pub fn blockers(&self, waiter: Xid) -> Vec<Xid> {
        let holder = |xid| self.running.get(&xid)?.queued_for.filter(|xid| self.is_running(*xid));
        let mut blockers = Vec::new();
        let mut last = waiter;
        while let Some(next) = holder(last).filter(|next| !blockers.contains(next)) {
            blockers.push(next);
            last = next;
        }
        blockers
    }

    pub fn at(&self, place: Place) -> Option<Version> {
        *self.heap.get(usize::from(place))?
    }

    pub fn version(&self, place: Place) -> Version {
        self.at(place).expect("a row that was found is there")
    }

    fn versions(&self, key: RowKey) -> impl Iterator<Item = (Place, &Version)> {
        let stored = (0..).zip(&self.heap).filter_map(|(place, at)| Some((place, at.as_ref()?)));
        stored.filter(move |(_, version)| version.row.key == key)
    }

    pub fn is_live(&self, version: &Version, reader: Xid) -> bool {
        let counts = |xid| xid == reader || self.has_committed(xid);
        counts(version.xmin) && !version.xmax.is_some_and(counts)
    }

    pub fn live(&self, key: RowKey, reader: Xid) -> impl Iterator<Item = Place> {
        let live = self.versions(key).filter(move |(_, version)| self.is_live(version, reader));
        live.map(|(place, _)| place)
    }

    /// Another transaction that has written the key, and has not ended.
    pub fn writer(&self, key: RowKey, reader: Xid) -> Option<Xid> {
        let writers = self.versions(key).flat_map(|(_, at)| [Some(at.xmin), at.xmax]);
        writers.flatten().find(|xid| *xid != reader && self.is_running(*xid))
    }

    /// The transactions from `horizon` on that have deleted or replaced a version of the key.
    pub fn deleters(&self, key: RowKey, horizon: Xid) -> impl Iterator<Item = Stamp> {
        let deleters = self.versions(key).filter_map(|(_, version)| version.xmax);
        deleters.filter(move |xid| *xid >= horizon).filter_map(|xid| self.stamp(xid))
    }

    /// Fails with the transaction that holds the row.
    pub fn lock(&mut self, place: Place, xid: Xid) -> Result<(), Xid> {
        let version = self.version(place);
        let mut holders = [version.xmax, version.locker].into_iter().flatten();
        if let Some(holder) = holders.find(|holder| *holder != xid && self.is_running(*holder)) {
            return Err(holder);
        }
        self.heap[usize::from(place)] = Some(Version { locker: Some(xid), ..version });
        Ok(())
    }

    pub fn delete(&mut self, place: Place, xid: Xid) {
        let version = self.version(place);
        assert_eq!(version.locker, Some(xid), "a row is locked before it is changed");
        self.heap[usize::from(place)] = Some(Version { xmax: Some(xid), ..version });
    }

    pub fn insert(&mut self, row: Row, xid: Xid) -> Place {
        let free = self.heap.iter().position(Option::is_none).unwrap_or(self.heap.len());
        self.heap.resize(self.heap.len().max(free + 1), None);
        self.heap[free] = Some(Version { row, xmin: xid, xmax: None, locker: None });
        free as Place
    }

    pub fn vacuum(&mut self, horizon: Xid) {
        // No removal can outlast a crash unless the commit that allowed it does.
        self.flush();
        let horizon = horizon.min(self.oldest_running());
        for place in 0..self.heap.len() {
            self.heap[place] = self.heap[place].filter(|Version { xmin, xmax, .. }| {
                (self.has_committed(*xmin) || self.is_running(*xmin))
                    && !xmax.is_some_and(|xid| xid < horizon && self.has_committed(xid))
            });
        }
    }
}
