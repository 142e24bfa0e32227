//! One more writer for the ledger, some of whose transactions the subscriber refuses.
//!
//! Each adds the next number to `claim.head`, which says how many rows of `claim.line` follow and
//! whether one of them is bad. So a snapshot of the subscriber and its log can be audited alone.

use fastrand::Rng;
use pg_test::{Database, Pair, assert_same_rows};

pub const TABLES: &str = "claim.head, claim.line";
pub const LOG: &str = "claim.log";

pub const LAST_NUMBER: &str = "SELECT coalesce(max(number), 0) FROM claim.head";

/// A condition that holds once a transaction of each size has been set aside.
pub const HAS_EACH_SIZE: &str = "SELECT count(DISTINCT changes) = 3 FROM claim.log";

/// Lists what is wrong in one snapshot. A stored transaction that is no claim has no `is_bad`.
pub const AUDIT: &str = "
    WITH stored AS (
        SELECT finish_lsn, count(*) FILTER (WHERE table_name = 'claim.line') AS found,
               count(*) = ALL (ARRAY[max(position), count(DISTINCT position), sum(changes)]) AS is_whole
        FROM claim.log WHERE kind = 'set aside' GROUP BY finish_lsn
    ), seen AS (
        SELECT number, lines, is_bad, found, is_whole, true AS is_stored
        FROM stored LEFT JOIN (SELECT * FROM claim.log WHERE kind = 'set aside' AND position = 1) first
                    USING (finish_lsn),
             jsonb_populate_record(NULL::claim.head, new_row)
        UNION ALL
        SELECT number, lines, is_bad, found, true, false
        FROM claim.head
             FULL JOIN (SELECT number, count(*) AS found FROM claim.line WHERE number > 0 GROUP BY 1) l
             USING (number)
    )
    SELECT format('a claim is wrong: %s', seen) FROM seen
    WHERE (is_whole AND found = lines AND is_bad = is_stored) IS NOT TRUE
    UNION ALL
    SELECT format('there are %s claims up to %s', count(*), max(number)) FROM seen
    HAVING count(*) <> max(number) OR count(*) <> count(DISTINCT number)";

/// The subscriber has no room for one `flaw`, and a row of its own with the other.
pub fn create_tables(pair: &Pair) {
    pair.execute_on_both(
        "CREATE SCHEMA claim;
         CREATE TABLE claim.head (number int, lines int, is_bad bool);
         CREATE INDEX ON claim.head (number);
         CREATE TABLE claim.line (number int, line int, flaw text, filler text)",
    );
    pair.subscriber.execute(
        "ALTER TABLE claim.line ALTER flaw TYPE varchar(5), ADD UNIQUE (flaw);
         INSERT INTO claim.line VALUES (0, 0, 'taken')",
    );
}

/// The statements of a small, a large or a streamed one, without its beginning and its end.
///
/// `debit` and `refund` go around the lines. They leave an account as it was, so that the accounts
/// add up without this transaction, though not with a part of it.
pub fn statements(rng: &mut Rng, debit: &str, refund: &str) -> String {
    // What is compressed takes little of the publisher's memory, and so is not streamed.
    let (lines, width) = rng.choice([(2, 1), (2, 1), (2, 1), (20, 5000), (80, 1000)]).unwrap();
    let flaw = rng.choice(["NULL", "NULL", "NULL", "'too long'", "'taken'"]).unwrap();
    let bad_line = rng.u32(1..=lines);
    format!(
        "INSERT INTO claim.head SELECT ({LAST_NUMBER}) + 1, {lines}, {flaw} IS NOT NULL;
         {debit};
         INSERT INTO claim.line
             SELECT ({LAST_NUMBER}), n, CASE n WHEN {bad_line} THEN {flaw} END, repeat('x', {width})
             FROM generate_series(1, {lines}) n;
         {refund}"
    )
}

/// Fails unless the subscriber and its log together hold what the publisher does.
#[track_caller]
pub fn assert_none_is_lost(publisher: &Database, subscriber: &Database) {
    assert_eq!(subscriber.query(AUDIT), "");
    subscriber.execute("ALTER TABLE claim.line ALTER flaw TYPE text");
    // With an empty one there, the same query suits both.
    publisher.execute(&format!("CREATE TABLE {LOG} (kind text, table_name text, new_row jsonb)"));
    for table in TABLES.split(", ") {
        let rows = format!(
            "SELECT * FROM {table} WHERE number > 0
             UNION ALL
             SELECT stored.* FROM {LOG}, jsonb_populate_record(NULL::{table}, new_row) stored
             WHERE kind = 'set aside' AND table_name = '{table}'"
        );
        assert_same_rows(publisher, subscriber, &rows);
    }
    // Each duplicate is one conflict, and there is no other.
    assert_eq!(
        subscriber.rows(&format!(
            "SELECT new_row->>'number' FROM {LOG} WHERE kind = 'conflict' ORDER BY finish_lsn"
        )),
        publisher.rows("SELECT number FROM claim.line WHERE flaw = 'taken' ORDER BY number")
    );
}
