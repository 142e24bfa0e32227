//! Without groups, whoever decodes the subscriber's WAL sees rows in the publisher's order.

use pg_test::{Config, Pair};

use crate::support::{flush_wal, streaming_publisher};

#[test]
fn inserts_keep_their_order_across_partitions() {
    let pair = Pair::with(streaming_publisher(), Config::preloaded());
    pair.publisher.execute("CREATE TABLE t (id int PRIMARY KEY)");
    pair.subscriber.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)
           PARTITION BY HASH (id);
         CREATE TABLE t11 PARTITION OF t1 FOR VALUES WITH (MODULUS 4, REMAINDER 1);
         CREATE TABLE t13 PARTITION OF t1 FOR VALUES WITH (MODULUS 4, REMAINDER 3)",
    );
    let subscription = pair
        .subscription()
        .with("copy_data = false, streaming = parallel")
        .option("group_transactions", "off")
        .create();
    pair.subscriber.execute("CREATE PUBLICATION onward FOR TABLE t");
    pair.subscriber.execute("SELECT pg_create_logical_replication_slot('onward', 'pgoutput')");

    // The second transaction is streamed.
    for (first, last) in [(1, 50), (51, 3000)] {
        pair.publisher.execute(&format!("INSERT INTO t SELECT generate_series({first}, {last})"));
        subscription.wait_for_catch_up();
        flush_wal(&pair.subscriber);

        // In an Insert message, 13 bytes come before the first value.
        let decoded = pair.subscriber.rows(
            "SELECT encode(substring(data FROM 14), 'escape')
             FROM pg_logical_slot_get_binary_changes(
                 'onward', NULL, NULL, 'proto_version', '1', 'publication_names', 'onward')
             WHERE get_byte(data, 0) = ascii('I')",
        );
        assert_eq!(decoded, (first..=last).map(|id| id.to_string()).collect::<Vec<_>>());
    }
    subscription.assert_applied_by_extension();
}
