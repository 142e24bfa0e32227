//! Under `ordered`, triggers leave exactly what they leave under stock apply.

use pg_test::{Database, assert_same_rows};

use super::{FIRED, assert_converges, audited, audited_pair, trigger};
use crate::support::{
    NAP, as_backlog, block_a_worker, commit_each, declare_triggers, flush_wal,
    wait_for_blocked_worker, wait_for_receipt, wait_for_writers, waits_of_workers,
};
use crate::twins::Twins;

const PUBLISHED: &str = "
    CREATE TABLE account (id int PRIMARY KEY, val int NOT NULL);
    CREATE TABLE invoice (LIKE account INCLUDING ALL);
    CREATE TABLE slow (id serial PRIMARY KEY, milliseconds int);";

/// Each leaves a trace of all that has fired before it. The transaction ids differ between servers,
/// and so are kept out of the schema that is compared.
const FUNCTIONS: &str = "
    CREATE TABLE audit (position bigserial PRIMARY KEY, event text, id int, val int, total bigint);
    CREATE TABLE summary AS SELECT 0::bigint AS total;
    CREATE SCHEMA local;
    CREATE TABLE local.commits (position bigint, xid bigint DEFAULT txid_current());
    ALTER TABLE invoice ADD total bigint;

    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
      IF NEW.val < 0 THEN RAISE 'account % is overdrawn', NEW.id; END IF;
      UPDATE public.summary SET total = (total * 31 + coalesce(NEW.val, 7)) % 1000003;
      INSERT INTO public.audit (event, id, val, total)
      SELECT concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME), coalesce(NEW.id, OLD.id), NEW.val, total
      FROM public.summary;
      INSERT INTO local.commits VALUES (lastval());
      RETURN NULL;
    END $$;
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
      NEW.total := total FROM public.summary;
      RETURN NEW;
    END $$;
    CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON account INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION note();
    ALTER TABLE account ENABLE ALWAYS TRIGGER at_commit;";

/// The first and the last row of `audit` that each local transaction has written.
const COMMITS: &str = "SELECT min(position), max(position) FROM local.commits GROUP BY xid";

/// Transactions of four shapes, of which one fires nothing.
fn commit_mixed(publisher: &Database, milliseconds: u32) {
    let slow = format!("INSERT INTO slow (milliseconds) VALUES ({milliseconds} * (i % 3))");
    commit_each(
        publisher,
        60,
        &format!(
            "IF i % 4 = 1 THEN {slow}; END IF;
             IF i % 4 > 0 THEN
               INSERT INTO account VALUES (i % 7, i) ON CONFLICT (id) DO UPDATE SET val = i;
             END IF;
             {slow};
             IF i % 4 > 1 THEN
               DELETE FROM invoice WHERE id = i % 5;
               INSERT INTO invoice VALUES (i % 5, i);
               UPDATE account SET val = val + 1 WHERE id = i % 7;
             END IF"
        ),
    );
}

#[test]
fn an_audit_log_and_a_summary_come_out_as_stocks() {
    let changes = "AFTER INSERT OR UPDATE OR DELETE";
    let subscriber = [
        &format!("{PUBLISHED} {FUNCTIONS} {NAP} ALTER TABLE slow ADD CHECK (nap(milliseconds));"),
        &trigger("account", changes, "note"),
        &trigger("invoice", changes, "note"),
        &trigger("invoice", "BEFORE INSERT", "stamp"),
    ];
    let subscriber = subscriber.map(String::as_str).concat();
    let twins = Twins::start(PUBLISHED, &subscriber, "two_phase = true, streaming = parallel");
    let Twins { parallel, stock, publisher, .. } = &twins;
    for table in ["account", "invoice"] {
        declare_triggers(&parallel.subscriber, table, "ordered");
    }
    let classes = "SELECT class FROM parallel_apply.tables ORDER BY relid::text";
    assert_eq!(parallel.subscriber.rows(classes), ["ordered", "ordered", "free"]);
    let assert_agree = || {
        twins.assert_agree();
        assert_same_rows(&stock.subscriber, &parallel.subscriber, COMMITS);
    };

    for groups in ["off", "on"] {
        parallel.set_option("group_transactions", groups);
        parallel.wait_for_status(&format!("grouping_active = '{groups}'"));
        for milliseconds in [2, 0] {
            as_backlog(parallel, "slow", |publisher| commit_mixed(publisher, milliseconds));
        }
        assert_agree();
    }

    // Stock's own parallel apply would fire the trigger of a stream before its commit.
    stock.alter("SET (streaming = on)");
    stock.subscriber.log().wait_for("will restart because of a parameter change");
    let mut stream = publisher.begin("INSERT INTO slow SELECT generate_series(-2000, -1), 0");
    flush_wal(publisher);
    wait_for_writers(&parallel.subscriber, "slow", 1);
    stream.execute(
        "INSERT INTO invoice VALUES (100, 1);
         INSERT INTO slow SELECT generate_series(-4000, -2001), 0",
    );
    flush_wal(publisher);
    wait_for_writers(&parallel.subscriber, "slow", 0);
    publisher.execute("INSERT INTO account VALUES (100, 2)");
    stream.execute("COMMIT");
    for outcome in ["ROLLBACK", "COMMIT"] {
        publisher.execute("BEGIN; UPDATE account SET val = val + 1; PREPARE TRANSACTION 'one'");
        // A walsender leaves out the changes of a transaction that it knows to be rolled back.
        twins.both().iter().for_each(|twin| twin.wait_for_catch_up());
        publisher.execute(&format!("{outcome} PREPARED 'one'"));
        publisher.execute("UPDATE invoice SET val = val + 1");
    }
    assert_agree();

    twins.assert_same_error(
        "INSERT INTO slow (milliseconds) VALUES (50);
         UPDATE account SET val = 1 WHERE id = 1;
         UPDATE account SET val = -1 WHERE id = 2;
         UPDATE account SET val = 3 WHERE id = 3",
        "account 2 is overdrawn",
    );
    assert_agree();
}

#[test]
fn other_tables_go_on_while_a_trigger_waits_for_its_turn() {
    let pair = audited_pair("ordered");
    let subscription = pair.subscription().create();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let blocker = block_a_worker(&subscription);

    publisher.execute("INSERT INTO other VALUES (0); INSERT INTO account VALUES (1)");
    wait_for_writers(subscriber, "other", 1);
    publisher.execute(
        "INSERT INTO account VALUES (2); INSERT INTO other SELECT generate_series(1, 200)",
    );
    wait_for_writers(subscriber, "other", 2);

    assert_eq!(waits_of_workers(subscriber, 3), ["dependency", "dependency", "lock"]);
    assert_eq!(subscriber.query(FIRED), "0");
    drop(blocker);
    assert_converges(&subscription);
    assert_eq!(audited(subscriber, "position, id"), ["1|1", "2|2"]);
}

/// A redo would draw from the sequence again, where stock apply only waits.
#[test]
fn a_wait_for_a_local_session_leaves_no_gap_in_the_audit_log() {
    let pair = audited_pair("ordered");
    let subscription = pair.subscription().create();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    publisher.execute("INSERT INTO account VALUES (1), (2)");
    subscription.wait_for_catch_up();
    let mut reader = subscriber.begin("SELECT FROM account WHERE id = 2 FOR UPDATE");
    let blocker = block_a_worker(&subscription);

    publisher.execute(
        "UPDATE account SET val = 1 WHERE id = 1;
         UPDATE account SET val = 1 WHERE id = 2;
         INSERT INTO other SELECT generate_series(1, 200)",
    );
    wait_for_receipt(&subscription);
    wait_for_writers(subscriber, "other", 1);
    drop(blocker);
    wait_for_blocked_worker(subscriber, &mut reader);
    drop(reader);

    assert_converges(&subscription);
    assert_eq!(audited(subscriber, "position, id"), ["1|1", "2|2", "3|1", "4|2"]);
}

/// Stock would not have had the row of `other` yet, so the session would not have waited for it.
#[test]
fn a_local_session_is_no_victim_of_rows_that_went_ahead_of_a_trigger() {
    let pair = audited_pair("ordered");
    let subscription = pair.subscription().create();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    publisher.execute("INSERT INTO account VALUES (1)");
    subscription.wait_for_catch_up();
    let mut local = subscriber.begin("SELECT FROM account FOR UPDATE");
    let blocker = block_a_worker(&subscription);
    publisher
        .execute("UPDATE account SET val = 1; INSERT INTO other SELECT generate_series(1, 200)");
    wait_for_writers(subscriber, "other", 1);
    drop(blocker);
    wait_for_blocked_worker(subscriber, &mut local);

    local.execute("INSERT INTO other VALUES (1); ROLLBACK");

    assert_converges(&subscription);
    assert_eq!(audited(subscriber, "id, val"), ["1|0", "1|1"]);
}
