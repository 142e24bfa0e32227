//! Rows of the system catalogs. Any of them may be gone, since no lock on their object is held.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::pg::sys::SysCacheIdentifier as Cache;
use crate::pg::{Oid, sys};

/// An index of a catalog whose first column is an OID, and the struct that its rows start with.
pub(super) struct Index<T> {
    catalog: Oid,
    index: Oid,
    column: u32,
    form: PhantomData<T>,
}

const fn index<T>(catalog: Oid, index: u32, column: u32) -> Index<T> {
    Index { catalog, index: Oid::from_u32(index), column, form: PhantomData }
}

const CONSTRAINTS: Oid = Oid::from_u32(sys::ConstraintRelationId);

pub(super) const CLASS_ROWS: Index<sys::FormData_pg_class> =
    index(sys::RelationRelationId, sys::ClassOidIndexId, sys::Anum_pg_class_oid);
pub(super) const COLUMNS: Index<sys::FormData_pg_attribute> =
    index(sys::AttributeRelationId, sys::AttributeRelidNumIndexId, sys::Anum_pg_attribute_attrelid);
pub(super) const DEFAULTS: Index<()> = index(
    Oid::from_u32(sys::AttrDefaultRelationId),
    sys::AttrDefaultIndexId,
    sys::Anum_pg_attrdef_adrelid,
);
pub(super) const INDEXES: Index<sys::FormData_pg_index> =
    index(sys::IndexRelationId, sys::IndexIndrelidIndexId, sys::Anum_pg_index_indrelid);
pub(super) const TRIGGERS: Index<sys::FormData_pg_trigger> =
    index(sys::TriggerRelationId, sys::TriggerRelidNameIndexId, sys::Anum_pg_trigger_tgrelid);
pub(super) const TABLE_CONSTRAINTS: Index<()> =
    index(CONSTRAINTS, sys::ConstraintRelidTypidNameIndexId, sys::Anum_pg_constraint_conrelid);
pub(super) const DOMAIN_CONSTRAINTS: Index<()> =
    index(CONSTRAINTS, sys::ConstraintTypidIndexId, sys::Anum_pg_constraint_contypid);

pub(super) struct Row<'a, T> {
    /// The columns of fixed width.
    pub(super) form: &'a T,
    tuple: sys::HeapTuple,
    descriptor: sys::TupleDesc,
}

impl<T> Row<'_, T> {
    pub(super) fn get(&self, column: u32) -> Option<sys::Datum> {
        let mut is_null = false;
        // SAFETY: the descriptor is the tuple's.
        let value = unsafe {
            sys::heap_getattr(self.tuple, column as c_int, self.descriptor, &mut is_null)
        };
        (!is_null).then_some(value)
    }

    /// # Safety
    /// The column is of type `pg_node_tree`.
    pub(super) unsafe fn expression(&self, column: u32) -> Option<*mut sys::Node> {
        let tree = self.get(column)?.cast_mut_ptr();
        // SAFETY: by the caller's promise.
        Some(unsafe { sys::stringToNode(sys::text_to_cstring(tree)).cast() })
    }
}

impl<T> Index<T> {
    /// Passes `each` the rows that belong to `owner`, in the order of the index.
    pub(super) fn scan(&self, owner: Oid, mut each: impl FnMut(Row<'_, T>)) {
        let (lock, equal) = (sys::AccessShareLock as c_int, sys::BTEqualStrategyNumber as u16);
        let mut key = sys::ScanKeyData::default();
        // SAFETY: the constants above pair each catalog with its struct, and a row is lent only
        // until the next is fetched.
        unsafe {
            let catalog = sys::table_open(self.catalog, lock);
            sys::ScanKeyInit(
                &mut key,
                self.column as i16,
                equal,
                sys::F_OIDEQ.into(),
                owner.into(),
            );
            let scan = sys::systable_beginscan(catalog, self.index, true, null_mut(), 1, &mut key);
            while let Some(tuple) = sys::systable_getnext(scan).as_mut() {
                let form = &*sys::heap_tuple_get_struct(tuple);
                each(Row { form, tuple, descriptor: (*catalog).rd_att });
            }
            sys::systable_endscan(scan);
            sys::table_close(catalog, lock);
        }
    }
}

/// A system cache whose key is an OID, and the struct that its rows start with.
pub(super) struct ByOid<T>(Cache::Type, PhantomData<T>);

pub(super) const CLASSES: ByOid<sys::FormData_pg_class> = ByOid(Cache::RELOID, PhantomData);
pub(super) const COLLATIONS: ByOid<sys::FormData_pg_collation> = ByOid(Cache::COLLOID, PhantomData);
pub(super) const FUNCTIONS: ByOid<sys::FormData_pg_proc> = ByOid(Cache::PROCOID, PhantomData);
pub(super) const OPERATOR_CLASSES: ByOid<sys::FormData_pg_opclass> =
    ByOid(Cache::CLAOID, PhantomData);
pub(super) const TYPES: ByOid<sys::FormData_pg_type> = ByOid(Cache::TYPEOID, PhantomData);

impl<T> ByOid<T> {
    pub(super) fn read<R>(&self, oid: Oid, read: impl FnOnce(&T) -> R) -> Option<R> {
        // SAFETY: the constants above pair each cache with its struct.
        with_cached(self.0, oid, |tuple| read(unsafe { &*sys::heap_tuple_get_struct(tuple) }))
    }
}

/// For each part of a table's partition key, its column's number, or 0 for an expression.
pub(in crate::pg) fn partition_key(table: Oid) -> Option<Vec<i16>> {
    let column = sys::Anum_pg_partitioned_table_partattrs as i16;
    // SAFETY: the column is an `int2vector`, which is stored plain.
    with_cached(Cache::PARTRELID, table, |tuple| unsafe {
        let key = sys::SysCacheGetAttrNotNull(Cache::PARTRELID as c_int, tuple, column);
        let key = &*key.cast_mut_ptr::<sys::int2vector>();
        key.values.as_slice(key.dim1 as usize).to_vec()
    })
}

/// `None` if the column is gone.
pub(in crate::pg) fn read_column<R>(
    table: Oid,
    number: i16,
    read: impl FnOnce(&sys::FormData_pg_attribute) -> R,
) -> Option<R> {
    // SAFETY: the row is one of `pg_attribute`, and is released after it has been read.
    unsafe {
        let tuple = sys::SearchSysCacheAttNum(table, number).as_mut()?;
        let result = read(&*sys::heap_tuple_get_struct(tuple));
        sys::ReleaseSysCache(tuple);
        Some(result)
    }
}

fn with_cached<R>(
    cache: Cache::Type,
    oid: Oid,
    read: impl FnOnce(sys::HeapTuple) -> R,
) -> Option<R> {
    // SAFETY: the row is released after it has been read.
    unsafe {
        let tuple = sys::SearchSysCache1(cache as c_int, oid.into()).as_mut()?;
        let result = read(tuple);
        sys::ReleaseSysCache(tuple);
        Some(result)
    }
}
