//! The columns and indexes of a log table. Users keep such tables, so this is a stored format.

use crate::pg::text::{Text, text};

/// The values of `kind`.
pub const CONFLICT: &str = "conflict";
pub const SET_ASIDE: &str = "set aside";

/// The keys by which a row's JSON refers to an element of `raw_values`, counted from 1.
pub const RAW_TEXT: &str = "raw_text";
pub const RAW_BINARY: &str = "raw_binary";

/// The first row of each transaction that is neither replayed nor discarded.
pub const UNSETTLED: &str = "kind = 'set aside' AND \"position\" = 1 AND settled_at IS NULL";

/// The name and the type of each, as `docs/set-aside.md` describes them.
pub(super) const COLUMNS: [(&str, &str); 29] = [
    ("logged_at", "timestamptz"),
    ("subname", "name"),
    ("kind", "text"),
    ("finish_lsn", "pg_lsn"),
    ("remote_commit_time", "timestamptz"),
    ("position", "bigint"),
    ("table_name", "text"),
    ("operation", "text"),
    ("old_row", "jsonb"),
    ("new_row", "jsonb"),
    ("local_row", "jsonb"),
    ("conflict_type", "text"),
    ("resolution", "text"),
    ("error_sqlstate", "text"),
    ("error_message", "text"),
    ("settled_at", "timestamptz"),
    ("lost_write", "boolean"),
    ("error_detail", "text"),
    ("changes", "bigint"),
    ("identity_columns", "text[]"),
    ("full_identity", "boolean"),
    ("unchanged_columns", "text[]"),
    ("raw_values", "bytea[]"),
    ("restart_identity", "boolean"),
    ("local_snapshot", "pg_snapshot"),
    ("local_files", "oid[]"),
    ("replay_xid", "bigint"),
    ("subid", "oid"),
    ("id", "uuid"),
];

/// The statements that create a log, whose name SQL spells as `table`.
pub fn definition(table: &Text) -> Vec<Text> {
    let columns = COLUMNS.map(|(name, type_name)| text!["\"", name, "\" ", type_name]);
    // A table that is published cannot be updated without a key, and in a pair both nodes have one.
    let key = " PRIMARY KEY DEFAULT pg_catalog.gen_random_uuid()";
    let index = |kind, rest: Text| text!["CREATE ", kind, " ON ", table, " ", rest];
    vec![
        text!["CREATE TABLE ", table, " (", Text::join(columns, ", "), key, ")"],
        index("INDEX", text!["(finish_lsn, \"position\")"]),
        index("INDEX", text!["(subid, subname) WHERE ", UNSETTLED]),
        index("INDEX", text!["(replay_xid) WHERE replay_xid IS NOT NULL"]),
    ]
}
