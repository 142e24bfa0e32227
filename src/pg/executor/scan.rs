//! Scans for rows that equal given values, with or without an index.

use std::cell::{OnceCell, RefCell, UnsafeCell};
use std::ptr::null_mut;

use super::row::Row;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, compat, signals, sys};

const FORWARD: sys::ScanDirection::Type = sys::ScanDirection::ForwardScanDirection;

/// Equality conditions on some of an index's key columns.
pub(super) struct IndexKeys {
    pub(super) index: sys::Relation,
    keys: RefCell<Vec<sys::ScanKeyData>>,
}

impl IndexKeys {
    /// # Safety
    /// `index` stays open, and the current memory context lives, as long as the result.
    pub(super) unsafe fn new(index: sys::Relation, wanted: impl Fn(usize) -> bool) -> Self {
        // SAFETY: the arrays have an element for each key column.
        unsafe {
            let columns = (0..(*(*index).rd_index).indnkeyatts as usize).filter(|key| wanted(*key));
            let keys = columns.map(|column| {
                let (family, input) =
                    (*(*index).rd_opfamily.add(column), *(*index).rd_opcintype.add(column));
                let strategy = compat::equality_strategy((*(*index).rd_rel).relam, family);
                let function = sys::get_opcode(sys::get_opfamily_member(
                    family,
                    input,
                    input,
                    strategy as i16,
                ));
                let mut key = sys::ScanKeyData::default();
                sys::ScanKeyInit(
                    &mut key,
                    column as i16 + 1,
                    strategy,
                    function,
                    sys::Datum::null(),
                );
                key.sk_collation = *(*index).rd_indcollation.add(column);
                key
            });
            Self { index, keys: RefCell::new(keys.collect()) }
        }
    }

    /// Sets the value to look for in each key column.
    #[inline]
    pub(super) fn set(&self, value: impl Fn(usize) -> Option<sys::Datum>) {
        for key in self.keys.borrow_mut().iter_mut() {
            let value = value(key.sk_attno as usize - 1);
            key.sk_argument = value.unwrap_or(sys::Datum::null());
            key.sk_flags =
                if value.is_some() { 0 } else { (sys::SK_ISNULL | sys::SK_SEARCHNULL) as i32 };
        }
    }

    /// Whether the values of the key columns equal those that were set, none being NULL.
    #[inline]
    pub(super) fn hold(&self, value: impl Fn(usize) -> Option<sys::Datum>) -> bool {
        self.keys.borrow_mut().iter_mut().all(|key| {
            let value = value(key.sk_attno as usize - 1).filter(|_| key.sk_flags == 0);
            // SAFETY: both values are of the operator's type.
            value.is_some_and(|value| unsafe {
                is_true(&mut key.sk_func, key.sk_collation, value, key.sk_argument)
            })
        })
    }
}

pub(super) enum Scan {
    Index(sys::IndexScanDesc),
    Table(sys::TableScanDesc),
}

impl Scan {
    /// # Safety
    /// `table` is open and `keys` are of one of its indexes. They, `snapshot` and the current
    /// memory context outlive the scan, and the same `keys` are passed to [`Scan::restart`].
    pub(super) unsafe fn begin(
        table: sys::Relation,
        keys: Option<&IndexKeys>,
        snapshot: sys::Snapshot,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            match keys {
                Some(keys) => Self::Index(compat::begin_index_scan(
                    table,
                    keys.index,
                    snapshot,
                    keys.keys.borrow().len(),
                )),
                None => Self::Table(sys::table_beginscan(table, snapshot, 0, null_mut())),
            }
        }
    }

    #[inline]
    pub(super) fn restart(&self, keys: Option<&IndexKeys>) {
        // SAFETY: the scan is live, and copies the keys.
        unsafe {
            match (self, keys) {
                (Self::Index(scan), Some(keys)) => {
                    let mut keys = keys.keys.borrow_mut();
                    sys::index_rescan(*scan, keys.as_mut_ptr(), keys.len() as i32, null_mut(), 0);
                }
                (Self::Table(scan), None) => sys::table_rescan(*scan, null_mut()),
                _ => unreachable!("a scan is restarted with the keys that it began with"),
            }
        }
    }

    /// Puts the next row into `row`, a slot for stored rows of the table, if there is one.
    #[inline]
    pub(super) fn next(&self, row: Row<'_>) -> bool {
        signals::check_for_interrupts();
        // SAFETY: the scan and the slot are live.
        unsafe {
            match self {
                Self::Index(scan) => sys::index_getnext_slot(*scan, FORWARD, row.0),
                Self::Table(scan) => sys::table_scan_getnextslot(*scan, FORWARD, row.0),
            }
        }
    }

    /// Unpins the table's page, which nobody can prune while it is pinned.
    #[inline]
    pub(super) fn let_go(&self) {
        if let Self::Index(scan) = self {
            // SAFETY: the scan is live, and is restarted before its next use.
            unsafe { sys::table_index_fetch_reset((**scan).xs_heapfetch) };
        }
    }

    /// # Safety
    /// The scan is not used again.
    pub(super) unsafe fn end(&self) {
        // SAFETY: by the caller's promise.
        unsafe {
            match self {
                Self::Index(scan) => sys::index_endscan(*scan),
                Self::Table(scan) => sys::table_endscan(*scan),
            }
        }
    }
}

/// A snapshot that also sees uncommitted work, and says whose it is.
pub(super) struct DirtySnapshot(Box<UnsafeCell<sys::SnapshotData>>);

impl DirtySnapshot {
    pub(super) fn new() -> Self {
        let snapshot_type = sys::SnapshotType::SNAPSHOT_DIRTY;
        Self(Box::new(sys::SnapshotData { snapshot_type, ..Default::default() }.into()))
    }

    pub(super) fn as_ptr(&self) -> sys::Snapshot {
        self.0.get()
    }

    /// If the row last seen is being written by another transaction, waits for that to end and
    /// returns true: the scan must then start over.
    #[inline]
    pub(super) fn await_writer(&self) -> bool {
        // SAFETY: no scan is running, so nothing else is using the snapshot.
        unsafe {
            let sys::SnapshotData { xmin, xmax, speculativeToken: token, .. } = *self.as_ptr();
            let writer = if xmin != sys::InvalidTransactionId { xmin } else { xmax };
            if writer == sys::InvalidTransactionId {
                return false;
            }
            if token != 0 {
                sys::SpeculativeInsertionWait(writer, token);
            } else {
                sys::XactLockTableWait(writer, null_mut(), null_mut(), sys::XLTW_Oper::XLTW_None);
            }
        }
        true
    }
}

/// Compares one column of two rows as its type's default operator does, except that NULL equals
/// NULL.
pub(super) struct Equality {
    column: usize,
    type_oid: Oid,
    collation: Oid,
    /// Looked up on first use: a type without one is an error only if it has to be compared.
    operator: OnceCell<*mut sys::FmgrInfo>,
}

impl Equality {
    pub(super) fn new(column: usize, attribute: &sys::FormData_pg_attribute) -> Self {
        Self {
            column,
            type_oid: attribute.atttypid,
            collation: attribute.attcollation,
            operator: OnceCell::new(),
        }
    }

    #[inline]
    pub(super) fn holds(&self, left: Row<'_>, right: Row<'_>) -> bool {
        match (left.get(self.column), right.get(self.column)) {
            (Some(left), Some(right)) => {
                let operator = *self.operator.get_or_init(|| self.find_operator());
                // SAFETY: the values are of the operator's type.
                unsafe { is_true(operator, self.collation, left, right) }
            }
            (left, right) => left.is_none() && right.is_none(),
        }
    }

    fn find_operator(&self) -> *mut sys::FmgrInfo {
        // SAFETY: type cache entries last as long as the process.
        unsafe {
            let entry = sys::lookup_type_cache(self.type_oid, sys::TYPECACHE_EQ_OPR_FINFO as i32);
            if (*entry).eq_opr_finfo.fn_oid == Oid::INVALID {
                let name = Text::from_ptr(sys::format_type_be(self.type_oid));
                let message = text!["could not identify an equality operator for type ", name];
                Report::new(SqlState::ERRCODE_UNDEFINED_FUNCTION, message).raise();
            }
            &raw mut (*entry).eq_opr_finfo
        }
    }
}

/// # Safety
/// `operator` takes two such values, and returns a boolean.
#[inline]
unsafe fn is_true(
    operator: *mut sys::FmgrInfo,
    collation: Oid,
    left: sys::Datum,
    right: sys::Datum,
) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { sys::FunctionCall2Coll(operator, collation, left, right).value() as u8 != 0 }
}
