//! How to drop the constraint that a change has violated, and that the publisher may not have.

use crate::monitor::culprit::Culprit;
use crate::pg::error::Report;
use crate::pg::query::{self, literal};
use crate::pg::text::{Text, text};

/// Whether this side needs the constraint takes judgement, so this is a hint and no statement.
pub(super) fn hint(error: &Report, culprit: &Culprit) -> Option<Text> {
    let table = text![culprit.relid().to_u32(), "::oid"];
    // A partition cannot drop what it has inherited.
    let family = text![
        "(SELECT ",
        table,
        " UNION SELECT relid::oid FROM pg_partition_ancestors(",
        table,
        "))"
    ];
    let sql = match error.sql_state().as_str() {
        "23502" => not_null(&family, &culprit.column()?),
        "23514" => check(&family, culprit.constraint()),
        "23505" | "23P01" => index(&table, culprit.constraint()),
        _ => return None,
    };
    let [what, statement] = query::rows(sql).pop()?;
    let advice = ". If this side can do without that, run ";
    Some(text!["A row violates ", what, advice, statement, "."])
}

fn not_null(family: &Text, column: &Text) -> Text {
    text![
        "SELECT format('NOT NULL on column %I of table %s', attname, attrelid::regclass),
                format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL', attrelid::regclass, attname)
         FROM pg_attribute WHERE attnotnull AND attidentity = '' AND NOT EXISTS (
             SELECT FROM pg_index WHERE indrelid = attrelid AND attnum = ANY (indkey)
                                    AND (indisprimary OR indisreplident))
         AND attrelid IN ",
        family,
        " AND attname = ",
        literal(column),
        " ORDER BY (SELECT count(*) FROM pg_partition_ancestors(attrelid)) LIMIT 1"
    ]
}

fn check(family: &Text, name: &Text) -> Text {
    text![
        "SELECT format('constraint %I of table %s', conname, conrelid::regclass),
                format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
         FROM pg_constraint WHERE contype = 'c' AND coninhcount = 0 AND conrelid IN ",
        family,
        " AND conname = ",
        literal(name)
    ]
}

/// Apply needs the key by which it finds rows.
fn index(table: &Text, name: &Text) -> Text {
    text![
        "SELECT CASE WHEN conname IS NULL THEN format('unique index %s', top::regclass)
                ELSE format('constraint %I of table %s', conname, conrelid::regclass) END,
                CASE WHEN conname IS NULL THEN format('DROP INDEX %s', top::regclass)
                ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) END
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         CROSS JOIN coalesce(pg_partition_root(indexrelid)::oid, indexrelid) AS top
         LEFT JOIN pg_constraint ON conindid = top AND contype IN ('u', 'x')
         WHERE NOT indisprimary AND NOT indisreplident AND indrelid = ",
        table,
        " AND relname = ",
        literal(name)
    ]
}
