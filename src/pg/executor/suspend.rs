//! Carries an executor's state from one transaction to the next.
//!
//! While it is suspended it is only memory: it holds no lock, pin or reference. It points into the
//! relation cache, so it is not touched again unless the table and its indexes are open, and none of
//! them has been invalidated since it was made.

use super::held::Held;
use super::table::{Executor, Parts};
use super::target::{MapEntry, Target};
use crate::pg::context::Memory;
use crate::pg::{invalidation, sys};

pub struct Suspended<T> {
    parts: Box<Parts<T>>,
    entry: MapEntry,
    memory: Memory,
}

impl<'x, T: Default> Executor<'x, T> {
    /// As [`close`](Self::close), but keeps the state of a [plain](Held::reduce) table.
    pub fn suspend(mut self) -> Option<Suspended<T>> {
        // SAFETY: it is freed or suspended below. Triggers may add slots, or alter the table.
        unsafe { self.end_query() };
        self.review_held();
        let Some(held) = &self.parts.held else {
            // SAFETY: the query has ended.
            unsafe { self.free() };
            return None;
        };
        self.relations().for_each(|(table, _)| table.forget_trigger_functions());
        let state = self.parts.format.state;
        // SAFETY: gives back just what `resume` takes again, and nothing is used in between.
        unsafe {
            held.give_back();
            sys::RelationDecrementReferenceCount(self.target.relation);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let memory = Memory::adopt((*state.0).es_query_cxt);
            Some(Suspended { parts: self.parts, entry: self.target.entry, memory })
        }
    }

    /// Leaves it with a list of its references if, and only if, it can be suspended.
    #[inline]
    fn review_held(&mut self) {
        // SAFETY: the state is live. It has opened these for another table's triggers.
        let others = unsafe { (*self.parts.format.state.0).es_trig_target_relations };
        let is_current = invalidation::is_listening() && self.is_current() && others.is_null();
        let table = self.relations().next().filter(|(table, _)| is_current && !table.is_routed());
        if table.zip(self.parts.held.as_ref()).is_some_and(|((table, _), held)| held.covers(table))
        {
            return;
        }
        let is_wanted = table.is_some();
        self.restore_held();
        let table = self.relations().next().filter(|_| is_wanted);
        // SAFETY: a table that is not routed to is the only one, and closing restores the list.
        self.parts.held = table.and_then(|(table, _)| unsafe { Held::reduce(table) });
    }
}

impl<T: Default> Suspended<T> {
    /// `target` is the same version of the publisher's table. Gives it back if the state is stale.
    pub fn resume(self, target: Target<'_>) -> Result<Executor<'_, T>, Target<'_>> {
        let Self { parts, entry, memory } = self;
        let is_current = || parts.validity.borrow().is_current();
        if !is_current() || target.entry != entry || target.relation != parts.format.relation {
            return Err(target);
        }
        // Waiting for an index can end in an error, and then the abort frees it.
        let context = memory.as_ptr();
        memory.give_to_transaction();
        // SAFETY: the table is open and unchanged. The state is not touched unless its indexes are.
        unsafe {
            if !parts.held.as_ref().is_some_and(|held| held.take(is_current)) {
                sys::MemoryContextDelete(context);
                return Err(target);
            }
        }
        Ok(Executor::begin_query(target, parts))
    }
}
