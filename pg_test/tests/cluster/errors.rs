//! An apply error reads like stock's, and names the one transaction at fault.

use crate::support::{as_backlog, commit_each, pair_with_items};
use crate::twins::{Twins, finish_lsn, reports};

fn the_one_bad_transaction_of_a_backlog_is_named_and_skipped(groups: &str) {
    let pair = pair_with_items();
    let subscription = pair
        .subscription()
        .with("disable_on_error = true")
        .option("group_transactions", groups)
        .create();
    pair.subscriber.execute("ALTER TABLE other ADD CHECK (id <> 3000)");
    let log = pair.subscriber.log().from_now();
    let applied = "SELECT count(*), max(id), (SELECT val FROM item) FROM other";

    as_backlog(&subscription, "other", |publisher| {
        commit_each(publisher, 6000, "INSERT INTO other VALUES (i); UPDATE item SET val = i");
    });
    let xid = pair.publisher.query("SELECT xmin FROM other WHERE id = 3000");
    log.wait_for("has been disabled because of an error");
    assert_eq!(pair.subscriber.query(applied), "2999|2999|2999");
    let context = log.wait_for(&format!("in transaction {xid}, finished at"));
    let lsn = finish_lsn(&context);
    assert_eq!(subscription.status("last_error_lsn, last_error_sqlstate"), format!("{lsn}|23514"));
    let error_count = subscription.select("apply_error_count", "pg_stat_subscription_stats");
    pair.subscriber.wait_for(&error_count, "1");

    subscription.alter(&format!("SKIP (lsn = '{lsn}')"));
    subscription.enable();
    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query(applied), "5999|6000|6000");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
    assert_eq!(pair.subscriber.query("SELECT subskiplsn = '0/0' FROM pg_subscription"), "t");
    for step in ["starts", "completed"] {
        let line = format!("logical replication {step} skipping transaction at LSN {lsn}");
        assert_eq!(log.lines_with(&line).len(), 1, "{line}");
    }
    subscription.assert_applied_by_extension();
}

#[test]
fn a_bad_transaction_in_a_group_is_named_and_skipped() {
    the_one_bad_transaction_of_a_backlog_is_named_and_skipped("on");
}

#[test]
fn a_bad_transaction_without_groups_is_named_and_skipped() {
    the_one_bad_transaction_of_a_backlog_is_named_and_skipped("off");
}

#[test]
fn apply_keeps_trying_and_recovers_once_the_cause_is_gone() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.subscriber.execute("INSERT INTO other VALUES (50)");

    commit_each(&pair.publisher, 100, "INSERT INTO other VALUES (i, 1)");
    pair.subscriber
        .wait_until(&subscription.select("apply_error_count >= 3", "pg_stat_subscription_stats"));
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other WHERE val = 1"), "49");
    assert_eq!(subscription.status("last_error_sqlstate, last_error IS NOT NULL"), "23505|t");

    pair.subscriber.execute("DELETE FROM other WHERE id = 50");
    subscription.assert_converges();
}

#[test]
fn a_skip_lsn_that_matches_nothing_is_cleared_with_a_warning() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    subscription.alter("SKIP (lsn = 'FF/0')");
    commit_each(&pair.publisher, 10, "INSERT INTO other VALUES (i)");

    subscription.assert_converges();
    pair.subscriber.wait_until("SELECT subskiplsn = '0/0' FROM pg_subscription");
    let warnings = pair.subscriber.log().lines_with("skip-LSN of subscription \"sub\" cleared");
    assert_eq!(warnings.len(), 1);
}

#[test]
fn bad_rows_give_stocks_errors() {
    let twins = Twins::start(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b int);
         CREATE TABLE parted (id int PRIMARY KEY);",
        "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL CHECK (a >= 0), b int UNIQUE);
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF parted FOR VALUES FROM (0) TO (10);",
        "streaming = on",
    );
    twins
        .publisher
        .execute("INSERT INTO t VALUES (1, 1, 1), (2, 2, 2); INSERT INTO parted VALUES (1)");
    twins.execute_on_subscribers("INSERT INTO t VALUES (3, 3, 3)");

    for (change, expected) in [
        ("INSERT INTO t VALUES (3, 0, 0)", "t_pkey"),
        ("INSERT INTO t VALUES (4, 4, 4), (5, 5, 1), (6, 6, 6)", "t_b_key"),
        ("UPDATE t SET b = 2 WHERE id = 1", "t_b_key"),
        ("INSERT INTO t VALUES (7, NULL, 7)", "not-null constraint"),
        ("UPDATE t SET a = -1 WHERE id = 2", "t_a_check"),
        ("INSERT INTO t VALUES (8, 'eight', 8)", "column \"a\""),
        ("INSERT INTO t SELECT g, 2000 - g, g FROM generate_series(100, 3000) g", "t_a_check"),
        ("INSERT INTO parted VALUES (2), (10)", "no partition"),
        ("UPDATE parted SET id = 11 WHERE id = 1", "no partition"),
    ] {
        twins.assert_same_error(change, expected);
    }
    twins.assert_agree();

    let counts = "SELECT to_jsonb(s) - '{subid,subname,stats_reset}'::text[]
                  FROM pg_stat_subscription_stats s";
    twins.parallel.subscriber.wait_for(counts, &twins.stock.subscriber.query(counts));
}

#[test]
fn mismatched_tables_give_stocks_errors() {
    let tables = "CREATE TABLE narrow (id int PRIMARY KEY);
                  CREATE TABLE keyless (id int PRIMARY KEY, val int);
                  CREATE TABLE other_key (id int PRIMARY KEY, val int);
                  CREATE TABLE referenced (id int PRIMARY KEY);";
    let twins = Twins::start(tables, tables, "");
    twins.execute_on_subscribers(
        "ALTER TABLE keyless DROP CONSTRAINT keyless_pkey;
         ALTER TABLE other_key DROP CONSTRAINT other_key_pkey, ADD PRIMARY KEY (val);
         CREATE TABLE referrer (id int REFERENCES referenced);
         CREATE VIEW a_view AS SELECT 1 AS id",
    );
    twins
        .publisher
        .execute("INSERT INTO keyless VALUES (1, 1); INSERT INTO other_key VALUES (1, 1)");

    for (change, expected) in [
        ("CREATE TABLE absent (id int); INSERT INTO absent VALUES (1)", "does not exist"),
        ("CREATE TABLE a_view (id int); INSERT INTO a_view VALUES (1)", "not supported for views"),
        ("ALTER TABLE narrow ADD extra int; INSERT INTO narrow VALUES (1)", "missing replicated"),
        ("UPDATE keyless SET val = 2", "has neither REPLICA IDENTITY"),
        ("DELETE FROM other_key", "did not send replica identity"),
        ("TRUNCATE referenced", "referenced in a foreign key"),
    ] {
        twins.assert_same_error(change, expected);
    }
    twins.assert_agree();
}

#[test]
fn an_update_that_fits_no_partition_is_not_folded_away() {
    let twins = Twins::start(
        "CREATE TABLE t (id int PRIMARY KEY, state int); INSERT INTO t VALUES (1, 0)",
        "CREATE TABLE t (id int, state int) PARTITION BY LIST (state);
         CREATE TABLE t0 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (0)",
        "",
    );

    let there_and_back = "BEGIN; UPDATE t SET state = 1; UPDATE t SET state = 0; COMMIT";
    twins.assert_same_error(there_and_back, "no partition of relation");
}

#[test]
fn a_bad_value_for_a_missing_row_is_an_error_only_where_it_is_stocks() {
    let twins = Twins::start(
        "CREATE TABLE t (id int, val text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, 'a')",
        "CREATE TABLE t (id int, val varchar(3))",
        "",
    );
    twins.execute_on_subscribers("DELETE FROM t");

    let change = "UPDATE t SET val = 'too long'";
    if twins.publisher.major() >= 18 {
        twins.assert_same_error(change, "value too long");
    } else {
        twins.publisher.execute(change);
        twins.assert_agree();
    }
}

#[test]
fn triggers_give_stocks_errors() {
    let table = "CREATE TABLE t (id int PRIMARY KEY);";
    let triggers = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
          RAISE 'refused by %', TG_NAME USING ERRCODE = '22023', DETAIL = 'Why.', HINT = 'How.';
        END $$;
        CREATE TRIGGER early BEFORE INSERT ON t
          FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION refuse();
        CREATE TRIGGER late AFTER INSERT ON t
          FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION refuse();
        ALTER TABLE t ENABLE REPLICA TRIGGER early, ENABLE REPLICA TRIGGER late;";
    let twins = Twins::start(table, &format!("{table}{triggers}"), "");
    twins.publisher.execute("INSERT INTO t VALUES (0)");

    twins.assert_same_error("INSERT INTO t VALUES (1)", "refused by early");
    twins.assert_same_error("INSERT INTO t VALUES (2)", "refused by late");
    twins.assert_agree();
}

#[test]
fn a_transaction_that_fails_at_its_commit_is_sent_again() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.subscriber.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN RAISE 'refused at commit'; END $$;
         CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON other INITIALLY DEFERRED
           FOR EACH ROW EXECUTE FUNCTION refuse();
         ALTER TABLE other ENABLE REPLICA TRIGGER refuse",
    );

    pair.publisher.execute("INSERT INTO other VALUES (1)");
    pair.subscriber.log().wait_for("refused at commit");
    pair.subscriber.log().wait_for("during message type \"COMMIT\"");
    pair.subscriber.execute("DROP TRIGGER refuse ON other");

    subscription.assert_converges();
}

mod since_18 {
    use super::*;

    #[test]
    fn missing_rows_are_logged_and_counted_like_stocks() {
        let table = "CREATE TABLE t (id int PRIMARY KEY, val int);";
        let twins = Twins::start(table, table, "");
        twins.publisher.execute("INSERT INTO t SELECT generate_series(1, 100)");
        twins.assert_agree();
        twins.execute_on_subscribers("DELETE FROM t WHERE id % 10 = 0");

        commit_each(&twins.publisher, 100, "UPDATE t SET val = i WHERE id = i");
        commit_each(&twins.publisher, 50, "DELETE FROM t WHERE id = i");

        twins.assert_agree();
        let [stock, parallel] = twins.both().map(|subscription| {
            let counts = "confl_update_missing, confl_delete_missing";
            let counts = subscription.select(counts, "pg_stat_subscription_stats");
            subscription.subscriber.wait_for(&counts, "10|5");
            reports(subscription, subscription.subscriber.log(), "conflict detected")
        });
        assert_eq!(stock.len(), 15);
        assert_eq!(parallel, stock);
    }
}
