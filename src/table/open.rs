//! An open table: decoding rows, routing them to leaves, and what is kept when it is closed.

use std::cell::{Cell, OnceCell};

use super::incoming::{Incoming, Side};
use super::leaf::{Leaf, LeafState};
use crate::pg::error::Report;
use crate::pg::executor::{Executor, Row, Slot, Suspended, Target};
use crate::pg::text::text;
use crate::pg::{Oid, SqlState, xact};

/// After this many changes a table is not kept, which frees whatever its executor has leaked.
const MAX_CHANGES_KEPT: u32 = 1 << 14;

/// A trigger's function may leak more.
const MAX_CHANGES_KEPT_WITH_TRIGGERS: u32 = 1 << 8;

/// It needs a snapshot, and is [closed](Self::close) or [kept](Self::keep), or else left to the abort.
pub struct Table<'x> {
    executor: Executor<'x, LeafState>,
    state: Box<TableState>,
}

/// A closed table that is cheap to open again, even in another transaction. Setting one up afresh
/// costs more than applying a row.
pub struct KeptTable {
    executor: Suspended<LeafState>,
    state: Box<TableState>,
}

#[derive(Default)]
struct TableState {
    changes: u32,
    /// The publisher's columns that updates have been declared not to set.
    left_out: OnceCell<Vec<usize>>,
    decoded: [Slot; 2],
    lifted: Slot,
}

impl<'x> Table<'x> {
    /// Uses what was `kept` of the same version of the publisher's table, unless that is stale.
    pub fn open(mut target: Target<'x>, kept: Option<KeptTable>) -> Self {
        if let Some(KeptTable { executor, state }) = kept {
            match executor.resume(target) {
                Ok(executor) => return Self { executor, state },
                Err(unused) => target = unused,
            }
        }
        Self { executor: Executor::new(target), state: Box::default() }
    }

    /// Fires AFTER triggers.
    pub fn close(self) {
        assert!(!self.has_staged_rows());
        self.executor.close();
    }

    /// As [`close`](Self::close), but keeps what it can. The table's rows must run no user's code
    /// but triggers, since that may hold on to things between them.
    pub fn keep(self) -> Option<KeptTable> {
        let has_batch = self.leaves().any(|leaf| leaf.state.batch.was_ever_used());
        // A trigger is told which columns are updated, and the next update may well set all.
        let is_unfit_for_triggers = self.state.changes >= MAX_CHANGES_KEPT_WITH_TRIGGERS
            || self.state.left_out.get().is_some_and(|columns| !columns.is_empty());
        if has_batch
            || self.state.changes >= MAX_CHANGES_KEPT
            || (is_unfit_for_triggers && self.leaves().any(Leaf::has_triggers))
        {
            self.close();
            return None;
        }
        for leaf in self.leaves() {
            leaf.end_run();
            leaf.state.finder.get().into_iter().for_each(|finder| finder.end_walk());
        }
        Some(KeptTable { executor: self.executor.suspend()?, state: self.state })
    }

    /// If not, it should be closed before the next change.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.executor.is_current()
    }

    #[inline]
    pub fn owner(&self) -> Oid {
        self.executor.target().owner()
    }

    #[inline]
    pub fn is_partitioned(&self) -> bool {
        self.executor.target().is_partitioned()
    }

    /// Frees what one change needed.
    #[inline]
    pub fn end_change(&mut self) {
        self.state.changes += 1;
        self.executor.end_change();
    }

    /// Columns that the publisher does not send are NULL, as are values that it left out. While a
    /// column's input function runs, `column` says which.
    #[inline]
    pub fn decode(
        &self,
        side: Side,
        incoming: Incoming<'_>,
        column: &Cell<Option<usize>>,
    ) -> Row<'_> {
        let received = incoming.tuple.column_count();
        if received < self.executor.sent_columns().len() {
            let message = text![
                "logical replication column ",
                received + 1,
                " not found in tuple: only ",
                received,
                " column(s) received"
            ];
            Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, message).raise();
        }
        let values = incoming.values().enumerate().map(|(index, value)| {
            column.set(Some(index));
            value
        });
        let row = self.executor.read(values, &self.state.decoded[side as usize]);
        column.set(None);
        row
    }

    /// Gives a decoded row the defaults of the columns that the publisher does not send.
    #[inline]
    pub fn fill_defaults(&self, row: Row<'_>) {
        if self.executor.has_defaults() {
            xact::begin_statement();
            self.executor.fill_defaults(row);
        }
    }

    /// Tells the executor which columns updates set. It reads that once, so later calls do nothing.
    /// Without `update`, they are all that are sent.
    #[inline]
    pub fn declare_updated_columns(&self, update: Option<Incoming<'_>>) {
        self.state.left_out.get_or_init(|| {
            let left_out: Vec<usize> = update.into_iter().flat_map(Incoming::left_out).collect();
            (0..self.executor.sent_columns().len())
                .filter(|column| !left_out.contains(column))
                .for_each(|column| self.executor.declare_updated(column));
            left_out
        });
    }

    /// If not, any update [suits](Self::suits) it.
    #[inline]
    pub fn computes_columns(&self) -> bool {
        self.executor.target().has_stored_generated_columns()
    }

    /// Whether the executor computes just the generated columns that this update calls for.
    #[inline]
    pub fn suits(&self, update: Incoming<'_>) -> bool {
        let is_declared = |known: &Vec<usize>| update.left_out().eq(known.iter().copied());
        !self.computes_columns() || self.state.left_out.get().is_none_or(is_declared)
    }

    /// The leaf that a decoded row belongs in.
    #[inline]
    pub fn route(&self, row: Row<'_>) -> Leaf<'_> {
        let (relation, state) = self.executor.route(row);
        Leaf { relation, state }
    }

    /// A copy of a leaf's row in this table's own format, to be routed afresh.
    pub fn lift<'c>(&'c self, leaf: Leaf<'c>, row: Row<'_>) -> Row<'c> {
        leaf.relation.lift(row, &self.state.lifted)
    }

    /// The leaves that rows have been routed to.
    #[inline]
    pub fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        self.executor.relations().map(|(relation, state)| Leaf { relation, state })
    }

    #[inline]
    pub fn leaf_count(&self) -> usize {
        self.executor.relation_count()
    }

    /// The memory for the index entries of staged rows.
    pub fn unindexed_bytes(&self) -> usize {
        self.leaves().map(|leaf| leaf.state.batch.unindexed_bytes()).sum()
    }

    #[inline]
    pub fn has_staged_rows(&self) -> bool {
        self.leaves().any(|leaf| !leaf.state.batch.is_empty())
    }
}
