//! Sequences are not replicated, so after a cutover one may hand out values that rows already have.

use super::{Finding, Severity};
use crate::api::views::Table;
use crate::pg::query;
use crate::pg::text::text;

/// Looks only at what the current user may read. It may scan the table, if the column has no index.
pub(super) fn lagging(table: &Table) -> Vec<Finding> {
    let fed = query::rows(text![
        "SELECT quote_ident(a.attname), s.seqrelid::regclass, s.seqincrement > 0
         FROM pg_attribute a
         JOIN pg_class t ON t.oid = a.attrelid
         JOIN pg_type y ON y.oid = a.atttypid
         JOIN LATERAL (
             SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d
               ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
             WHERE f.adrelid = t.oid AND f.adnum = a.attnum AND d.refclassid = 'pg_class'::regclass
             UNION
             SELECT d.objid FROM pg_depend d
             WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
               AND d.refobjsubid = a.attnum AND d.classid = 'pg_class'::regclass AND d.deptype = 'i'
         ) source (oid) ON true
         JOIN pg_sequence s ON s.seqrelid = source.oid
         JOIN pg_class q ON q.oid = s.seqrelid
         WHERE (a.atthasdef OR a.attidentity <> '')
           AND ARRAY[y.oid, y.typbasetype] && '{int2, int4, int8, numeric}'::regtype[]::oid[]
           AND has_schema_privilege(t.relnamespace, 'USAGE') AND has_table_privilege(t.oid, 'SELECT')
           AND has_schema_privilege(q.relnamespace, 'USAGE') AND has_table_privilege(q.oid, 'SELECT')
           AND NOT row_security_active(t.oid) AND t.oid = ",
        table.relid.to_u32(),
        " ORDER BY a.attnum"
    ]);
    let lagging = fed.into_iter().filter_map(|[column, sequence, ascends]| {
        let (furthest, beyond) =
            if ascends.as_bytes() == b"t" { ("max", ">") } else { ("min", "<") };
        let furthest = text!["(SELECT ", furthest, "(", column, ") FROM ", table.name, ")"];
        let [] = query::rows(text![
            "SELECT FROM ",
            sequence,
            ", ",
            furthest,
            " AS used (value) WHERE value ",
            beyond,
            " last_value OR value = last_value AND NOT is_called"
        ])
        .pop()?;
        Some(Finding::new(
            Severity::Info,
            text!["sequence ", sequence, " lags column ", column, " of table ", table.name],
            text![
                "Before a cutover, run SELECT setval(",
                query::literal(&sequence),
                ", ",
                furthest,
                "::bigint)."
            ],
        ))
    });
    lagging.collect()
}
