//! Brings the pages that a change will need into the shared buffers.
//!
//! It has no executor state, and keeps nothing. It passes over whatever would need a wait for a lock,
//! or code that is not built in: expressions, predicates, and other types and operator classes. The
//! table may have been altered since the change was cut down, which only makes it read other pages.

mod open;
mod route;
mod values;

use std::ptr::null_mut;

use pgoutput::{ChangeKind, Value};

use self::open::Opened;
use self::values::Values;
use super::scan::{FORWARD, Keys, index_column};
use crate::pg::catalog::is_built_in;
use crate::pg::{Oid, compat, context, list, sys, xact};

/// How many entries of an index are tried for a row. Any number may be dead or not committed.
const MOST_ENTRIES: usize = 4;

/// `old` and `new` are some of a change's values, each with its column's number.
pub fn prefetch(table: Oid, kind: ChangeKind, old: &[(i16, Value<'_>)], new: &[(i16, Value<'_>)]) {
    xact::assert_open();
    // SAFETY: the snapshot is popped again, unless an error leaves that to the abort.
    context::with_scratch_memory(|| unsafe {
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        read_pages(table, kind, old, new);
        sys::PopActiveSnapshot();
    });
}

fn read_pages(
    table: Oid,
    kind: ChangeKind,
    old: &[(i16, Value<'_>)],
    new: &[(i16, Value<'_>)],
) -> Option<()> {
    let root = Opened::new(table)?;
    let sought = Values::new(&root, if old.is_empty() { new } else { old });
    let new = Values::new(&root, new);
    let partition = route::partition(&root, &sought)?;
    let leaf = partition.as_ref().unwrap_or(&root);
    if (leaf.kind(), leaf.class().relam) != (sys::RELKIND_RELATION, sys::HEAP_TABLE_AM_OID) {
        return None;
    }
    // SAFETY: the table is open, and the list holds OIDs.
    let (mut indexes, key) = unsafe {
        (
            list::oids(sys::RelationGetIndexList(leaf.get())),
            sys::GetRelationIdentityOrPK(leaf.get()),
        )
    };
    if kind != ChangeKind::Insert {
        // Without a key, apply takes the first index that it can.
        let mut finders = indexes.iter().filter(|index| [**index, Oid::INVALID].contains(&key));
        let fetch = |scan| leaves_its_page(leaf, scan, &new);
        let moves = finders.find_map(|index| scan(leaf, *index, &sought, fetch))?;
        if kind == ChangeKind::Delete || !moves {
            return None;
        }
        indexes.retain(|index| *index != key || !old.is_empty());
    }
    for index in indexes {
        // SAFETY: the scan has been started.
        scan(leaf, index, &new, |scan| unsafe { sys::index_getnext_tid(scan, FORWARD) });
    }
    Some(())
}

/// Lends `body` a scan of a plain B-tree, by as many of its first columns as there are values for.
fn scan<T>(
    table: &Opened,
    index: Oid,
    values: &Values<'_>,
    body: impl FnOnce(sys::IndexScanDesc) -> T,
) -> Option<T> {
    let index = Opened::new(index).filter(|index| index.class().relam == sys::BTREE_AM_OID)?;
    let index = index.get();
    // SAFETY: the index is open and is the table's, each value is of its key column's type, and a
    // snapshot is active until the scan has ended.
    unsafe {
        let (form, predicate) = (&*(*index).rd_index, sys::Anum_pg_index_indpred as i32);
        if !form.indisvalid || !sys::heap_attisnull((*index).rd_indextuple, predicate, null_mut()) {
            return None;
        }
        let datums = Vec::from_iter((0..form.indnkeyatts as usize).map_while(|key| {
            let column =
                index_column(index, key).filter(|_| is_built_in(*(*index).rd_opfamily.add(key)));
            values.get(table, column?)
        }));
        if datums.is_empty() {
            return None;
        }
        let keys = Keys::new(index, |key| key < datums.len());
        keys.set(|key| Some(datums[key]));
        let scan =
            compat::begin_index_scan(table.get(), index, sys::GetActiveSnapshot(), datums.len());
        keys.restart(scan);
        let result = body(scan);
        sys::index_endscan(scan);
        Some(result)
    }
}

/// Fetches the scan's row, and guesses whether an update to `new` will have to enter it into every
/// index: because its page is full, or an indexed value changes.
fn leaves_its_page(table: &Opened, scan: sys::IndexScanDesc, new: &Values<'_>) -> bool {
    // SAFETY: the table is a heap, so the slot holds a pinned tuple once a row is found. Each value
    // is of its column's type.
    unsafe {
        let slot = sys::table_slot_create(table.get(), null_mut());
        let is_full = || {
            let row = &*slot.cast::<sys::BufferHeapTupleTableSlot>();
            sys::LockBuffer(row.buffer, sys::BUFFER_LOCK_SHARE as i32);
            let room = sys::PageGetHeapFreeSpace(sys::BufferGetPage(row.buffer));
            sys::LockBuffer(row.buffer, sys::BUFFER_LOCK_UNLOCK as i32);
            room < (*row.base.tuple).t_len as usize
        };
        let changes = |(column, value): (usize, sys::Datum)| {
            let (attribute, mut is_null) = (table.attribute(column), false);
            let old = sys::slot_getattr(slot, column as i32 + 1, &mut is_null);
            // Comparing a TOASTed value would lock the table that has it.
            is_null
                || attribute.attlen == -1 && pgrx::varatt_is_1b_e(old.cast_mut_ptr())
                || !sys::datum_image_eq(old, value, attribute.attbyval, attribute.attlen.into())
        };
        let mut entries =
            (0..MOST_ENTRIES).take_while(|_| !sys::index_getnext_tid(scan, FORWARD).is_null());
        let moves = entries.any(|_| sys::index_fetch_heap(scan, slot))
            && (is_full() || new.all(table).any(changes));
        sys::ExecDropSingleTupleTableSlot(slot);
        moves
    }
}
