//! Findings about the indexes of subscribed tables.

use hashbrown::{HashMap, HashSet};

use super::code::Code;
use super::finding::{Finding, Severity};
use crate::compare::catalogs::any_of;
use crate::monitor::progress::Progress;
use crate::monitor::tables::Table;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, compat};

/// The condition on `pg_index i` under which apply can search an index for a whole row, if the
/// publisher sends the column of its first key.
fn finds_rows() -> Text {
    text![
        "i.indpred IS NULL AND i.indkey[0] <> 0 AND (
             SELECT amname FROM pg_class x JOIN pg_am m ON m.oid = x.relam WHERE x.oid = i.indexrelid
         ) IN ('",
        compat::METHODS_THAT_FIND_ROWS.join("', '"),
        "')"
    ]
}

/// Of tables for which the publisher sends whole rows, those with a leaf that has to be scanned.
pub(super) fn unusable(tables: &[&Table]) -> Vec<Finding> {
    let rows = query::rows(text![
        "SELECT indrelid, (SELECT attname FROM pg_attribute
                           WHERE attrelid = indrelid AND attnum = indkey[0])
         FROM pg_index i WHERE indisvalid AND ",
        finds_rows(),
        " AND indrelid = ",
        any_of(tables.iter().flat_map(|table| table.leaves()))
    ]);
    let mut first_keys = HashMap::<_, Vec<_>>::new();
    for [leaf, column] in rows {
        first_keys.entry(query::oid(&leaf)).or_default().push(column);
    }
    let finding = |table: &&Table| {
        let columns = &table.facts.as_ref()?.columns;
        let is_sent = |name: &Text| {
            let column = columns.iter().find(|column| column.name == *name);
            column.is_some_and(|it| table.remote.is_none_or(|remote| remote.is_sent(it.number)))
        };
        let is_indexed =
            |leaf: &Oid| first_keys.get(leaf).is_some_and(|all| all.iter().any(is_sent));
        let leaf = table.leaves().find(|leaf| !is_indexed(leaf))?;
        let problem = text![
            "table ",
            catalog::spelled(leaf),
            " has no usable index for REPLICA IDENTITY FULL, so each update or delete scans it"
        ];
        let hint = text![
            "Run CREATE INDEX ON ",
            table.name,
            " (column), for a selective published column."
        ];
        Some(Finding::new(Code::NoUsableIndex, Severity::Warning, problem, hint).about(leaf))
    };
    tables.iter().filter_map(finding).collect()
}

/// What a failed `CREATE INDEX CONCURRENTLY` or `REINDEX CONCURRENTLY` has left behind.
///
/// One that had become ready is still written to, and so enforced. And for a table without a key,
/// stock apply searches an index whether or not it is valid, while the extension does not.
pub(super) fn invalid(progress: &Progress, tables: &[Table]) -> Vec<Finding> {
    let rows = query::rows(text![
        "SELECT indrelid, indexrelid, relname,
                indisready AND (indisunique OR indisexclusion
                                OR indexprs IS NOT NULL OR indpred IS NOT NULL),
                indislive AND ",
        finds_rows(),
        " AND NOT EXISTS (
                    SELECT FROM pg_index k WHERE k.indrelid = i.indrelid AND k.indisvalid
                      AND k.indimmediate AND (k.indisprimary OR k.indisreplident))
         FROM pg_index i, LATERAL (SELECT * FROM pg_class WHERE oid = indexrelid OFFSET 0) c
         WHERE NOT indisvalid AND relkind = 'i' AND NOT relispartition AND indrelid NOT IN (
             SELECT relation FROM pg_locks JOIN pg_stat_progress_create_index p USING (pid)
             WHERE mode = 'ShareUpdateExclusiveLock' AND locktype = 'relation'
               AND p.datname = current_database())
         ORDER BY indexrelid"
    ]);
    let leaves: HashSet<Oid> = tables.iter().flat_map(Table::leaves).collect();
    let finding = |[table, index, name, is_enforced, is_searched]: [Text; 5]| {
        let table = Some(query::oid(&table)).filter(|table| leaves.contains(table))?;
        let searched = "searches it for the rows of updates and deletes, and fails or misses them";
        let (severity, effect, sign) = match (is_true(&is_searched), is_true(&is_enforced)) {
            (true, _) if progress.is_stock => {
                (Severity::Error, text!["stock apply ", searched], Text::default())
            }
            (_, true) => (
                Severity::Warning,
                text!["a row that it refuses stops apply"],
                text!["\"", name, "\""],
            ),
            (true, false) => {
                (Severity::Warning, text!["whenever stock apply runs, it ", searched], text![name])
            }
            (false, false) => return None,
        };
        let (index, on) = (catalog::spelled(query::oid(&index)), catalog::spelled(table));
        let problem = text!["index ", index, " of table ", on, " is invalid, but ", effect];
        let drop = text!["DROP INDEX IF EXISTS ", index];
        let finding = Finding::new(Code::InvalidIndex, severity, problem, text!["Run ", drop, "."]);
        Some(finding.about(table).here(drop).shown_by(sign))
    };
    rows.into_iter().filter_map(finding).collect()
}
