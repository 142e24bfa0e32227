//! Spellings of options, and names in any encoding.

use pg_test::{Config, Node, SqlState, Subscription, quote_literal, seeds};

use super::{add_idle_subscription, node_with_subscription};

/// Pieces of values, of which random sequences are often valid.
const PIECES: [&str; 25] = [
    "0", "1", "7", "9", "12", "2048", "0x", "f", ".5", ".", "e1", "e-", "-", "+", " ", "B", "kB",
    "MB", "GB", "us", "s", "min", "d", "o", "n",
];

#[test]
fn an_option_takes_a_value_as_its_guc_does() {
    let node = node_with_subscription(Config::preloaded());
    // Each has the type, the unit and the range of the option, but can be set in a session.
    let twins =
        [("max_retention_duration", "lock_timeout"), ("memory_limit", "maintenance_work_mem")];
    let mut session = node.session();
    let mut accepted = 0;
    for seed in seeds(1, 100) {
        let mut random = fastrand::Rng::with_seed(seed);
        for (option, guc) in twins.into_iter().cycle().take(1500) {
            let pieces = (0..random.usize(1..5)).map(|_| random.choice(PIECES).unwrap());
            let value = quote_literal(&pieces.collect::<String>());
            let set =
                format!("BEGIN; SELECT parallel_apply.set_option('sub', '{option}', {value})");
            let ours = session.try_rows(&set).ok().map(|_| {
                session.query(&format!(
                    "SELECT value FROM parallel_apply.options WHERE option = '{option}'"
                ))
            });
            session.execute("ROLLBACK");
            // The least `maintenance_work_mem` differs between versions.
            let theirs = session.try_rows(&format!(
                "SELECT shown FROM set_config('{guc}', {value}, true) shown
                 WHERE CASE WHEN shown ~ 'B' THEN pg_size_bytes(shown) >= 2 ^ 20 ELSE true END"
            ));
            match (&ours, theirs.ok().and_then(|mut rows| rows.pop())) {
                (Some(ours), None) if guc == "lock_timeout" => {
                    let is_interval = format!(
                        "SELECT {value} ~ '[[:alpha:]]'
                            AND interval '{ours}' - interval {value} BETWEEN '0' AND '999us'"
                    );
                    assert_eq!(session.query(&is_interval), "t", "{option} = {value}");
                }
                (_, theirs) => assert_eq!(ours, theirs, "{option} = {value}"),
            }
            accepted += usize::from(ours.is_some());
        }
    }
    assert!(accepted > 100, "only {accepted} values were valid");
}

#[test]
fn the_gucs_take_the_same_spellings_and_reserve_their_prefix() {
    let config = Config::preloaded()
        .set("parallel_apply.group_transactions", "FALSE")
        .set("parallel_apply.memory_limit", "1.5 GB");
    let node = node_with_subscription(config);

    let options = "SELECT option, value FROM parallel_apply.options WHERE source = 'configuration'";
    assert_eq!(node.query(options), "group_transactions|off\nmemory_limit|1536MB");
    assert_eq!(node.query("SHOW parallel_apply.group_transactions"), "off");
    assert_eq!(node.error("SET parallel_apply.wrokers = 2").code(), &SqlState::INVALID_NAME);
}

#[test]
fn odd_names_work_in_any_encoding() {
    let node = Node::start("node", Config::preloaded());
    for (encoding, word) in [("LATIN1", "Größe"), ("EUC_JP", "注文"), ("UTF8", "🐘é")] {
        let database =
            node.create_database(encoding, &format!("TEMPLATE template0 ENCODING {encoding}"));
        let name = format!("{word} \"it's\" 100%s\\");
        let literal = quote_literal(&name);
        add_idle_subscription(&database, &name);

        database.execute(&format!("SELECT parallel_apply.set_workers({literal}, 2)"));

        let status = database.query("SELECT subname, workers_wanted FROM parallel_apply.status");
        assert_eq!(status, format!("{name}|2"));
        let error = database.error(&format!("SELECT parallel_apply.set_workers('{word}', 2)"));
        assert_eq!(error.message(), format!("subscription \"{word}\" does not exist"));
        let set = format!("SELECT parallel_apply.set_option({literal}, 'workers', '{word}')");
        assert!(database.error(&set).message().ends_with(&format!("\"{word}\"")));
        let label = format!(
            r#"SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION {} IS '{{"{word}": 1}}'"#,
            pg_test::quote_ident(&name)
        );
        assert_eq!(database.error(&label).code(), &SqlState::INVALID_PARAMETER_VALUE);
    }
}

#[test]
fn views_and_findings_name_tables_in_the_databases_encoding() {
    let pair = pg_test::Pair::start();
    let latin1 = pair.subscriber.create_database("latin1", "TEMPLATE template0 ENCODING LATIN1");
    let table = r#"CREATE TABLE "Maß ""x""" ("größe's" serial PRIMARY KEY, val int)"#;
    pair.publisher.execute(table);
    latin1.execute(table);
    latin1.execute(r#"ALTER TABLE "Maß ""x""" ADD COLUMN "zähler" serial"#);
    let subscription = Subscription::builder("sub", &pair.publisher, &latin1).create();

    pair.publisher.execute(r#"INSERT INTO "Maß ""x""" (val) VALUES (1), (2)"#);
    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();

    assert_eq!(
        latin1.query("SELECT relid, class, reason FROM parallel_apply.tables"),
        r#""Maß ""x"""|serial|the default of column "zähler" calls nextval()"#
    );
    let lagging = "SELECT hint FROM parallel_apply.diagnose() WHERE problem LIKE '%größe%'";
    let hint = latin1.query(lagging);
    assert_eq!(latin1.query(super::diagnose::statement_in(&hint)), "2");
    assert_eq!(latin1.query(lagging), "");
}
