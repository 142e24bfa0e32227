//! Whether the subscriber's table can take its rows from copy workers.

use crate::pg::catalog::{self, ColumnFacts};
use crate::pg::copy::Table;
use crate::pg::text::Text;

pub struct Local {
    pub columns: Vec<ColumnFacts>,
    /// The columns whose large values a copy worker can compress.
    pub compressed: Vec<Text>,
}

/// `None` if the table keeps stock's copy: its rows run code that may depend on their order, on the
/// indexes or on being in the one transaction, or some of them do not go into a heap.
pub fn inspect(table: &Table, sent: &[Text]) -> Option<Local> {
    let facts = catalog::describe_locked(table.relid(), &[])?;
    let has_hazardous_default = facts.columns.iter().any(|column| {
        column.default_hazard.is_some()
            && !sent.contains(&column.name)
            && table.has_volatile_default(column.number)
    });
    let has_hazard = facts.trigger.is_some() || facts.hazard.is_some() || has_hazardous_default;
    if has_hazard || !catalog::is_plain_heap(&facts) {
        return None;
    }
    let mut compressed = catalog::compressed_columns(&facts);
    compressed.retain(|name| sent.contains(name));
    Some(Local { columns: facts.columns, compressed })
}
