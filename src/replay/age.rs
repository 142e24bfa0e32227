//! Tells whether a local row was written after the point of the stream at which the transaction was
//! set aside.
//!
//! A row's `xmin` says so: freezing and `VACUUM FULL` keep the number. But `ALTER TABLE` may give all
//! rows its own, so in a new file a recent one proves nothing. One that is billions of transactions old
//! may pass for a recent one, which errs on the safe side.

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

pub enum Age {
    Older,
    /// With the reason, as the rest of a sentence about the row.
    Newer(Text),
    Unknown,
}

pub struct Ages {
    snapshot: Option<Snapshot>,
    /// That of the replay itself.
    own_xid: LocalXid,
    /// When the transaction committed, if the later write is to win.
    commit_time: Option<Timestamp>,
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
            replays: replays.iter().filter_map(read).collect(),
        }
    }

    /// Whether a locked table, or one of its partitions, has the file that it had. If not, it may have
    /// been truncated since.
    pub fn has_kept_file(&self, table: &Touched, member: Oid) -> bool {
        let files = || context::with_scratch_memory(|| catalog::heap_files(member));
        self.snapshot.is_some() && files().iter().any(|file| table.files.contains(file))
    }

    /// That of a row in one of the table's leaves.
    pub fn of(&self, table: &Touched, leaf: Oid, stamp: Stamp) -> Age {
        // This replay has written it, or one of its triggers.
        if !stamp.xid.precedes(self.own_xid) && xact::is_own(stamp.xid) {
            return Age::Older;
        }
        let Some(snapshot) = &self.snapshot else { return Age::Unknown };
        match self.replays.get(&stamp.xid.0) {
            Some(true) => Age::Older,
            _ if snapshot.sees(stamp.xid) => self.why_it_wins(stamp).map_or(Age::Older, Age::Newer),
            Some(false) => Age::Newer(text!["was written by the replay of a later transaction"]),
            None if self.has_kept_file(table, leaf) => {
                Age::Newer(text!["has been written since the transaction was set aside"])
            }
            None => Age::Unknown,
        }
    }

    /// Under `last_update_wins`, for a write that apply would have found.
    fn why_it_wins(&self, stamp: Stamp) -> Option<Text> {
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
