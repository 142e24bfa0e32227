//! Finds a row's partition. The executor's routing would wait for its lock, and run the key's
//! expressions.

use super::open::Opened;
use super::values::Values;
use crate::pg::catalog::{is_built_in, partition_key};
use crate::pg::sys::PartitionStrategy::{PARTITION_STRATEGY_HASH, PARTITION_STRATEGY_LIST};
use crate::pg::{Oid, sys};

/// The leaf below `table`, or `Some(None)` if that is not partitioned.
pub(super) fn partition(table: &Opened, values: &Values<'_>) -> Option<Option<Opened>> {
    if table.kind() != sys::RELKIND_PARTITIONED_TABLE {
        return Some(None);
    }
    let child = Opened::new(child(table, values)?)?;
    Some(partition(&child, values)?.or(Some(child)))
}

fn child(table: &Opened, values: &Values<'_>) -> Option<Oid> {
    let value = |number: i16| values.get(table, usize::try_from(number - 1).ok()?);
    let mut datums: Vec<_> =
        partition_key(table.oid())?.into_iter().map(value).collect::<Option<_>>()?;
    let (count, mut nulls) = (datums.len(), vec![false; datums.len()]);
    // SAFETY: the table is open and partitioned, and there is a value of the right type for each part
    // of its key. An open table keeps its key and its bounds through an invalidation.
    unsafe {
        let key = &*sys::RelationGetPartitionKey(table.get()).cast::<sys::PartitionKeyData>();
        if !(0..count).all(|part| is_built_in(*key.partopfamily.add(part))) {
            return None;
        }
        let partitions = &*sys::RelationGetPartitionDesc(table.get(), false);
        let (bounds, all) = (partitions.boundinfo, partitions.boundinfo.as_ref()?);
        let (functions, collations) = (key.partsupfunc, key.partcollation);
        let (count, datums, mut is_equal) = (count as i32, datums.as_mut_ptr(), false);
        let bound = match key.strategy {
            PARTITION_STRATEGY_HASH => {
                let nulls = nulls.as_mut_ptr();
                let hash =
                    sys::compute_partition_hash_value(count, functions, collations, datums, nulls);
                Some((hash % all.nindexes as u64) as i32)
            }
            PARTITION_STRATEGY_LIST => {
                let found = sys::partition_list_bsearch(
                    functions,
                    collations,
                    bounds,
                    *datums,
                    &mut is_equal,
                );
                is_equal.then_some(found)
            }
            // A range is known by its upper bound, which follows the last that is not above the row.
            _ => Some(
                1 + sys::partition_range_datum_bsearch(
                    functions,
                    collations,
                    bounds,
                    count,
                    datums,
                    &mut is_equal,
                ),
            ),
        };
        let index = bound.map(|bound| *all.indexes.add(bound as usize)).filter(|index| *index >= 0);
        Some(*partitions.oids.add(usize::try_from(index.unwrap_or(all.default_index)).ok()?))
    }
}
