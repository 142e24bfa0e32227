//! Tells whether a local row was written after the point of the stream at which the transaction was
//! set aside.
//!
//! A row's `xmin` says so for as long as the row stays in its file: freezing keeps the number. One
//! that is billions of transactions old may pass for a recent one, which errs on the safe side.

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::resolution::Resolution;
use schedule::retention::LocalXid;

use super::stored::{Header, Stored};
use super::tables::Touched;
use crate::pg::origin::OriginId;
use crate::pg::text::{Text, text};
use crate::pg::transaction::Open;
use crate::pg::{Oid, catalog, context, query, xact};
use crate::settings::Settings;
use crate::table::Stamp;

pub struct Ages {
    snapshot: Option<Snapshot>,
    /// That of the replay itself.
    own_xid: LocalXid,
    /// When the transaction committed, if the later write is to win.
    commit_time: Option<Timestamp>,
    /// For each leaf, whether it had its file of then when the replay first came to it.
    leaves: HashMap<Oid, bool>,
    /// For the ID of each replay, whether it was that of an earlier transaction.
    replays: HashMap<u32, bool>,
}

impl Ages {
    pub fn new(open: Open<'_>, stored: &Stored<'_>, header: &Header) -> Self {
        let resolution = Settings::load(stored.log.subscription().oid).conflict_resolution;
        let replays = stored.query(text![
            "SELECT replay_xid, finish_lsn < ",
            stored.lsn(),
            " FROM ",
            stored.log.name,
            " WHERE replay_xid IS NOT NULL AND ",
            stored.log.own_rows(),
            " ORDER BY settled_at"
        ]);
        let read =
            |[xid, is_earlier]: &[Text; 2]| Some((query::number(xid)?, query::is_true(is_earlier)));
        Self {
            snapshot: Snapshot::parse(&header.snapshot),
            own_xid: open.subtransaction_id(),
            commit_time: header.commit_time.filter(|_| resolution == Resolution::LastUpdateWins),
            leaves: HashMap::new(),
            replays: replays.iter().filter_map(read).collect(),
        }
    }

    /// Whether the rows of a leaf, which must be locked, tell their age.
    pub fn are_known(&mut self, table: &Touched, leaf: Oid) -> bool {
        *self.leaves.entry(leaf).or_insert_with(|| {
            self.snapshot.is_some()
                && catalog::heap_files(leaf).iter().all(|file| table.files.contains(file))
        })
    }

    /// Whether this replay has written the row, or one of its triggers.
    pub fn is_own(&self, xid: LocalXid) -> bool {
        !xid.precedes(self.own_xid) && xact::is_own(xid)
    }

    /// Why a row is newer than the transaction, if it is, as the rest of a sentence.
    pub fn why_newer(&self, stamp: Stamp) -> Option<Text> {
        let replay = self.replays.get(&stamp.xid.0);
        if self.is_own(stamp.xid) || replay == Some(&true) {
            return None;
        }
        if !self.snapshot.as_ref()?.sees(stamp.xid) {
            return Some(match replay {
                Some(_) => text!["was written by the replay of a later transaction"],
                None => text!["has been written since the transaction was set aside"],
            });
        }
        let (time, origin) = stamp.commit.filter(|_| stamp.is_foreign())?;
        let is_copied =
            || context::with_scratch_memory(|| origin != OriginId::LOCAL && origin.is_table_sync());
        (time > self.commit_time? && !is_copied())
            .then(|| text!["was written at ", time, ", after the transaction committed"])
    }
}

/// A `pg_snapshot`.
struct Snapshot {
    end: u64,
    /// In order.
    unfinished: Vec<u64>,
}

impl Snapshot {
    fn parse(spelling: &Text) -> Option<Self> {
        let mut parts = str::from_utf8(spelling.as_bytes()).ok()?.split([':', ',']);
        let end = parts.nth(1)?.parse().ok()?;
        Some(Self { end, unfinished: parts.filter_map(|xid| xid.parse().ok()).collect() })
    }

    fn sees(&self, xid: LocalXid) -> bool {
        xact::full_id(xid)
            .is_none_or(|xid| xid < self.end && self.unfinished.binary_search(&xid).is_err())
    }
}
