//! Odd names pass through the leader, the spool, the workers and an error unharmed.

use pg_test::{Config, Pair, Subscription, assert_same_tables, quote_ident, quote_literal};

use crate::support::streaming_publisher;

#[test]
fn changes_and_errors_carry_odd_names_in_any_encoding() {
    let pair = Pair::with(streaming_publisher(), Config::preloaded());
    for (encoding, word) in [("LATIN1", "Größe"), ("EUC_JP", "注文"), ("UTF8", "🐘é")] {
        let name = format!("{word} \"it's\", 100%s");
        let odd = quote_ident(&name);
        let table = format!("{odd}.{odd}");
        let [publisher, subscriber] = [&pair.publisher, &pair.subscriber].map(|node| {
            let database =
                node.create_database(encoding, &format!("TEMPLATE template0 ENCODING {encoding}"));
            database.execute(&format!(
                "CREATE SCHEMA {odd}; CREATE TABLE {table} ({odd} int PRIMARY KEY, val text)"
            ));
            database
        });
        let subscription = Subscription::builder(&name, &publisher, &subscriber)
            .with(&format!("slot_name = {}", encoding.to_lowercase()))
            .with("streaming = parallel, two_phase = true")
            .create();
        subscriber.execute(&format!("ALTER TABLE {table} ADD CONSTRAINT {odd} CHECK ({odd} > 0)"));

        publisher.psql(&format!(
            "INSERT INTO {table} SELECT generate_series(1, 2000), '{word}';
             BEGIN; DELETE FROM {table} WHERE {odd} = 1; PREPARE TRANSACTION '{word}';
             COMMIT PREPARED '{word}';
             UPDATE {table} SET {odd} = 0 WHERE {odd} = 2;"
        ));

        let message =
            format!("new row for relation \"{name}\" violates check constraint \"{name}\"");
        subscription.wait_for_status(&format!("last_error = {}", quote_literal(&message)));
        subscriber.execute(&format!("ALTER TABLE {table} DROP CONSTRAINT {odd}"));
        subscription.wait_for_catch_up();
        assert_same_tables(&publisher, &subscriber, &[&table]);
        subscription.wait_for_status("state = 'applying' AND transactions >= 3");
    }
}
