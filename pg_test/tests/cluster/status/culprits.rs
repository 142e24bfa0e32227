//! An error names its table and column, whoever applies and whatever their names.

use pg_test::{Pair, Subscription, quote_ident, quote_literal};

/// Each name has the marks that would end it in a message.
const SCHEMA: &str = "a.b";
const TABLE: &str = "c.d\" column \"it's";
const COLUMN: &str = "e\" in transaction 1, finished at 0/1";

/// What the subscriber's table has besides `id`, with `$` for [`COLUMN`]; the publisher's row; and
/// the columns at fault.
const CASES: [(&str, &str, &[&str]); 9] = [
    ("ADD w text", "'1', '1'", &[COLUMN]),
    ("ADD other text", "'1', '1'", &[COLUMN, "w"]),
    ("ADD $ int, ADD w text", "'one', '1'", &[COLUMN]),
    ("ADD $ text, ADD w varchar(2)", "'1', 'too long'", &["w"]),
    ("ADD $ text NOT NULL DEFAULT '', ADD w text", "NULL, '1'", &[COLUMN]),
    ("ADD w text, ADD $ text CHECK ($ <> 'bad')", "'bad', '1'", &[COLUMN]),
    ("ADD $ text DEFAULT 'taken' UNIQUE, ADD w text", "'taken', '1'", &[COLUMN]),
    (
        "ADD $ text DEFAULT '1', ADD w text DEFAULT '2', ADD UNIQUE (w, $) INCLUDE (id)",
        "'1', '2'",
        &["w", COLUMN],
    ),
    ("ADD $ text, ADD w text, ADD CHECK (false) NOT VALID", "'1', '1'", &[]),
];

#[test]
fn each_kind_of_error_names_its_table_and_columns() {
    let pair = Pair::start();
    let (schema, column) = (quote_ident(SCHEMA), quote_ident(COLUMN));
    let table = format!("{schema}.{}", quote_ident(TABLE));
    let create = format!("CREATE SCHEMA {schema}; CREATE TABLE {table} (id int PRIMARY KEY)");
    pair.publisher.execute(&create);
    let subscriptions = [("ours", 2), ("stock", 0)].map(|(name, workers)| {
        let database = pair.subscriber.create_database(name, "");
        database.execute(&create);
        Subscription::builder(name, &pair.publisher, &database)
            .with("disable_on_error = true")
            .workers(workers)
            .create()
    });
    pair.publisher.execute(&format!("INSERT INTO {table} VALUES (-1)"));
    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    pair.publisher.execute(&format!("ALTER TABLE {table} ADD {column} text, ADD w text"));

    for (id, (definition, row, columns)) in CASES.into_iter().enumerate() {
        let definition = definition.replace('$', &column);
        for subscription in &subscriptions {
            subscription.subscriber.execute(&format!(
                "ALTER TABLE {table} DROP IF EXISTS {column}, DROP IF EXISTS w;
                 ALTER TABLE {table} {definition}"
            ));
        }
        pair.publisher.execute(&format!("INSERT INTO {table} VALUES ({id}, {row})"));
        let label = ["", ", column ", ", columns "][columns.len()];
        let list = Vec::from_iter(columns.iter().map(|name| format!("\"{name}\""))).join(", ");
        let place = quote_literal(&format!(" (table \"{SCHEMA}.{TABLE}\"{label}{list})"));
        for subscription in &subscriptions {
            subscription.wait_for_state("disabled");
            assert_eq!(
                subscription.status("last_error_relid, last_error_column"),
                format!("{table}|{}", columns.first().unwrap_or(&"")),
                "{}: {definition}",
                subscription.name
            );
            let reason = subscription.status("state_reason");
            assert_eq!(reason, subscription.status(&format!("last_error || {place}")));
            subscription
                .alter(&format!("SKIP (lsn = '{}')", subscription.status("last_error_lsn")));
            subscription.enable();
            subscription.wait_for_status("state IN ('applying', 'stock')");
        }
    }
    subscriptions[0].assert_applied_by_extension();

    // A table that is missing is not taken for one whose name begins in the same way.
    let missing = format!("{schema}.{}", quote_ident(&format!("{TABLE}\" too")));
    pair.publisher.execute(&format!("CREATE TABLE {missing} AS SELECT 1 AS id"));
    for subscription in &subscriptions {
        subscription.wait_for_state("disabled");
        let error = "last_error ~ 'does not exist', last_error_relid, last_error_column";
        assert_eq!(subscription.status(error), "t||");
    }
}
