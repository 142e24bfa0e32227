//! Keeps a table's executor state from one transaction to the next.
//!
//! Setting that state up costs more than applying a row. On the shelf it is only memory: it holds no
//! lock, pin or reference. It points into the relation cache, so it is not touched again unless
//! the table and its indexes are open, and none of them has been invalidated since it was made.

use super::row::Row;
use super::table::Table;
use super::target::Target;
use crate::pg::context::Memory;
use crate::pg::{Oid, list, sys};

/// After this many changes the state is made afresh, which frees whatever it has leaked.
const MAX_CHANGES: u32 = 1 << 14;

pub struct Shelved {
    table: Table,
    relid: Oid,
    /// Each index, where it was, and how many references the state had to it.
    indexes: Vec<(Oid, sys::Relation, usize)>,
    memory: Memory,
}

impl Table {
    /// As [`close`](Self::close), but keeps the state of a plain heap with plain B-trees. Other
    /// kinds of table and index, and users' code, may hold on to things between rows.
    pub fn shelve(self) -> Option<Shelved> {
        let Some(indexes) = self.plain_indexes() else {
            self.close();
            return None;
        };
        let relid = self.target.relid();
        // SAFETY: gives back just what `resume` takes again, and nothing is used in between.
        unsafe {
            self.leaves().for_each(|leaf| leaf.unpin());
            sys::AfterTriggerEndQuery(self.state.0);
            for slot in self.slots() {
                slot.clear();
                sys::DecrTupleDescRefCount((*slot.0).tts_tupleDescriptor);
            }
            for (oid, index, references) in &indexes {
                (0..*references).for_each(|_| sys::RelationDecrementReferenceCount(*index));
                // As under stock apply, only the table's lock is held until the commit.
                sys::UnlockRelationOid(*oid, sys::RowExclusiveLock as i32);
            }
            sys::RelationDecrementReferenceCount(self.target.relation);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let memory = Memory::adopt((*self.state.0).es_query_cxt);
            Some(Shelved { table: self, relid, indexes, memory })
        }
    }

    fn plain_indexes(&self) -> Option<Vec<(Oid, sys::Relation, usize)>> {
        let leaf = self.leaves().next().filter(|_| !self.is_partitioned())?;
        // SAFETY: the relations are open, and the slots live.
        unsafe {
            let is_plain = self.changes.get() < MAX_CHANGES
                && self.is_current()
                && (*(*leaf.relation).rd_rel).relam == sys::HEAP_TABLE_AM_OID
                && !leaf.has_triggers()
                && !leaf.has_ever_staged()
                && self
                    .slots()
                    .all(|slot| (*slot.0).tts_tupleDescriptor == (*leaf.relation).rd_att);
            let searched = leaf.searched_index();
            let indexes = leaf.indexes().map(|index| {
                // The finder opens its index, and so does the finder's scan.
                let references = if searched == Some(index) { 3 } else { 1 };
                let is_btree = (*(*index).rd_rel).relam == sys::BTREE_AM_OID;
                is_btree.then_some(((*index).rd_id, index, references))
            });
            let indexes: Vec<_> = indexes.collect::<Option<_>>().filter(|_| is_plain)?;
            let has_own_scan = leaf.finder.get().is_some()
                && !indexes.iter().any(|(_, index, _)| searched == Some(*index));
            (!has_own_scan).then_some(indexes)
        }
    }

    fn slots(&self) -> impl Iterator<Item = Row<'_>> {
        // SAFETY: the list holds the state's slots.
        let slots = unsafe { list::pointers((*self.state.0).es_tupleTable) };
        slots.into_iter().map(Row::of)
    }
}

impl Shelved {
    /// `target` is the same version of the publisher's table. Gives it back if the state is stale.
    pub fn resume(self, target: Target) -> Result<Table, Target> {
        let Self { mut table, relid, indexes, memory } = self;
        if !table.is_current()
            || target.relid() != relid
            || target.relation != table.target.relation
        {
            return Err(target);
        }
        // SAFETY: the state is not touched unless each relation is open, unchanged, and where it
        // was. No index is dropped without an invalidation of its table, which is locked.
        unsafe {
            let lock = sys::RowExclusiveLock as i32;
            let opened: Vec<sys::Relation> =
                indexes.iter().map(|(index, ..)| sys::index_open(*index, lock)).collect();
            // Each lock takes in invalidations.
            if !table.is_current() || !opened.iter().eq(indexes.iter().map(|(_, index, _)| index)) {
                opened.into_iter().for_each(|index| sys::index_close(index, lock));
                return Err(target);
            }
            for (_, index, references) in indexes {
                (1..references).for_each(|_| sys::RelationIncrementReferenceCount(index));
            }
            table
                .slots()
                .for_each(|slot| sys::IncrTupleDescRefCount((*slot.0).tts_tupleDescriptor));
            memory.give_to_transaction();
            table.target = target;
            table.begin_query();
            Ok(table)
        }
    }
}
