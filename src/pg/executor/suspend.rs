//! Carries an executor's state from one transaction to the next.
//!
//! While it is suspended it is only memory: it holds no lock, pin or reference. It points into the
//! relation cache, so it is not touched again unless the table and its indexes are open, and none of
//! them has been invalidated since it was made.

use super::table::{Executor, Parts};
use super::target::{MapEntry, Target};
use crate::pg::context::Memory;
use crate::pg::{Oid, invalidation, list, sys};

const INDEX_LOCK: i32 = sys::RowExclusiveLock as i32;

pub struct Suspended<T> {
    parts: Parts<T>,
    entry: MapEntry,
    indexes: Vec<HeldIndex>,
    slots: Vec<*mut sys::TupleTableSlot>,
    memory: Memory,
}

struct HeldIndex {
    oid: Oid,
    relation: sys::Relation,
    references: usize,
}

impl<'x, T: Default> Executor<'x, T> {
    /// As [`close`](Self::close), but keeps the state of a plain heap with plain B-trees and no
    /// triggers. Anything else may hold on to more than is given back here.
    pub fn suspend(self) -> Option<Suspended<T>> {
        let state = self.parts.format.state;
        // SAFETY: the list holds the state's slots.
        let slots: Vec<*mut sys::TupleTableSlot> =
            unsafe { list::pointers((*state.0).es_tupleTable) };
        let Some(indexes) = self.plain_indexes(&slots) else {
            self.close();
            return None;
        };
        // SAFETY: gives back just what `resume` takes again, and nothing is used in between.
        unsafe {
            self.relations().filter_map(|(each, _)| each.search()).for_each(|each| each.unpin());
            self.end_query();
            let others = (*state.0).es_trig_target_relations;
            assert!(others.is_null(), "another table's triggers have fired in this state");
            for &slot in &slots {
                if u32::from((*slot).tts_flags) & sys::TTS_FLAG_EMPTY == 0 {
                    sys::ExecClearTuple(slot);
                }
                sys::DecrTupleDescRefCount((*slot).tts_tupleDescriptor);
            }
            for &HeldIndex { oid, relation, references } in &indexes {
                (0..references).for_each(|_| sys::RelationDecrementReferenceCount(relation));
                // As under stock apply, only the table's lock is held until the commit.
                sys::UnlockRelationOid(oid, INDEX_LOCK);
            }
            sys::RelationDecrementReferenceCount(self.target.relation);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let memory = Memory::adopt((*state.0).es_query_cxt);
            Some(Suspended { parts: self.parts, entry: self.target.entry, indexes, slots, memory })
        }
    }

    fn plain_indexes(&self, slots: &[*mut sys::TupleTableSlot]) -> Option<Vec<HeldIndex>> {
        let (table, _) = self.relations().next().filter(|(table, _)| !table.is_routed())?;
        let (relation, search) = (table.format.relation, table.search());
        let searched = search.and_then(|search| search.index());
        // SAFETY: the relations are open, and the slots live.
        let is_plain = unsafe {
            invalidation::is_listening()
                && self.is_current()
                && (*(*relation).rd_rel).relam == sys::HEAP_TABLE_AM_OID
                && !table.has_triggers()
                && slots.iter().all(|slot| (**slot).tts_tupleDescriptor == (*relation).rd_att)
                && table.indexes().all(|each| (*(*each.relation).rd_rel).relam == sys::BTREE_AM_OID)
                && (search.is_none() || table.indexes().any(|each| searched == Some(each.relation)))
        };
        let held = table.indexes().map(|index| HeldIndex {
            oid: index.oid(),
            relation: index.relation,
            // The search opens its index, and so does the search's scan.
            references: if searched == Some(index.relation) { 3 } else { 1 },
        });
        is_plain.then(|| held.collect())
    }
}

impl<T: Default> Suspended<T> {
    /// `target` is the same version of the publisher's table. Gives it back if the state is stale.
    pub fn resume(self, target: Target<'_>) -> Result<Executor<'_, T>, Target<'_>> {
        let Self { parts, entry, indexes, slots, memory } = self;
        let is_current = || parts.validity.borrow().is_current();
        if !is_current() || target.entry != entry || target.relation != parts.format.relation {
            return Err(target);
        }
        // SAFETY: the state is not touched unless each relation is open, unchanged, and where it
        // was. No index is dropped without an invalidation of its table, which is locked.
        unsafe {
            // Waiting for an index can end in an error, and then the abort frees it.
            let context = memory.as_ptr();
            memory.give_to_transaction();
            let opened: Vec<sys::Relation> =
                indexes.iter().map(|index| sys::index_open(index.oid, INDEX_LOCK)).collect();
            // Each lock takes in invalidations.
            if !is_current() || !opened.iter().eq(indexes.iter().map(|index| &index.relation)) {
                opened.into_iter().for_each(|index| sys::index_close(index, INDEX_LOCK));
                sys::MemoryContextDelete(context);
                return Err(target);
            }
            for HeldIndex { relation, references, .. } in indexes {
                (1..references).for_each(|_| sys::RelationIncrementReferenceCount(relation));
            }
            for slot in slots {
                sys::IncrTupleDescRefCount((*slot).tts_tupleDescriptor);
            }
        }
        Ok(Executor::begin_query(target, parts))
    }
}
