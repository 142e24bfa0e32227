//! `sync_sequences` moves every kind of sequence far enough, only forward, and all or none.

use pg_test::{Config, Database, Pair, Shutdown, SqlState, quote_ident, quote_literal};

use super::assert_refused;

fn sync(margin: i64) -> String {
    format!("SELECT * FROM parallel_apply.sync_sequences('sub', {margin})")
}

fn position(database: &Database, sequence: &str) -> String {
    database.query(&format!("SELECT last_value, is_called FROM {sequence}"))
}

/// A sequence's options and the arguments of its `setval`, on the publisher and here. Then where it
/// must stand after a sync, and after another with a margin of 3.
const CASES: [[&str; 6]; 17] = [
    ["", "100", "", "", "100|t", "103|t"],
    ["", "", "", "", "1|f", "4|f"],
    ["", "1", "", "", "1|t", "4|t"],
    ["", "100, false", "", "", "100|f", "103|f"],
    ["", "100, false", "", "100", "100|t", "103|f"],
    ["", "100", "", "500", "500|t", "500|t"],
    ["INCREMENT -2", "-101", "INCREMENT -2", "", "-101|t", "-107|t"],
    ["INCREMENT -1", "-100", "INCREMENT -1", "-500", "-500|t", "-500|t"],
    ["INCREMENT 10", "105", "INCREMENT 10", "", "105|t", "135|t"],
    // Each keeps its own share of the values.
    ["INCREMENT 2 START 2", "100", "INCREMENT 2", "", "101|t", "107|t"],
    ["INCREMENT 3", "100", "INCREMENT 3", "2, false", "101|t", "110|t"],
    ["", "100", "INCREMENT 10 START 5", "", "105|t", "135|t"],
    ["MAXVALUE 9 CYCLE", "8", "MAXVALUE 9 CYCLE", "", "8|t", "9|t"],
    ["MAXVALUE 9 CYCLE", "1", "MAXVALUE 9 CYCLE", "8", "8|t", "8|t"],
    ["", "9223372036854775807", "", "", "9223372036854775807|t", "9223372036854775807|t"],
    [
        "INCREMENT -1",
        "-9223372036854775808, false",
        "INCREMENT -1",
        "",
        "-9223372036854775808|f",
        "-9223372036854775808|t",
    ],
    ["", "100", "MINVALUE 1000", "", "1000|f", "1000|f"],
];

fn create(database: &Database, name: &str, options: &str, value: &str) {
    database.execute(&format!("CREATE SEQUENCE {name} {options}"));
    if !value.is_empty() {
        database.execute(&format!("SELECT setval({}, {value})", quote_literal(name)));
    }
}

#[test]
fn every_kind_of_sequence_moves_as_far_as_it_must() {
    // The lock tables have room for some 2,000 locks.
    let small =
        |config: Config| config.set("max_locks_per_transaction", 10).set("max_connections", 20);
    let subscriber = small(Config::preloaded()).set("synchronous_commit", "off");
    let pair = Pair::with(small(Config::stock()), subscriber.set("wal_writer_delay", "10s"));
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let name = |number: usize| format!(r#""a'b".{}"#, quote_ident(&format!(r#"S"';\ {number}"#)));
    pair.execute_on_both(r#"CREATE SCHEMA "a'b""#);
    for (number, [theirs, their_value, ours, our_value, ..]) in CASES.into_iter().enumerate() {
        create(publisher, &name(number), theirs, their_value);
        create(subscriber, &name(number), ours, our_value);
    }
    pair.execute_on_both(
        "CREATE TABLE item (id int GENERATED ALWAYS AS IDENTITY (CACHE 20), number serial);
         CREATE UNLOGGED SEQUENCE unlogged",
    );
    publisher.execute("INSERT INTO item DEFAULT VALUES; SELECT setval('unlogged', 7)");
    let subscription = pair.subscription().create_disabled();

    for (margin, column) in [(0, 4), (0, 4), (3, 5)] {
        let rows = subscriber.rows(&sync(margin));
        assert_eq!(rows.len(), CASES.len() + 3);
        for (number, case) in CASES.iter().enumerate() {
            assert_eq!(position(subscriber, &name(number)), case[column], "{case:?}");
        }
        if margin > 0 {
            let named = ["item_id_seq|20|23", "item_number_seq|1|4", "unlogged|7|10"];
            assert_eq!(rows[CASES.len()..], named);
        }
    }

    // In a pair, even an unused sequence has its share.
    create(publisher, "shared", "INCREMENT 2", "100");
    create(subscriber, "shared", "INCREMENT 2", "");
    subscription.alter("SET (origin = none)");
    subscriber.execute(&sync(0));
    assert_eq!(position(subscriber, "shared"), "101|t");

    // A session that draws past the target during the call is not undone.
    publisher.execute("SELECT setval('shared', 200)");
    let mut user = subscriber.begin("SELECT nextval('shared')");
    let call = subscriber.session().spawn(&format!("{} WHERE sequence::text = 'shared'", sync(0)));
    subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    user.execute("SELECT setval('shared', 301); COMMIT");
    assert_eq!(call.try_wait().1.unwrap(), ["shared|301|301"]);

    pair.execute_on_both(
        "DO $$ BEGIN FOR i IN 1..3000 LOOP
             EXECUTE format('CREATE SEQUENCE many_%s', i); PERFORM setval('many_' || i, 5);
             IF i % 100 = 0 THEN COMMIT; END IF;
         END LOOP; END $$",
    );
    subscriber.execute("CHECKPOINT");
    let mut session = subscriber.begin("SELECT nextval('shared')");
    let moved =
        format!("SELECT count(*) FROM ({}) s WHERE (old_value, new_value) = (5, 7)", sync(2));
    assert_eq!(session.query(&moved), "3000");
    let locked = "SELECT relation::regclass FROM pg_locks JOIN pg_sequence ON seqrelid = relation";
    assert_eq!(session.query(locked), "shared");
    session.execute("ROLLBACK");
    // This call finds nothing to move, and must still flush what the last one did.
    subscriber.execute(&sync(2));
    pair.subscriber.restart(Shutdown::Immediate);
    assert_eq!(position(subscriber, "many_999"), "7|t");
}

#[test]
fn an_error_comes_before_any_sequence_has_moved() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both("CREATE SEQUENCE first; CREATE SEQUENCE last");
    publisher.execute(
        "CREATE ROLE feed LOGIN REPLICATION; SELECT setval('first', 5), setval('last', 40000, false);
         GRANT SELECT ON first TO feed",
    );
    pair.subscription().conninfo("user=feed").create_disabled();
    let refused = |before: &str, margin, code, words| {
        assert_refused(subscriber, &format!("{before}; {}", sync(margin)), code, words);
        assert_eq!(position(subscriber, "first"), "1|f");
    };
    let (denied, range) = (SqlState::INSUFFICIENT_PRIVILEGE, SqlState::NUMERIC_VALUE_OUT_OF_RANGE);

    refused("", -1, SqlState::INVALID_PARAMETER_VALUE, "must not be negative");
    refused("", 0, denied.clone(), "public.last on the publisher");
    publisher.execute("GRANT USAGE ON last TO feed");
    refused("", 0, denied.clone(), "public.last on the publisher");
    publisher.execute("SELECT nextval('last')");
    refused("ALTER SEQUENCE last AS smallint", 0, range.clone(), "value is out of bounds");
    refused("", i64::MAX - 5, range, "margin is out of bounds for sequence public.last");
    let as_keeper = "CREATE ROLE keeper; GRANT UPDATE ON first TO keeper;
                     ALTER SUBSCRIPTION sub SET (password_required = false);
                     ALTER SUBSCRIPTION sub OWNER TO keeper; SET ROLE keeper";
    refused(as_keeper, 0, denied, "permission denied for sequence public.last");

    publisher.execute("CREATE SEQUENCE absent; CREATE SEQUENCE opposed INCREMENT -1");
    subscriber.execute("CREATE SEQUENCE opposed; CREATE SEQUENCE own");
    let _temporary = publisher.begin("CREATE TEMPORARY SEQUENCE fleeting; COMMIT");
    let warnings = subscriber.notices(&sync(0));
    let details: Vec<_> = warnings.iter().map(|warning| warning.detail().unwrap()).collect();
    let names =
        ["absent", "opposed"].map(|name| format!("These are not synchronized: public.{name}."));
    assert_eq!(details, names);
    assert!(warnings.iter().all(|warning| warning.severity() == "WARNING"));
    assert_eq!(subscriber.rows(&sync(0)), ["first|5|5", "last|40000|40000"]);
}
