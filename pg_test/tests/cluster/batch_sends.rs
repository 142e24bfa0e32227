//! A publisher with `batch_sends` on sends the same stream, in fewer writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pg_test::{Config, Database, Node, Pair, Shutdown, Subscription, assert_same_data, run};

const TABLE: &str = "CREATE TABLE item (id int PRIMARY KEY, note text)";

/// Small transactions, a value larger than a batch, a streamed transaction, and one rolled back.
const CHANGES: &str = "
    SELECT format('INSERT INTO item VALUES (%s)', id) FROM generate_series(1, 500) id \\gexec
    INSERT INTO item SELECT 0, string_agg(md5(n::text), '') FROM generate_series(1, 20000) n;
    INSERT INTO item SELECT id, md5(id::text) FROM generate_series(1001, 20000) id;
    BEGIN; DELETE FROM item; ROLLBACK;
    UPDATE item SET note = 'last' WHERE id % 7 = 1;";

/// Keepalives would push out what was wrongly held back, so neither end asks for any.
fn batching() -> Config {
    Config::preloaded()
        .set("parallel_apply.batch_sends", "on")
        .set("logical_decoding_work_mem", "256kB")
        .set("wal_sender_timeout", 0)
        .set("autovacuum", "off")
        .set("log_min_messages", "debug1")
}

fn quiet_subscriber() -> Config {
    Config::stock().set("wal_receiver_timeout", 0)
}

fn subscribe(publisher: Config) -> (Pair, Subscription) {
    let pair = Pair::with(publisher, quiet_subscriber());
    pair.execute_on_both(TABLE);
    let subscription = pair.subscription().stock().with("streaming = on, copy_data = false");
    let subscription = subscription.create();
    pair.publisher.wait_for("SELECT state FROM pg_stat_replication", "streaming");
    (pair, subscription)
}

/// Stops the walsender, and returns how many messages it batched and into how many writes.
fn totals(subscription: &Subscription) -> (u64, u64) {
    let log = subscription.publisher.log().from_now();
    subscription.disable();
    let line = log.wait_for("parallel_apply batched ");
    let mut numbers = line.rsplit(' ').filter_map(|word| word.parse().ok());
    let writes = numbers.next().expect("a count of writes");
    (numbers.next().expect("a count of messages"), writes)
}

fn assert_arrives_batched(subscription: &Subscription) {
    subscription.wait_for_catch_up();
    assert_same_data(&subscription.publisher, &subscription.subscriber);
    let (messages, writes) = totals(subscription);
    assert!(messages > 20_000 && writes < messages / 2, "{messages} messages, {writes} writes");
}

#[test]
fn a_stock_subscriber_ends_equal() {
    let (pair, subscription) = subscribe(batching());
    pair.publisher.psql(CHANGES);
    assert_arrives_batched(&subscription);
}

#[test]
fn the_bytes_are_the_same() {
    let node = Node::start("publisher", batching());
    node.psql(&format!(
        "{TABLE}; CREATE PUBLICATION everything FOR ALL TABLES;
         SELECT pg_create_logical_replication_slot('batched', 'pgoutput');
         SELECT pg_copy_logical_replication_slot('batched', 'plain');
         {CHANGES}"
    ));
    let end = node.query("SELECT pg_current_wal_lsn()");

    let batched = receive(&node, "batched", &end);
    node.log().wait_for("parallel_apply batched ");
    node.set("parallel_apply.batch_sends", "off");
    node.reload();
    let plain = receive(&node, "plain", &end);

    assert!(plain.len() > 1 << 20, "only {} bytes were sent", plain.len());
    assert!(batched == plain, "the streams differ");
}

fn receive(database: &Database, slot: &str, end: &str) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    run(database
        .command("pg_recvlogical")
        .args(["--dbname=postgres", "--start", "--no-loop", "--slot", slot, "--endpos", end])
        .args(["-o", "proto_version=1", "-o", "publication_names=everything", "--file"])
        .arg(file.path()));
    fs::read(file.path()).expect("the file is readable")
}

#[test]
fn a_running_walsender_follows_a_reload() {
    let (pair, subscription) = subscribe(batching().set("parallel_apply.batch_sends", "off"));
    for (setting, first, rows) in [("off", 0, 10), ("on", 1000, 100), ("off", 2000, 1000)] {
        pair.publisher.set("parallel_apply.batch_sends", setting);
        pair.publisher.reload();
        pair.publisher
            .execute(&format!("INSERT INTO item SELECT {first} + generate_series(1, {rows})"));
        subscription.wait_for_catch_up();
    }

    assert_same_data(&pair.publisher, &pair.subscriber);
    let (begin, inserts, commit) = (1, 100, 1);
    assert_eq!(totals(&subscription).0, begin + inserts + commit);
}

#[test]
fn the_last_transaction_before_silence_arrives() {
    let (pair, _subscription) = subscribe(batching());
    pair.subscriber.execute("ALTER SUBSCRIPTION sub SET (synchronous_commit = local)");
    pair.publisher.set("synchronous_standby_names", "sub");
    pair.publisher.set("synchronous_commit", "remote_apply");
    pair.publisher.reload();
    pair.publisher.wait_until("SELECT sync_state = 'sync' FROM pg_stat_replication");

    let (mut writer, mut reader) = (pair.publisher.session(), pair.subscriber.session());
    for id in 1..=100 {
        writer.execute(&format!("INSERT INTO item VALUES ({id})"));
        assert_eq!(reader.value::<u32>("SELECT max(id) FROM item"), id);
    }
}

#[test]
fn finished_transactions_arrive_while_the_walsender_is_stuck() {
    let (pair, subscription) = subscribe(batching());
    subscription.disable();
    pair.execute_on_both("CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE item ADD mood mood");
    pair.publisher.psql(
        "SELECT format('INSERT INTO item VALUES (%s)', id) FROM generate_series(1, 5) id \\gexec
         INSERT INTO item VALUES (6, NULL, 'calm');",
    );
    // Only the last row makes the walsender look up a label.
    let mut lock = pair.publisher.begin("LOCK pg_enum");

    subscription.enable();
    pair.publisher.wait_until(
        "SELECT wait_event_type = 'Lock' FROM pg_stat_activity WHERE backend_type = 'walsender'",
    );
    pair.subscriber.wait_for("SELECT count(*) FROM item", "5");

    lock.execute("ROLLBACK");
    pair.subscriber.wait_for("SELECT count(*) FROM item", "6");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
}

#[test]
fn a_fast_shutdown_sends_everything_first() {
    let (pair, _subscription) = subscribe(batching());
    pair.publisher.execute("INSERT INTO item SELECT generate_series(1, 20000)");
    pair.publisher.stop(Shutdown::Fast);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM item"), "20000");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
}

#[test]
fn it_works_over_tls() {
    let publisher = Node::create("publisher", batching().set("ssl", "on"));
    let pem = run(Command::new("openssl")
        .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"])
        .args(["-keyout", "-", "-out", "-"]));
    for file in ["server.crt", "server.key"] {
        publisher.append_to(file, &pem);
        fs::set_permissions(publisher.data_dir().join(file), fs::Permissions::from_mode(0o600))
            .expect("the file is ours to change");
    }
    publisher.start_again();
    let pair = Pair { publisher, subscriber: Node::start("subscriber", quiet_subscriber()) };
    pair.execute_on_both(TABLE);
    let subscription =
        pair.subscription().stock().conninfo("sslmode=require sslcertmode=disable").create();

    pair.publisher.psql(CHANGES);
    assert_arrives_batched(&subscription);
}

#[test]
fn it_works_on_a_standby() {
    let primary = Node::start("primary", batching());
    primary.execute(&format!("{TABLE}; CREATE PUBLICATION sub FOR ALL TABLES"));
    let standby =
        primary.start_standby("standby", Config::default().set("hot_standby_feedback", "on"));
    let subscriber = Node::start("subscriber", quiet_subscriber());
    subscriber.execute(TABLE);
    let creating = subscriber.session().spawn(&format!(
        "CREATE SUBSCRIPTION sub CONNECTION {} PUBLICATION sub WITH (copy_data = false)",
        pg_test::quote_literal(&standby.conninfo())
    ));
    pg_test::wait_until("the standby to have a slot", || {
        primary.execute("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
        creating.is_finished()
    });
    creating.wait();

    primary.psql(CHANGES);
    subscriber.wait_until("SELECT count(*) > 0 FROM item WHERE note = 'last'");
    assert_same_data(&primary, &subscriber);
    let (messages, writes) = totals(&Subscription::named("sub", &standby, &subscriber));
    assert!(writes < messages / 2, "{messages} messages, {writes} writes");
}
