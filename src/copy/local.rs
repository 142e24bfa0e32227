//! Whether the subscriber's table can take its rows from copy workers.

use crate::pg::catalog::{self, ColumnFacts};
use crate::pg::copy::Table;
use crate::pg::query;
use crate::pg::text::{Text, text};

pub struct Local {
    pub columns: Vec<ColumnFacts>,
    /// The columns whose large values all leaves would compress, and all in the same way.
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
    let members = Text::join(facts.members.iter().map(|member| text![member.to_u32()]), ", ");
    let obstacles = query::rows::<1>(text![
        "SELECT 1 FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND tgrelid IN (",
        members,
        ") UNION SELECT 1 FROM pg_class c LEFT JOIN pg_am a ON a.oid = c.relam
         WHERE c.relkind <> 'p' AND a.amname IS DISTINCT FROM 'heap' AND c.oid IN (",
        members,
        ")"
    ]);
    if facts.hazard.is_some() || has_hazardous_default || !obstacles.is_empty() {
        return None;
    }
    let compressed = query::rows(text![
        "SELECT a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
         WHERE a.attnum > 0 AND NOT a.attisdropped AND c.oid IN (",
        members,
        ") GROUP BY 1 HAVING count(DISTINCT a.attcompression) = 1 AND bool_and(
             a.attstorage = 'x' AND coalesce(c.reloptions::text, '') !~ 'toast_tuple_target')"
    ]);
    let compressed = compressed.into_iter().map(|[name]| name).filter(|name| sent.contains(name));
    Some(Local { columns: facts.columns, compressed: compressed.collect() })
}
