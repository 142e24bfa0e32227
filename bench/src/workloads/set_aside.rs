//! A pgbench backlog, of which a subscriber refuses one transaction in a thousand.

use pg_test::Database;

use super::backlogs::{TRANSACTIONS, time};
use crate::backlog::{Backlog, Recipe};
use crate::lab::Lab;
use crate::report::Row;
use crate::schema::{ACCOUNTS, BRANCHES, Bank, Ledger, TELLERS};
use crate::variant::{LOG, Variant};

const ONE_IN: u64 = 1000;
const FIRST_BAD: u64 = ONE_IN / 2;

const TOO_LONG: &str = "too-long";
const DUPLICATE: &str = "duplicate";

pub fn end_to_end(lab: &Lab) -> Vec<Row> {
    compare(lab, |variant| variant)
}

pub fn apply_alone(lab: &Lab) -> Vec<Row> {
    compare(lab, Variant::alone)
}

fn compare(lab: &Lab, adapt: fn(Variant) -> Variant) -> Vec<Row> {
    let (bank, transactions) = (Bank::pgbench(lab.scale, 10), lab.scale.of(TRANSACTIONS));
    let bad = format!("generate_series({FIRST_BAD}, {transactions}, {ONE_IN})");
    // One session writes them, so `id` is the commit order.
    let recipe = Recipe {
        tables: format!("{}; ALTER TABLE pgbench_history ADD id int PRIMARY KEY", bank.tables()),
        transaction: bank.transaction_with(&format!(
            ", CASE WHEN i % {ONE_IN} = {FIRST_BAD} THEN 'too long' END, i"
        )),
        transactions,
        ..Recipe::default()
    };
    let logging = || Variant::workers(4).setting_aside();
    let narrow = "ALTER TABLE pgbench_history ALTER filler TYPE char(4)".to_owned();
    let occupy = format!("INSERT INTO pgbench_history (id) SELECT {bad}");
    let variants = [
        Variant::workers(4),
        Variant::stock(),
        logging(),
        logging().after(narrow).tagged(TOO_LONG),
        logging().after(occupy).tagged(DUPLICATE),
    ];
    let backlog = Backlog::new(lab, recipe);
    let runs = lab.alternate(&variants.map(adapt), |variant| {
        backlog.drain_and_check(variant, |target| {
            if variant.has(TOO_LONG) || variant.has(DUPLICATE) {
                assert_set_aside(
                    target,
                    &bad,
                    if variant.has(TOO_LONG) { "22001" } else { "23505" },
                );
                make_up_from_log(target);
            } else if variant.uses_log() {
                assert_eq!(target.query(&format!("SELECT count(*) FROM {LOG}")), "0");
            }
        })
    });
    let [accepting, stock, logging, too_long, duplicate] = &runs[..] else {
        unreachable!("each variant has its runs");
    };
    vec![
        time("a value that is too long", accepting, too_long).against("no bad row").target(0.8),
        time("a duplicate key", accepting, duplicate).against("no bad row").target(0.8),
        time("no bad row, `set_aside`", accepting, logging).against("`stop`"),
        time("no bad row", stock, accepting),
    ]
}

/// Fails unless the log has the four changes of each of the `bad` transactions, and no others.
fn assert_set_aside(target: &Database, bad: &str, sqlstate: &str) {
    let stored = target.rows(&format!(
        "SELECT max(new_row->>'id'), count(*), max(error_sqlstate) FROM {LOG}
         WHERE kind = 'set aside' GROUP BY finish_lsn ORDER BY finish_lsn"
    ));
    assert_eq!(stored, target.rows(&format!("SELECT {bad}, 4, '{sqlstate}'")));
}

/// Adds what the log holds, after which the tables must equal the publisher's.
fn make_up_from_log(target: &Database) {
    target.execute(&format!(
        "DELETE FROM pgbench_history WHERE delta IS NULL;
         ALTER TABLE pgbench_history ALTER filler TYPE char(22);
         CREATE TEMP TABLE stored AS
             SELECT table_name, new_row, max(new_row->>'id') OVER (PARTITION BY finish_lsn)::int AS id
             FROM {LOG} WHERE kind = 'set aside';
         INSERT INTO pgbench_history
             SELECT entry.* FROM stored, jsonb_populate_record(NULL::pgbench_history, new_row) entry
             WHERE table_name = 'public.pgbench_history';
         {}",
        [ACCOUNTS, TELLERS, BRANCHES].map(update_unless_overwritten).join(";")
    ));
}

/// An update carries its whole row, so only the last one of each counts.
fn update_unless_overwritten(Ledger { table, key, balance }: Ledger) -> String {
    format!(
        "UPDATE {table} SET {balance} = (new_row->>'{balance}')::int FROM stored
         WHERE table_name = 'public.{table}' AND {key} = (new_row->>'{key}')::int
           AND id IN (SELECT max(id) FROM pgbench_history GROUP BY {key})"
    )
}
