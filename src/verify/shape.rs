//! A table's columns and their types, as either server describes them.

use crate::pg::Oid;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};

/// A type, or one that is nested in it. Domains are looked through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub depth: u32,
    /// The name of a built-in base type, `array`, `record`, `range` or `enum`, or else `+` and the name.
    pub kind: Text,
    pub modifier: i32,
    /// With the modifier, as SQL must spell it.
    pub spelling: Text,
}

impl Part {
    pub fn is(&self, kinds: &[&str]) -> bool {
        kinds.iter().any(|kind| self.kind.as_bytes() == kind.as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub number: i16,
    pub name: Text,
    pub is_generated: bool,
    /// Whether it is in the index of the replica identity, or else in the primary key.
    pub is_in_key: bool,
    /// Its type, and then the parts of that, each before its own.
    pub parts: Vec<Part>,
}

/// The query whose rows [`columns`] reads.
pub fn columns_query(table: Oid) -> Text {
    let table = text![table.to_u32(), "::oid"];
    text![
        "WITH RECURSIVE part (number, path, type, modifier) AS (
             SELECT attnum, '{}'::int[], atttypid, atttypmod FROM pg_attribute
             WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
        table,
        "    UNION ALL
             SELECT p.number, p.path || step, inside, inner_modifier
             FROM part p, LATERAL (SELECT * FROM pg_type WHERE oid = p.type OFFSET 0) t, LATERAL (
                 SELECT '{}'::int[], t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
                 UNION ALL
                 SELECT '{0}', t.typelem, p.modifier
                 WHERE t.typtype = 'b' AND t.typinput = 'array_in'::regproc
                 UNION ALL
                 SELECT '{0}', rngsubtype, -1 FROM pg_range WHERE rngtypid = t.oid
                 UNION ALL
                 SELECT ARRAY[attnum::int], atttypid, atttypmod FROM pg_attribute
                 WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
             ) AS child (step, inside, inner_modifier)
         )
         SELECT a.attnum, a.attname, a.attgenerated <> '',
                a.attnum IN (SELECT unnest((indkey::int2[])[0:indnkeyatts - 1]) FROM (
                    SELECT * FROM pg_index WHERE (indisreplident OR indisprimary) AND indrelid = ",
        table,
        "           ORDER BY indisreplident DESC LIMIT 1) AS key),
                cardinality(p.path),
                CASE WHEN t.typinput = 'array_in'::regproc THEN 'array'
                     WHEN t.typtype = 'c' THEN 'record'
                     WHEN t.typtype = 'r' THEN 'range'
                     WHEN t.typtype = 'e' THEN 'enum'
                     WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname::text
                     ELSE '+' || t.typname END,
                p.modifier, format_type(t.oid, p.modifier)
         FROM part p, LATERAL (SELECT * FROM pg_type WHERE oid = p.type OFFSET 0) t, pg_attribute a
         WHERE t.typtype <> 'd' AND a.attnum = p.number AND a.attrelid = ",
        table,
        " ORDER BY p.number, p.path"
    ]
}

pub fn columns(rows: Vec<[Text; 8]>) -> Vec<Column> {
    let mut columns = Vec::<Column>::new();
    for [number, name, is_generated, is_in_key, depth, kind, modifier, spelling] in rows {
        let depth = query::number(&depth).unwrap_or_default();
        let part = Part { depth, kind, modifier: query::number(&modifier).unwrap_or(-1), spelling };
        match columns.last_mut().filter(|_| depth > 0) {
            Some(column) => column.parts.push(part),
            None => columns.push(Column {
                number: query::number(&number).unwrap_or_default(),
                name,
                is_generated: is_true(&is_generated),
                is_in_key: is_true(&is_in_key),
                parts: vec![part],
            }),
        }
    }
    columns
}

/// A query whose one value changes whenever an older snapshot can no longer read the table as it was:
/// with a rewrite, a TRUNCATE, or a partition that comes or goes. It is NULL if `name` has come to
/// mean another table. The query takes a reader's locks.
pub fn storage_query(oid: Oid, name: &Text) -> Text {
    let table = query::regclass(name);
    text![
        "SELECT string_agg(concat(relid::oid, ':', pg_relation_filenode(relid)), ' ' ORDER BY relid)
         FROM (SELECT relid FROM pg_partition_tree(",
        table,
        ") UNION SELECT ",
        table,
        ") AS tree WHERE NOT EXISTS (SELECT FROM ONLY ",
        name,
        " WHERE false) AND ",
        table,
        " = ",
        oid.to_u32(),
        "::oid"
    ]
}
