//! Carries an executor's state from one transaction to the next.
//!
//! While it is suspended it is only memory: it holds no lock, pin or reference. It points into the
//! relation cache, so it is not touched again unless the table and its indexes are open, and none of
//! them has been invalidated since it was made.

use super::table::{Executor, Held, HeldIndex, Parts};
use super::target::{MapEntry, Target};
use crate::pg::context::Memory;
use crate::pg::{invalidation, list, sys};

const INDEX_LOCK: i32 = sys::RowExclusiveLock as i32;

pub struct Suspended<T> {
    parts: Parts<T>,
    entry: MapEntry,
    held: Held,
    memory: Memory,
}

impl<'x, T: Default> Executor<'x, T> {
    /// As [`close`](Self::close), but keeps the state of a plain heap with plain B-trees and no
    /// triggers. Anything else may hold on to more than is given back here.
    pub fn suspend(mut self) -> Option<Suspended<T>> {
        let state = self.parts.format.state;
        let known = self.held.take().filter(|held| self.still_has(held));
        let is_current = invalidation::is_listening() && self.is_current();
        let Some(held) = known.or_else(|| self.list_held()).filter(|_| is_current) else {
            self.close();
            return None;
        };
        // SAFETY: gives back just what `resume` takes again, and nothing is used in between.
        unsafe {
            self.relations().filter_map(|(each, _)| each.search()).for_each(|each| each.unpin());
            self.end_query();
            let others = (*state.0).es_trig_target_relations;
            assert!(others.is_null(), "another table's triggers have fired in this state");
            for &slot in &held.slots {
                if u32::from((*slot).tts_flags) & sys::TTS_FLAG_EMPTY == 0 {
                    sys::ExecClearTuple(slot);
                }
                sys::DecrTupleDescRefCount((*slot).tts_tupleDescriptor);
            }
            for &HeldIndex { oid, relation, references } in &held.indexes {
                (0..references).for_each(|_| sys::RelationDecrementReferenceCount(relation));
                // As under stock apply, only the table's lock is held until the commit.
                sys::UnlockRelationOid(oid, INDEX_LOCK);
            }
            sys::RelationDecrementReferenceCount(self.target.relation);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let memory = Memory::adopt((*state.0).es_query_cxt);
            Some(Suspended { parts: self.parts, entry: self.target.entry, held, memory })
        }
    }

    fn still_has(&self, held: &Held) -> bool {
        // SAFETY: the state is live, and its list is null or valid.
        let slots = unsafe { (*self.parts.format.state.0).es_tupleTable.as_ref() };
        slots.map_or(0, |slots| slots.length as usize) == held.slots.len()
            && self.relations().all(|(table, _)| table.search().is_some() == held.has_search)
    }

    /// `None` unless the table is plain.
    fn list_held(&self) -> Option<Held> {
        let (table, _) = self.relations().next().filter(|(table, _)| !table.is_routed())?;
        let (relation, search) = (table.format.relation, table.search());
        let searched = search.and_then(|search| search.index());
        // SAFETY: the list holds the state's slots.
        let slots: Vec<*mut sys::TupleTableSlot> =
            unsafe { list::pointers((*table.format.state.0).es_tupleTable) };
        // SAFETY: the relations are open, and the slots live.
        let is_plain = unsafe {
            (*(*relation).rd_rel).relam == sys::HEAP_TABLE_AM_OID
                && !table.has_triggers()
                && slots.iter().all(|slot| (**slot).tts_tupleDescriptor == (*relation).rd_att)
                && table.indexes().all(|each| (*(*each.relation).rd_rel).relam == sys::BTREE_AM_OID)
                && (search.is_none() || table.indexes().any(|each| searched == Some(each.relation)))
        };
        let indexes = table.indexes().map(|index| HeldIndex {
            oid: index.oid(),
            relation: index.relation,
            // The search opens its index, and so does the search's scan.
            references: if searched == Some(index.relation) { 3 } else { 1 },
        });
        is_plain.then(|| Held { indexes: indexes.collect(), slots, has_search: search.is_some() })
    }
}

impl<T: Default> Suspended<T> {
    /// `target` is the same version of the publisher's table. Gives it back if the state is stale.
    pub fn resume(self, target: Target<'_>) -> Result<Executor<'_, T>, Target<'_>> {
        let Self { parts, entry, held, memory } = self;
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
            let is_in_place = |index: &&HeldIndex| {
                let relation = sys::index_open(index.oid, INDEX_LOCK);
                if relation != index.relation {
                    sys::index_close(relation, INDEX_LOCK);
                }
                relation == index.relation
            };
            let opened = &held.indexes[..held.indexes.iter().take_while(is_in_place).count()];
            // Each lock takes in invalidations.
            if !is_current() || opened.len() < held.indexes.len() {
                opened.iter().for_each(|index| sys::index_close(index.relation, INDEX_LOCK));
                sys::MemoryContextDelete(context);
                return Err(target);
            }
            for &HeldIndex { relation, references, .. } in &held.indexes {
                (1..references).for_each(|_| sys::RelationIncrementReferenceCount(relation));
            }
            for &slot in &held.slots {
                sys::IncrTupleDescRefCount((*slot).tts_tupleDescriptor);
            }
        }
        Ok(Executor { held: Some(held), ..Executor::begin_query(target, parts) })
    }
}
