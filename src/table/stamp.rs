//! Who wrote or deleted a row version, and when.

use pgoutput::Timestamp;
use schedule::retention::LocalXid;

use crate::pg::executor::Row;
use crate::pg::origin::{self, OriginId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub xid: LocalXid,
    /// Unknown without `track_commit_timestamp`, before the commit, and long after it.
    pub commit: Option<(Timestamp, OriginId)>,
    pub is_delete: bool,
}

impl Stamp {
    pub(super) fn of_delete(xid: LocalXid) -> Self {
        Self { xid, commit: origin::commit_of(xid), is_delete: true }
    }

    /// Who wrote a row that was found in the table.
    pub fn of(found: Row<'_>) -> Self {
        Self::of_write(found.writer())
    }

    pub fn of_write(xid: LocalXid) -> Self {
        Self { xid, commit: origin::commit_of(xid), is_delete: false }
    }

    /// Of those whose commit is known, the last.
    pub(super) fn latest(stamps: impl Iterator<Item = Self>) -> Option<Self> {
        stamps.max_by_key(|stamp| stamp.commit.map(|(time, _)| time))
    }

    /// Whether it is known to have come from a session on this node.
    pub fn is_local(&self) -> bool {
        self.commit.is_some_and(|(_, origin)| origin == OriginId::LOCAL)
    }

    /// Whether it is known to have come from anywhere but this subscription.
    pub fn is_foreign(&self) -> bool {
        self.commit.is_some_and(|(_, origin)| origin != OriginId::current())
    }
}
