//! What the log says of the keys that a transaction has.
//!
//! These queries group and sort. A join might be planned as a scan of the log for each change.

use super::change::{self, SHOWN_BYTES};
use super::refusal::{MOST_OBJECTIONS, Objections};
use super::stored::Stored;
use super::tables::Touched;
use crate::log_table::{CONFLICT, RAW_BINARY, RAW_TEXT, SET_ASIDE};
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};

/// Objects to each key that a later transaction has changed, in a way that its row may not show.
pub fn object_to_later(stored: &Stored<'_>, table: &Touched, objections: &mut Objections<'_>) {
    if table.key.is_empty() {
        return;
    }
    let lsn = stored.lsn();
    let later = text![
        "finish_lsn > ",
        lsn,
        " AND (kind = '",
        CONFLICT,
        "' AND resolution <> 'error' OR kind = '",
        SET_ASIDE,
        "' AND resolution = 'replayed')"
    ];
    let is_any = text![
        "SELECT 1 FROM ",
        stored.log.name,
        " WHERE ",
        later,
        " AND ",
        of(stored, table),
        " LIMIT 1"
    ];
    if stored.query::<1>(is_any).is_empty() {
        return;
    }
    let found = stored.query(text![
        "SELECT array_to_string(ARRAY(
                    SELECT CASE WHEN length(part) > ",
        SHOWN_BYTES,
        " THEN left(part, ",
        SHOWN_BYTES,
        ") || '...' ELSE part END
                    FROM unnest(key) part), ', ', 'null'),
                max(finish_lsn), bool_or(kind = '",
        CONFLICT,
        "')
         FROM ",
        keys(stored, table, &text![stored.rows(), " OR ", later]),
        " GROUP BY key HAVING min(finish_lsn) = ",
        lsn,
        " AND max(finish_lsn) > ",
        lsn,
        " ORDER BY min(\"position\") FILTER (WHERE finish_lsn = ",
        lsn,
        ") LIMIT ",
        MOST_OBJECTIONS + 1
    ]);
    for [key, later, is_conflict] in found {
        let fate = if is_true(&is_conflict) { "met a conflict there" } else { "has been replayed" };
        objections.add(
            table.row(&key),
            text!["was changed by the later transaction ", later, ", which ", fate],
        );
    }
}

/// The last unsettled transaction before this one that has the key which a change looks for.
pub fn earlier_unsettled(stored: &Stored<'_>, table: &Touched, position: u64) -> Option<Text> {
    let lsn = stored.lsn();
    let rows = text![
        stored.rows(),
        " AND \"position\" = ",
        position,
        " OR finish_lsn < ",
        lsn,
        " AND ",
        unsettled()
    ];
    let [earlier] = stored
        .query(text![
            "SELECT max(finish_lsn) FILTER (WHERE finish_lsn < ",
            lsn,
            ") FROM ",
            keys(stored, table, &rows),
            " GROUP BY key HAVING bool_or(finish_lsn = ",
            lsn,
            " AND NOT is_new)"
        ])
        .pop()?;
    (!earlier.is_empty()).then_some(earlier)
}

/// A query for what the transaction does to each key after its last TRUNCATE, key by key and in
/// order. What later transactions do to the same key follows, if they are yet to be settled.
///
/// Its columns say whether the change leaves a row with the key or takes one away, whether it has
/// just taken that away itself, and whether this is the last word. Those of the change follow.
pub fn outcomes(stored: &Stored<'_>, table: &Touched) -> Text {
    let lsn = stored.lsn();
    let rows = text![
        stored.rows(),
        " AND \"position\" > ",
        table.truncated_at.unwrap_or(0),
        " OR finish_lsn > ",
        lsn,
        " AND ",
        unsettled()
    ];
    text![
        "SELECT is_new, is_put_back, is_last, ",
        change::COLUMNS,
        " FROM (
             SELECT *, first_value(finish_lsn) OVER story AS earliest,
                    lag(finish_lsn) OVER story = finish_lsn
                        AND lag(\"position\") OVER story = \"position\" AS is_put_back,
                    lead(false, 1, true) OVER story AS is_last
             FROM ",
        keys(stored, table, &rows),
        " WINDOW story AS (PARTITION BY key ORDER BY finish_lsn, \"position\", is_new)) steps
         WHERE earliest = ",
        lsn,
        " ORDER BY key, finish_lsn, \"position\", is_new"
    ]
}

/// Whether the transaction gives a row a key that an earlier one, which was set aside too, should have
/// freed. The row that had it may then have stayed, and have been given later changes.
pub fn follows_removal(stored: &Stored<'_>, table: &Touched) -> bool {
    let lsn = stored.lsn();
    let earlier = text!["finish_lsn < ", lsn, " AND kind = '", SET_ASIDE, "'"];
    let exists = |from| !stored.query::<1>(text!["SELECT 1 FROM ", from, " LIMIT 1"]).is_empty();
    let changes = text![stored.log.name, " WHERE ", earlier, " AND ", of(stored, table)];
    // A TRUNCATE that was replayed only afterwards has given the table a new file.
    let truncates = " AND operation = 'TRUNCATE' AND resolution IS DISTINCT FROM 'replayed'";
    let removes = " AND old_row IS NOT NULL";
    let gains = text![
        "(SELECT key, finish_lsn, sum(CASE WHEN is_new THEN 1 ELSE -1 END) AS gain FROM ",
        keys(stored, table, &text![stored.rows(), " OR ", earlier, removes]),
        " GROUP BY 1, 2) gains GROUP BY key HAVING bool_or(gain < 0 AND finish_lsn < ",
        lsn,
        ") AND bool_or(gain > 0 AND finish_lsn = ",
        lsn,
        ")"
    ];
    exists(text![changes, truncates]) || exists(text![changes, removes]) && exists(gains)
}

fn unsettled() -> Text {
    text!["kind = '", SET_ASIDE, "' AND settled_at IS NULL"]
}

fn of(stored: &Stored<'_>, table: &Touched) -> Text {
    text!["table_name = ", query::literal(&table.spelling), " AND ", stored.log.own_rows()]
}

/// A FROM item with the changes that meet `condition`: each with the `key` that it looks for, and
/// again with the one that it leaves, which `is_new`. Without a key, each row is on its own.
fn keys(stored: &Stored<'_>, table: &Touched, condition: &Text) -> Text {
    let key = |first: &str, second: &str| {
        let parts = table.key.iter().map(|column| {
            let name = query::literal(column);
            let value = text!["coalesce(", first, " -> ", name, ", ", second, " -> ", name, ")"];
            text![
                "coalesce(E'\\\\x' || encode(raw_values[coalesce(",
                value,
                " ->> '",
                RAW_TEXT,
                "', ",
                value,
                " ->> '",
                RAW_BINARY,
                "')::int], 'hex'), ",
                value,
                " #>> '{}')"
            ]
        });
        let parts = Text::join(parts, ", ");
        text!["ARRAY[", if parts.is_empty() { text!["id::text"] } else { parts }, "] COLLATE \"C\""]
    };
    text![
        "(SELECT kind, finish_lsn, \"position\", table_name, operation, identity_columns, full_identity,
                 old_row, new_row, unchanged_columns, raw_values, restart_identity, local_files,
                 side.is_new, CASE WHEN side.is_new THEN ", key("new_row", "old_row"), " ELSE ", key("old_row", "new_row"), " END AS key
          FROM ", stored.log.name, " JOIN (VALUES ('INSERT', true), ('UPDATE', false), ('UPDATE', true), ('DELETE', false))
               side (operation, is_new) USING (operation)
          WHERE (", condition, ") AND ", of(stored, table), ") changes"
    ]
}
