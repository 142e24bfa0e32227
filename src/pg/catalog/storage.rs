//! How a table and its partitions store their rows, as far as an initial copy cares.

use hashbrown::HashMap;

use super::names::name_of;
use super::rows;
use super::table::TableFacts;
use super::trigger::is_enabled_on_replica;
use crate::pg::text::Text;
use crate::pg::{Oid, context, sys, xact};

/// Whether all leaves are heaps, and no trigger of any kind fires on a replica.
pub fn is_plain_heap(table: &TableFacts) -> bool {
    xact::assert_open();
    let mut has_trigger = false;
    for member in &table.members {
        rows::TRIGGERS
            .scan(*member, |row| has_trigger |= is_enabled_on_replica(row.form.tgenabled));
    }
    let is_heap =
        |relid| rows::CLASSES.read(relid, |class| class.relam) == Some(sys::HEAP_TABLE_AM_OID);
    !has_trigger && table.leaves.iter().all(|leaf| is_heap(leaf.relid))
}

/// The columns in which the table and all its partitions compress each value that is too large for
/// a row, and all by the same method.
pub fn compressed_columns(table: &TableFacts) -> Vec<Text> {
    xact::assert_open();
    if table.leaves.iter().any(|leaf| has_own_toast_target(leaf.relid)) {
        return Vec::new();
    }
    let mut methods = HashMap::new();
    for member in &table.members {
        rows::COLUMNS.scan(*member, |rows::Row { form, .. }| {
            let method =
                (form.attstorage as u8 == sys::TYPSTORAGE_EXTENDED).then_some(form.attcompression);
            let common = methods.entry(name_of(&form.attname)).or_insert(method);
            *common = common.filter(|_| *common == method);
        });
    }
    let names = table.columns.iter().map(|column| column.name.clone());
    names.filter(|name| matches!(methods.get(name), Some(Some(_)))).collect()
}

fn has_own_toast_target(heap: Oid) -> bool {
    let mut target = None;
    context::with_scratch_memory(|| {
        rows::CLASS_ROWS.scan(heap, |row| {
            // SAFETY: the column holds the options of a relation of that kind, and the result is null
            // or has those of a heap.
            target = row.get(sys::Anum_pg_class_reloptions).and_then(|options| unsafe {
                let options = sys::heap_reloptions(row.form.relkind, options, false);
                Some(options.cast::<sys::StdRdOptions>().as_ref()?.toast_tuple_target as usize)
            });
        });
    });
    target.is_some_and(|target| target != sys::ToastTupleThreshold)
}
