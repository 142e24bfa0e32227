//! Sequences are not replicated, so after a cutover one may hand out values that rows already have.

use std::collections::BTreeMap;

use super::finding::{Finding, Severity, Subject};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, query, signals};

/// One finding for each sequence, however many columns it feeds, with the name of a subscription
/// that writes to the column that it mentions.
///
/// It may scan a table, if the column has no index.
pub(super) fn findings(subjects: &[Subject]) -> Vec<(Text, Finding)> {
    let mut sequences = BTreeMap::new();
    // Each node of a pair hands out values of its own, and there is no cutover.
    for subject in subjects.iter().filter(|subject| !subject.is_active_active()) {
        for (sequence, column) in fed_columns(subject) {
            let key = sequence.name.as_bytes().to_vec();
            let (_, columns) = sequences.entry(key).or_insert((sequence, Vec::<Column>::new()));
            if !columns.iter().any(|known| known.relid == column.relid && known.name == column.name)
            {
                columns.push(column);
            }
        }
    }
    sequences.values().filter_map(|(sequence, columns)| finding(sequence, columns)).collect()
}

/// Names here and in [`Column`] are as SQL must spell them.
struct Sequence {
    name: Text,
    ascends: bool,
    min: Text,
    max: Text,
}

struct Column {
    subname: Text,
    relid: Oid,
    table: Text,
    name: Text,
    /// Whether the current user may read it in every row.
    is_readable: bool,
}

impl Column {
    fn describe(&self) -> Text {
        text!["column ", self.name, " of table ", self.table]
    }
}

impl Sequence {
    /// The `FROM` and `WHERE` of a query that has a row only if the sequence lags one of `columns`.
    /// Its `used` is then the furthest value in them.
    ///
    /// It holds no value of a row or of the sequence, so it stays right whenever it is run. Values
    /// out of bounds cannot be handed out, and `setval` would refuse them. The sequence is read in
    /// a subquery so that this happens after the scans, which may be long.
    fn lag_behind(&self, columns: &[&Column]) -> Text {
        let Self { name: sequence, min, max, .. } = self;
        let (of_all, of_one, beyond) =
            if self.ascends { ("greatest", "max", ">") } else { ("least", "min", "<") };
        let furthest = columns.iter().map(|Column { table, name, .. }| {
            let in_bounds = text![name, " BETWEEN ", min, " AND ", max];
            text![
                "(SELECT ",
                of_one,
                "(",
                name,
                ")::bigint FROM ",
                table,
                " WHERE ",
                in_bounds,
                ")"
            ]
        });
        let used = text![of_all, "(", Text::join(furthest, ", "), ") AS used"];
        let lags = text!["used ", beyond, " last_value OR used = last_value AND NOT is_called"];
        text!["FROM ", used, " WHERE (SELECT ", lags, " FROM ", sequence, ")"]
    }
}

fn finding(sequence: &Sequence, columns: &[Column]) -> Option<(Text, Finding)> {
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        columns.iter().partition(|column| column.is_readable);
    let mut locked = None;
    let lagged = readable.iter().find(|column| {
        signals::check_for_interrupts();
        if !catalog::try_lock_for_query(column.relid) {
            locked.get_or_insert(**column);
            return false;
        }
        !query::rows::<0>(text!["SELECT ", sequence.lag_behind(&[column])]).is_empty()
    });
    // Running the statement without need does no harm, while a cutover without it may.
    let (column, lag) = match (lagged, locked) {
        (Some(&column), _) => (column, text![" lags ", column.describe()]),
        (None, Some(column)) => {
            (column, text![" may lag ", column.describe(), ", which is locked"])
        }
        (None, None) => return None,
    };
    let mut problem = text!["sequence ", sequence.name, lag];
    if let Some(column) = unreadable.first() {
        let why = ", which the current user may not read in full";
        problem.push(&text![", and may lag ", column.describe(), why]);
    }
    // Scripts take the statement to reach from "SELECT setval" to the last parenthesis of the hint.
    let setval = text!["SELECT setval(", query::literal(&sequence.name), ", used) "];
    let hint = text!["Before a cutover, run ", setval, sequence.lag_behind(&readable), "."];
    Some((column.subname.clone(), Finding::new(Severity::Info, problem, hint)))
}

/// The columns of a subscription's tables that take values from a sequence that the user may read.
///
/// A partition is fed by its ancestors' defaults and identities as well as by its own, and an
/// identity's sequence belongs to the ancestor alone. Its rows are read through the highest table
/// that the sequence feeds and the user may read. That keeps the statement short, and right when
/// partitions come and go. A table with a foreign partition is avoided, as reading it may fail.
///
/// `pg_partition_tree` would wait for locks.
fn fed_columns(subject: &Subject) -> impl Iterator<Item = (Sequence, Column)> {
    let rows = query::rows(text![
        "WITH RECURSIVE member (relid) AS (
             SELECT srrelid FROM pg_subscription_rel WHERE srsubid = ",
        subject.subscription.oid.to_u32(),
        "    UNION
             SELECT c.oid FROM member m
             JOIN pg_inherits i ON i.inhparent = m.relid
             JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
         )
         SELECT DISTINCT s.seqrelid::regclass, s.seqincrement > 0, s.seqmin, s.seqmax,
                reader.relid, reader.relid::regclass::text, quote_ident(fed.attname), reader.may_read
         FROM member m
         JOIN pg_class leaf ON leaf.oid = m.relid AND leaf.relkind = 'r'
         CROSS JOIN LATERAL (
             SELECT coalesce(array_agg(relid::oid), ARRAY[leaf.oid])
             FROM pg_partition_ancestors(leaf.oid)
         ) AS up (lineage)
         CROSS JOIN LATERAL (
             SELECT a.attname, source.oid, max(array_position(lineage, a.attrelid))
             FROM pg_attribute a
             JOIN pg_type y ON y.oid = a.atttypid
             CROSS JOIN LATERAL (
                 SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d
                   ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
                 WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum
                   AND d.refclassid = 'pg_class'::regclass
                 UNION
                 SELECT d.objid FROM pg_depend d
                 WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid
                   AND d.refobjsubid = a.attnum AND d.classid = 'pg_class'::regclass
                   AND d.deptype = 'i'
             ) AS source (oid)
             WHERE a.attrelid = ANY (lineage) AND (a.atthasdef OR a.attidentity <> '')
               AND ARRAY[y.oid, y.typbasetype] && '{int2, int4, int8, numeric}'::regtype[]::oid[]
             GROUP BY 1, 2
         ) AS fed (attname, source, height)
         JOIN pg_sequence s ON s.seqrelid = fed.source
         JOIN pg_class q ON q.oid = s.seqrelid
         CROSS JOIN LATERAL (
             SELECT t.oid, has_schema_privilege(t.relnamespace, 'USAGE')
                           AND has_column_privilege(t.oid, a.attnum, 'SELECT')
                           AND NOT row_security_active(t.oid)
             FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid AND a.attname = fed.attname
             WHERE t.oid = ANY (lineage[:fed.height]) AND t.oid NOT IN (
                 SELECT relid FROM pg_foreign_table, pg_partition_ancestors(ftrelid))
             ORDER BY 2 DESC NULLS LAST, array_position(lineage, t.oid) DESC LIMIT 1
         ) AS reader (relid, may_read)
         WHERE has_schema_privilege(q.relnamespace, 'USAGE') AND has_table_privilege(q.oid, 'SELECT')
         ORDER BY 6, 7"
    ]);
    let is_true = |column: Text| column.as_bytes() == b"t";
    rows.into_iter().map(move |[sequence, ascends, min, max, relid, table, name, may_read]| {
        let (subname, relid) = (subject.subscription.name.clone(), query::oid(&relid));
        (
            Sequence { name: sequence, ascends: is_true(ascends), min, max },
            Column { subname, relid, table, name, is_readable: is_true(may_read) },
        )
    })
}
