//! Row triggers. A BEFORE trigger may change the new row, or cancel the change: those functions
//! then return false. For such a trigger, an old row must have been locked.

use std::ptr::null_mut;

use super::relation::ResultRelation;
use super::row::Row;
use super::write::Written;
use crate::pg::sys::unguarded;
use crate::pg::{compat, sys};

impl ResultRelation {
    #[inline]
    pub fn before_insert(&self, row: Row<'_>) -> bool {
        let (estate, info) = (self.format.state.0, self.info);
        // SAFETY: the row has this relation's format.
        !self.fires(|all| all.trig_insert_before_row)
            || unsafe { sys::ExecBRInsertTriggers(estate, info, self.to_change(row)) }
    }

    #[inline]
    pub fn after_insert(&self, written: Written<'_>) {
        if self.fires(|all| all.trig_insert_after_row) {
            let (estate, (new, recheck)) = (self.format.state.0, written.parts(&self.format));
            // SAFETY: the row has just been stored in this relation.
            unsafe { sys::ExecARInsertTriggers(estate, self.info, new, recheck, null_mut()) };
        }
    }

    #[inline]
    pub fn before_update(&self, old: Row<'_>, new: Row<'_>) -> bool {
        let (estate, info) = (self.format.state.0, self.info);
        // SAFETY: `old` was found in this relation, and `new` has its format.
        !self.fires(|all| all.trig_update_before_row)
            || self.with_recheck_state(old, |epq| unsafe {
                let (old, new) = (self.place_of(old), self.to_change(new));
                compat::before_update_triggers(estate, epq, info, old, new)
            })
    }

    #[inline]
    pub fn after_update(&self, old: Row<'_>, written: Written<'_>) {
        if self.fires(|all| all.trig_update_after_row) {
            let (estate, (new, recheck)) = (self.format.state.0, written.parts(&self.format));
            let (old, moved) = (self.place_of(old), null_mut());
            // SAFETY: `old` was found in this relation, and `new` has just been stored there.
            unsafe {
                sys::ExecARUpdateTriggers(
                    estate,
                    self.info,
                    moved,
                    moved,
                    old,
                    null_mut(),
                    new,
                    recheck,
                    null_mut(),
                    false,
                );
            }
        }
    }

    #[inline]
    pub fn before_delete(&self, old: Row<'_>) -> bool {
        let (estate, info) = (self.format.state.0, self.info);
        // SAFETY: `old` was found in this relation.
        !self.fires(|all| all.trig_delete_before_row)
            || self.with_recheck_state(old, |epq| unsafe {
                compat::before_delete_triggers(estate, epq, info, self.place_of(old))
            })
    }

    #[inline]
    pub fn after_delete(&self, old: Row<'_>) {
        if self.fires(|all| all.trig_delete_after_row) {
            let (estate, old) = (self.format.state.0, self.place_of(old));
            // SAFETY: `old` was found in this relation.
            unsafe {
                sys::ExecARDeleteTriggers(estate, self.info, old, null_mut(), null_mut(), false);
            }
        }
    }

    /// Whether a BEFORE trigger may be given an old row.
    #[inline]
    pub fn has_triggers_before_changes(&self) -> bool {
        self.triggers().is_some_and(|all| all.trig_update_before_row || all.trig_delete_before_row)
    }

    /// Whether a BEFORE trigger may change a row that is inserted.
    pub fn has_triggers_before_inserts(&self) -> bool {
        self.triggers().is_some_and(|all| all.trig_insert_before_row)
    }

    /// A `WHEN` clause is compiled into the state.
    pub(super) fn has_trigger_conditions(&self) -> bool {
        // SAFETY: the count of triggers is that of the array beside it.
        self.triggers().is_some_and(|all| unsafe {
            (0..all.numtriggers as usize).any(|each| !(*all.triggers.add(each)).tgqual.is_null())
        })
    }

    /// A function may cache what lasts only for a query. This has each looked up afresh.
    #[inline]
    pub(super) fn forget_trigger_functions(&self) {
        if let Some(all) = self.triggers() {
            // SAFETY: there is an element for each trigger, which is zero until its first call.
            unsafe { (*self.info).ri_TrigFunctions.write_bytes(0, all.numtriggers as usize) };
        }
    }

    /// `None` unless some fire on a replica.
    #[inline]
    fn triggers(&self) -> Option<&sys::TriggerDesc> {
        // SAFETY: the description is the state's own copy.
        unsafe { (*self.info).ri_TrigDesc.as_ref() }.filter(|_| self.has_triggers())
    }

    /// Whether there may be triggers of some kind. If so, readies the state for them.
    #[inline]
    fn fires(&self, has_kind: impl FnOnce(&sys::TriggerDesc) -> bool) -> bool {
        if !self.triggers().is_some_and(has_kind) {
            return false;
        }
        self.format.state.enter();
        // SAFETY: the state is live.
        unsafe { (*self.format.state.0).es_output_cid = unguarded::GetCurrentCommandId(true) };
        true
    }

    fn with_recheck_state(
        &self,
        old: Row<'_>,
        body: impl FnOnce(*mut sys::EPQState) -> bool,
    ) -> bool {
        assert!(old.is_locked(), "a row is locked before its triggers fire");
        let (mut epq, estate) = (sys::EPQState::default(), self.format.state.0);
        // SAFETY: the state has no plan, which is enough as the row is locked and needs no recheck.
        unsafe {
            sys::EvalPlanQualInit(&mut epq, estate, null_mut(), null_mut(), -1, null_mut());
            let result = body(&mut epq);
            sys::EvalPlanQualEnd(&mut epq);
            result
        }
    }
}
