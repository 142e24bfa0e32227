//! In a pair, tells the keys at which this node's own writes may be on their way to the other.
//!
//! ```text
//! this node   ─ M ────────────────────────── L ─►    writes between M and L are in doubt
//! the other   ───── confirms M ───── P ────────►
//! ```
//!
//! The snapshots P and L hold the same transactions of the other node, and both hold all that this
//! one had committed at M. M also keeps VACUUM from the row versions that show what came after it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pgoutput::Lsn;
use schedule::retention::{LocalXid, reachable};

use super::digest::Digest;
use crate::compare::readers::{Reader, Stage};
use crate::pg::inspection::{Inspection, Moment};
use crate::pg::origin::{self, OriginId};
use crate::pg::row_versions::Versions;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, catalog, context, query, xact};
use crate::publisher::session::{Failure, Session};

const POLL: Duration = Duration::from_millis(10);

/// They go into the text of a query.
const MOST_KEYS: usize = 100_000;

/// The publisher, as a subscriber to one of this node's tables.
pub struct Peer {
    /// A condition on the slots that this node's writes pass on their way there.
    slots: Text,
    is_enabled: bool,
    /// Whether its copy of the table is done, before which a slot says nothing about that.
    is_ready: bool,
    /// Whether it is sent just what sessions write here, and that can be told from the rest.
    takes_own_writes: bool,
}

#[derive(Default)]
pub struct InDoubt {
    /// Their hashes.
    pub keys: BTreeSet<i64>,
    /// Whether each was written by a session here, and its row is sent whole.
    pub are_sent_whole: bool,
}

impl Peer {
    pub fn ask(publisher: &mut Session, table: Oid) -> Result<Self, Failure> {
        let mut readers =
            Reader::list(table, publisher.major_version(), |sql| publisher.rows(sql))?;
        readers.retain(|reader| reader.stage != Stage::Unsubscribed);
        Ok(Self {
            slots: match readers.is_empty() {
                // Any other subscriber may pass the writes on.
                true => text!["database = current_database() AND plugin = 'pgoutput'"],
                false => Text::join(readers.iter().map(Reader::slots), " OR "),
            },
            is_enabled: readers.iter().all(|reader| reader.is_enabled),
            is_ready: !readers.iter().any(Reader::is_syncing),
            takes_own_writes: !readers.is_empty()
                && readers.iter().all(|reader| reader.origin_none)
                && xact::tracks_commit_timestamps(),
        })
    }

    /// The present, if the peer has confirmed all that is committed by now, or does within `patience`.
    pub fn catch_up<'i>(
        &self,
        inspection: Inspection<'i>,
        patience: Duration,
    ) -> Option<Moment<'i>> {
        if !self.is_ready {
            return None;
        }
        let (moment, began) = (inspection.now(), Instant::now());
        let [end, page_size] = query::rows(
            "SELECT pg_current_wal_insert_lsn() - '0/0', current_setting('wal_block_size')",
        )[0]
        .each_ref()
        .map(|column| query::number(column).unwrap_or_default());
        let end = reachable(Lsn(end), page_size);
        xact::flush(end);
        let behind = text![
            "SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn < '",
            end,
            "' AND (",
            self.slots,
            ")"
        ];
        while !context::with_scratch_memory(|| query::rows::<0>(&behind).is_empty()) {
            if !self.is_enabled || began.elapsed() >= patience {
                return None;
            }
            wait::wait(WaitEvent::Verify, POLL);
        }
        Some(moment)
    }

    /// The keys in a locked table that `is_recent` transactions have written or deleted,
    /// and that the peer is sent. `None` if there are too many, or they cannot be told.
    pub fn keys_in_doubt(
        &self,
        table: Oid,
        digest: &Digest,
        is_recent: impl Fn(LocalXid) -> bool,
    ) -> Option<InDoubt> {
        let is_own = |xid| origin::commit_of(xid).is_none_or(|(_, by)| by == OriginId::LOCAL);
        let is_by = &|xid| is_recent(xid) && (!self.takes_own_writes || is_own(xid));
        let columns = &Vec::from_iter(digest.key.iter().map(|reading| reading.name.clone()));
        let (sql, mut keys) = (digest.keys_of_array(), BTreeSet::new());
        let has_partial_update = &Cell::new(false);
        let is_whole = catalog::describe_locked(table, &[])?.leaves.iter().all(|leaf| {
            Versions { table: leaf.relid, columns, is_by, has_partial_update }.query(&sql, |rows| {
                keys.extend(rows.iter().filter_map(|[key]| query::number::<i64>(key)));
                keys.len() <= MOST_KEYS
            })
        });
        let are_sent_whole = self.takes_own_writes && !has_partial_update.get();
        is_whole.then_some(InDoubt { keys, are_sent_whole })
    }
}
