//! The files of relations, which core removes at a commit or an abort, but not after a crash.

use std::cell::Cell;
use std::ptr::null_mut;

use crate::pg::{Oid, context, sys, xact};

/// A relation's files in the current database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    pub tablespace: Oid,
    pub number: Oid,
}

/// A relation that is about to get a new file.
#[derive(Clone, Copy)]
struct Watch {
    relation: Oid,
    known_files: usize,
    report: fn(FileId),
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
    static IS_LISTENING: Cell<bool> = const { Cell::new(false) };
}

/// Calls `report` as soon as `body` has given the relation a new file, and before it fills that.
/// `report` must not raise an error.
pub(super) fn watch(relation: Oid, report: fn(FileId), body: impl FnOnce()) {
    if !IS_LISTENING.replace(true) {
        // SAFETY: the callback reads no catalog.
        unsafe { sys::CacheRegisterRelcacheCallback(Some(on_relation), 0.into()) };
    }
    WATCH.set(Some(Watch { relation, known_files: new_files().0, report }));
    body();
    WATCH.set(None);
}

/// Core tells its own caches of a new file at once.
#[pgrx::pg_guard]
unsafe extern "C-unwind" fn on_relation(_unused: sys::Datum, relation: Oid) {
    if let Some(watch) = WATCH.get().filter(|watch| watch.relation == relation)
        && let (count, Some(newest)) = new_files()
        && count > watch.known_files
    {
        WATCH.set(None);
        (watch.report)(newest);
    }
}

/// How many files an abort would remove, and the newest of them.
fn new_files() -> (usize, Option<FileId>) {
    // SAFETY: the result is null or an array, the newest first, in the scratch context.
    context::with_scratch_memory(|| unsafe {
        let mut files: *mut sys::RelFileLocator = null_mut();
        let count = sys::smgrGetPendingDeletes(false, &mut files) as usize;
        let newest = files.as_ref();
        (count, newest.map(|file| FileId { tablespace: file.spcOid, number: file.relNumber }))
    })
}

/// Has the commit remove the file of an aborted transaction, here and on standbys, unless a relation
/// has it. Core gives no number out again while its file exists, nor before all other OIDs have been
/// used, so no open transaction has made one of the same.
pub fn drop_unless_used(file: FileId) {
    xact::assert_open();
    // SAFETY: dropping needs only these fields of a relation.
    unsafe {
        if sys::RelidByRelfilenumber(file.tablespace, file.number) != Oid::INVALID {
            return;
        }
        // The commit record names the file.
        sys::GetTopTransactionId();
        let (spc, db) = (file.tablespace, sys::MyDatabaseId);
        sys::RelationDropStorage(&mut sys::RelationData {
            rd_locator: sys::RelFileLocator { spcOid: spc, dbOid: db, relNumber: file.number },
            // It is not temporary.
            rd_backend: -1,
            ..Default::default()
        });
    }
}
