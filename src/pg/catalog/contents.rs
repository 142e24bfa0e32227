//! Quick looks into tables and sequences, for a caller that has thousands to look at.
//!
//! Planning a query takes several times as long. These use the snapshot of the calling statement,
//! check no privilege, wait for no lock and leave none behind.

use std::ffi::c_int;

use super::rows;
use super::table::with_lock;
use crate::pg::text::Text;
use crate::pg::{Oid, compat, context, list, sys};

/// Reading a table of this size costs less than opening an index.
const FEW_PAGES: u32 = 2;

/// `btree/integer_ops`.
const INTEGER_FAMILY: Oid = Oid::from_u32(1976);

/// The values that a sequence can hand out, and its direction.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
    pub ascends: bool,
}

impl Bounds {
    fn furthest(self, values: impl Iterator<Item = i64>) -> Option<i64> {
        let values = values.filter(|value| (self.min..=self.max).contains(value));
        if self.ascends { values.max() } else { values.min() }
    }
}

/// False only if a table that holds rows itself is known to have none.
pub fn may_hold_rows(table: Oid) -> bool {
    // SAFETY: the relation is an open heap.
    let has_row = |heap| unsafe { Some(scan(heap, |rows| rows.next().is_some())) };
    with_heap(table, has_row).unwrap_or(true)
}

/// `last_value` and `is_called`. `None` if the sequence is locked or gone.
pub fn sequence_position(sequence: Oid) -> Option<(i64, bool)> {
    // SAFETY: a sequence is stored as a heap, with these as its first and third columns.
    with_heap(sequence, |heap| unsafe {
        scan(heap, |rows| {
            let row = rows.next()?;
            Some((get(heap, row, 1)?.value() as i64, get(heap, row, 3)?.value() as u8 != 0))
        })
    })
}

/// The furthest value within `bounds` that a column has in a table and in those below it. The outer
/// `None` leaves the question to a query.
pub fn furthest_value(table: Oid, column: &Text, bounds: Bounds) -> Option<Option<i64>> {
    let column = column.to_c_string();
    let members = with_lock(table, || {
        // SAFETY: the list holds OIDs, and the last result is optional.
        unsafe {
            list::oids(sys::find_all_inheritors(table, sys::NoLock as c_int, std::ptr::null_mut()))
        }
    })?;
    let mut values = Vec::new();
    for member in members {
        if rows::CLASSES.read(member, |class| class.relkind as u8)? == sys::RELKIND_RELATION {
            // SAFETY: the relation is an open heap, and the name is only read.
            values.extend(with_heap(member, |heap| unsafe {
                furthest_in(heap, sys::get_attnum(member, column.as_ptr()), bounds)
            })?);
        } else {
            rows::partition_key(member)?;
        }
    }
    Some(bounds.furthest(values.into_iter()))
}

/// # Safety
/// `heap` is an open heap, and `column` is one of its own, or zero.
unsafe fn furthest_in(heap: sys::Relation, column: i16, bounds: Bounds) -> Option<Option<i64>> {
    // SAFETY: by the caller's promise. Each value is read as its type, and the keys outlast the scan.
    unsafe {
        let position = usize::try_from(column - 1).ok()?;
        let type_oid = compat::attribute((*heap).rd_att, position).atttypid;
        let widen: fn(usize) -> i64 = match type_oid {
            sys::INT2OID => |value| (value as i16).into(),
            sys::INT4OID => |value| (value as i32).into(),
            sys::INT8OID => |value| value as i64,
            _ => return None,
        };
        let value = |row| get(heap, row, column).map(|value| widen(value.value()));
        if sys::RelationGetNumberOfBlocksInFork(heap, sys::ForkNumber::MAIN_FORKNUM) <= FEW_PAGES {
            return Some(scan(heap, |rows| bounds.furthest(rows.filter_map(value))));
        }

        let limits = [
            (sys::BTGreaterEqualStrategyNumber as u16, bounds.min),
            (sys::BTLessEqualStrategyNumber as u16, bounds.max),
        ];
        let mut keys = limits.map(|(strategy, limit)| {
            let operator =
                sys::get_opfamily_member(INTEGER_FAMILY, type_oid, sys::INT8OID, strategy as i16);
            let mut key = sys::ScanKeyData::default();
            sys::ScanKeyInit(&mut key, column, strategy, sys::get_opcode(operator), limit.into());
            sys::ScanKeyData { sk_subtype: sys::INT8OID, ..key }
        });
        with_open(index_on((*heap).rd_id, column)?, |index| {
            let is_descending = u32::from(*(*index).rd_indoption as u16) & sys::INDOPTION_DESC != 0;
            let direction = match bounds.ascends == is_descending {
                true => sys::ScanDirection::ForwardScanDirection,
                false => sys::ScanDirection::BackwardScanDirection,
            };
            let snapshot = sys::GetActiveSnapshot();
            let rows = sys::systable_beginscan_ordered(heap, index, snapshot, 2, keys.as_mut_ptr());
            let row = sys::systable_getnext_ordered(rows, direction);
            let furthest = if row.is_null() { None } else { value(row) };
            sys::systable_endscan_ordered(rows);
            Some(furthest)
        })
    }
}

/// An index that has all the rows, in the order of an integer column.
fn index_on(table: Oid, column: i16) -> Option<Oid> {
    let mut found = None;
    rows::INDEXES.scan(table, |row| {
        // SAFETY: these vectors are stored plain, and an index has at least one key column.
        let first_key = || unsafe {
            let keys = row.get(sys::Anum_pg_index_indkey)?.cast_mut_ptr::<sys::int2vector>();
            let classes = row.get(sys::Anum_pg_index_indclass)?.cast_mut_ptr::<sys::oidvector>();
            let class = (*classes).values.as_slice(1)[0];
            let family = rows::OPERATOR_CLASSES.read(class, |class| class.opcfamily)?;
            Some(((*keys).values.as_slice(1)[0], family))
        };
        let is_whole = row.form.indisvalid
            && !row.form.indcheckxmin
            && row.get(sys::Anum_pg_index_indpred).is_none();
        if is_whole && first_key() == Some((column, INTEGER_FAMILY)) {
            found = Some(row.form.indexrelid);
        }
    });
    found
}

/// `None` unless the relation is stored as a heap that can be read now.
fn with_heap<T>(relid: Oid, body: impl FnOnce(sys::Relation) -> Option<T>) -> Option<T> {
    // SAFETY: the relation is open.
    with_open(relid, |relation| unsafe {
        let is_logged = (*(*relation).rd_rel).relpersistence as u8 == sys::RELPERSISTENCE_PERMANENT;
        let has_files = is_logged || !sys::RecoveryInProgress();
        (has_files && (*relation).rd_tableam == sys::GetHeapamTableAmRoutine())
            .then(|| body(relation))?
    })
}

fn with_open<T>(relid: Oid, body: impl FnOnce(sys::Relation) -> Option<T>) -> Option<T> {
    // SAFETY: the relation is locked while it is open.
    with_lock(relid, || unsafe {
        assert!(sys::ActiveSnapshotSet(), "a statement is running");
        let relation = sys::try_relation_open(relid, sys::NoLock as c_int).as_mut()?;
        let result = context::with_scratch_memory(|| body(relation));
        sys::relation_close(relation, sys::NoLock as c_int);
        result
    })?
}

/// # Safety
/// `heap` is an open heap, and `body` uses no row after it has fetched the next.
unsafe fn scan<T>(
    heap: sys::Relation,
    body: impl FnOnce(&mut dyn Iterator<Item = sys::HeapTuple>) -> T,
) -> T {
    // SAFETY: by the caller's promise.
    unsafe {
        let (snapshot, no_keys) = (sys::GetActiveSnapshot(), std::ptr::null_mut());
        let rows = sys::systable_beginscan(heap, Oid::INVALID, false, snapshot, 0, no_keys);
        let next = || Some(sys::systable_getnext(rows)).filter(|row| !row.is_null());
        let result = body(&mut std::iter::from_fn(next));
        sys::systable_endscan(rows);
        result
    }
}

/// # Safety
/// `row` is one of `heap`'s, and `column` too.
unsafe fn get(heap: sys::Relation, row: sys::HeapTuple, column: i16) -> Option<sys::Datum> {
    let mut is_null = false;
    // SAFETY: by the caller's promise.
    let value = unsafe { sys::heap_getattr(row, column.into(), (*heap).rd_att, &mut is_null) };
    (!is_null).then_some(value)
}
