//! The tables that share rows with a table, and whether any is published. No lock is taken.

use std::ptr::null_mut;

use crate::pg::{Oid, list, sys, xact};

/// The table, and its partitions at any depth.
pub fn members(table: Oid) -> Vec<Oid> {
    xact::assert_open();
    // SAFETY: the result is a list of OIDs.
    unsafe {
        match sys::get_rel_relkind(table) as u8 {
            sys::RELKIND_PARTITIONED_TABLE => {
                list::oids(sys::find_all_inheritors(table, sys::NoLock as i32, null_mut()))
            }
            _ => vec![table],
        }
    }
}

/// The partitioned tables above a table, its parent first.
pub fn ancestors(relid: Oid) -> Vec<Oid> {
    xact::assert_open();
    // SAFETY: the list holds OIDs. It would also follow plain inheritance.
    unsafe {
        match sys::get_rel_relispartition(relid) {
            true => list::oids(sys::get_partition_ancestors(relid)),
            false => Vec::new(),
        }
    }
}

/// Its [`members`], and its [`ancestors`].
pub fn family(table: Oid) -> Vec<Oid> {
    [members(table), ancestors(table)].concat()
}

/// Whether a publication of this database has any of the table's rows.
pub fn is_published(table: Oid) -> bool {
    let family = family(table);
    // SAFETY: these take no pointers, and an empty list is null.
    unsafe {
        !sys::GetAllTablesPublications().is_null()
            || family.into_iter().any(|relid| {
                !sys::GetRelationPublications(relid).is_null()
                    || !sys::GetSchemaPublications(sys::get_rel_namespace(relid)).is_null()
            })
    }
}
