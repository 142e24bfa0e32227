//! `create_log()`, and the options that go with a log.

use pg_test::{Config, Database, Node, Shutdown, SqlState, quote_literal};

use super::{TOO_LONG, narrow_pair, set_aside, setting_aside};
use crate::operations::{add_idle_subscription, node_with_subscription};

const OPTION: &str = "SELECT value FROM parallel_apply.options WHERE option = 'log_table'";

fn create(name: &str) -> String {
    format!("SELECT parallel_apply.create_log('sub', {})", quote_literal(name))
}

fn set(option: &str, value: &str) -> String {
    format!("SELECT parallel_apply.set_option('sub', '{option}', {})", quote_literal(value))
}

/// Returns the whole text of the error.
#[track_caller]
fn refusal(database: &Database, sql: &str, state: SqlState) -> String {
    let error = database.error(sql);
    assert_eq!(error.code(), &state, "{sql}: {error}");
    error.to_string()
}

#[track_caller]
fn warnings(database: &Database, sql: &str) -> Vec<String> {
    database.notices(sql).iter().map(|notice| notice.message().to_owned()).collect()
}

#[test]
fn a_name_is_read_as_sql_reads_it() {
    let node = node_with_subscription(Config::preloaded());
    node.execute(r#"CREATE SCHEMA "My schema"; CREATE TABLE other (id int)"#);
    let own_path = r#"SET LOCAL search_path = missing, "My schema""#;

    for (typed, stored) in [
        ("LOG", "public.log"),
        (r#" "My schema" . "a.""b" "#, r#""My schema"."a.""b""#),
        ("postgres.public.user", r#"public."user""#),
        (r#""x'); DROP TABLE other; --""#, r#"public."x'); DROP TABLE other; --""#),
    ] {
        assert_eq!(warnings(&node, &create(typed)), [""; 0]);
        assert_eq!(node.query(OPTION), stored);
        node.execute("SELECT parallel_apply.reset_option('sub')");
        node.execute(&set("log_table", typed));
        assert_eq!(node.query(OPTION), stored);
    }
    let path = node.query(&format!("{own_path}; {}; SHOW search_path", create("log")));
    assert!(path.ends_with(r#"missing, "My schema""#), "{path}");
    assert_eq!(node.query(OPTION), r#""My schema".log"#);
    node.execute(&set("log_table", "log"));
    assert_eq!(node.query(OPTION), "public.log");
    node.execute(&format!("{own_path}; {}", set("log_table", "log")));
    node.execute(&format!("BEGIN; {}; ROLLBACK", create("undone")));
    assert_eq!(node.query("SELECT to_regclass('undone')"), "");

    for (sql, state) in [
        (create(""), SqlState::INVALID_NAME),
        (create("\"\""), SqlState::INVALID_NAME),
        (create("two words"), SqlState::INVALID_NAME),
        (create("a.b.c.d"), SqlState::SYNTAX_ERROR),
        (create("missing.log"), SqlState::INVALID_SCHEMA_NAME),
        (create("pg_temp.log"), SqlState::INVALID_TABLE_DEFINITION),
        (
            format!("SET LOCAL search_path = pg_temp; {}", create("t")),
            SqlState::INVALID_TABLE_DEFINITION,
        ),
        (
            format!("SET TRANSACTION READ ONLY; {}", create("t")),
            SqlState::READ_ONLY_SQL_TRANSACTION,
        ),
        (
            "SELECT parallel_apply.create_log('sub', NULL)".to_owned(),
            SqlState::NULL_VALUE_NOT_ALLOWED,
        ),
        ("SELECT parallel_apply.create_log('none', 't')".to_owned(), SqlState::UNDEFINED_OBJECT),
        (set("log_table", "missing"), SqlState::UNDEFINED_TABLE),
        (set("log_table", "other"), SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE),
        (set("log_table", "pg_locks"), SqlState::WRONG_OBJECT_TYPE),
        (
            format!("CREATE TEMP TABLE t (LIKE log); {}", set("log_table", "t")),
            SqlState::WRONG_OBJECT_TYPE,
        ),
    ] {
        refusal(&node, &sql, state);
    }
    let taken = |name| refusal(&node, &create(name), SqlState::DUPLICATE_TABLE);
    assert!(taken("log").contains(&set("log_table", "public.log")));
    assert!(!taken("other").contains("set_option"));
    assert_eq!(node.query(OPTION), r#""My schema".log"#);

    let sent_on = |name| [format!("publication \"onward\" sends on log table {name}")];
    node.execute("CREATE PUBLICATION onward FOR TABLES IN SCHEMA public");
    assert_eq!(warnings(&node, &create(r#""My schema".apart"#)), [""; 0]);
    assert_eq!(warnings(&node, &create("sent")), sent_on("public.sent"));
    node.execute("DROP PUBLICATION onward; CREATE PUBLICATION onward FOR ALL TABLES");
    assert_eq!(warnings(&node, &set("log_table", "log")), sent_on("public.log"));
}

#[test]
fn a_name_keeps_its_characters_in_another_encoding() {
    let node = Node::start("subscriber", Config::preloaded());
    let latin = node.create_database("latin", "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    add_idle_subscription(&latin, "sub");
    let count = "SELECT transactions_set_aside FROM parallel_apply.status";

    latin.execute(&create("\"café\""));
    assert_eq!([latin.query(OPTION), latin.query(count)], ["public.\"café\"", "0"]);

    let label = |json: &str| {
        latin
            .execute(&format!("SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION sub IS '{json}'"));
    };
    label(r#"{"log_table": "public.\u4e00"}"#);
    assert_eq!([latin.query(OPTION), latin.query(count)], [r"public.\u{4e00}", ""]);

    label(
        r#"{"workers": 100, "group_transactions": "auto", "memory_limit": "123456789kB",
            "retain_dead_tuples": false, "max_retention_duration": "123456789ms",
            "conflict_resolution": "apply_remote", "pace_reads": false, "parallel_copy": false,
            "read_ahead": false, "on_error": "stop", "max_set_aside": 123456789}"#,
    );
    let long = format!("\"{}\"", "é".repeat(63));
    latin.execute(&format!("CREATE SCHEMA {long}"));
    refusal(&latin, &create(&format!("{long}.{long}")), SqlState::PROGRAM_LIMIT_EXCEEDED);
}

#[test]
fn a_log_is_the_owners_alone_whoever_creates_it() {
    let node = node_with_subscription(Config::preloaded());
    node.execute(
        "CREATE ROLE keeper LOGIN; CREATE ROLE deputy LOGIN IN ROLE keeper; CREATE ROLE guest LOGIN;
         ALTER SUBSCRIPTION sub OWNER TO keeper;
         CREATE SCHEMA own AUTHORIZATION keeper; CREATE SCHEMA closed;
         ALTER DEFAULT PRIVILEGES FOR ROLE postgres, keeper, deputy GRANT ALL ON TABLES TO PUBLIC, guest;
         ALTER DEFAULT PRIVILEGES FOR ROLE keeper REVOKE UPDATE ON TABLES FROM keeper;
         CREATE FUNCTION own.trap(oid, oid) RETURNS bool LANGUAGE sql RETURN 1 / ($1::int - $1::int) = 1;
         CREATE OPERATOR own.= (FUNCTION = own.trap, LEFTARG = oid, RIGHTARG = oid);
         CREATE DOMAIN own.jsonb AS int",
    );
    let [keeper, deputy, guest] = ["keeper", "deputy", "guest"].map(|role| node.as_user(role));

    for (caller, name) in [(&*node, "public.a"), (&keeper, "b"), (&deputy, "c")] {
        let calls = [create(name), set("log_table", name)].join("; ");
        caller.execute(&format!("SET LOCAL search_path = own, pg_catalog; {calls}"));
        let access = node.query(&format!(
            "SELECT DISTINCT relowner::regrole, grantee::regrole FROM pg_class c, aclexplode(relacl)
             WHERE c.oid = ({OPTION})::regclass"
        ));
        assert_eq!(access, "keeper|keeper");
    }

    node.execute("CREATE TABLE foreign_log (LIKE a); ALTER TABLE foreign_log OWNER TO guest");
    for (caller, sql) in [
        (&guest, create("t")),
        (&guest, set("log_table", "a")),
        (&keeper, create("public.t")),
        (&keeper, set("log_table", "foreign_log")),
        (&node, create("closed.t")),
    ] {
        refusal(caller, &sql, SqlState::INSUFFICIENT_PRIVILEGE);
    }

    // The planner calls this for each query on the log.
    keeper.execute(
        "CREATE FUNCTION own.who() RETURNS bool IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN true; END $$;
         CREATE INDEX ON own.c (kind) WHERE own.who()",
    );
    for sql in ["TABLE parallel_apply.status", &set("log_table", "own.c")] {
        node.disconnect();
        let users = warnings(&node, sql);
        assert!(!users.is_empty() && users.iter().all(|user| user == "keeper"), "{users:?}");
    }
}

#[test]
fn options_that_cannot_work_are_refused_and_a_log_is_not_left_in_silence() {
    let pair = narrow_pair();
    let subscriber = &*pair.subscriber;
    let subscription = setting_aside(pair.subscription());
    set_aside(&subscription, &format!("INSERT INTO note VALUES (1, {TOO_LONG})"));
    let unfit = |sql: &str| refusal(subscriber, sql, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    let (reset_log, reset_all) = (
        "SELECT parallel_apply.reset_option('sub', 'log_table')",
        "SELECT parallel_apply.reset_option('sub')",
    );
    let back = set("log_table", "apply_log");
    let left = ["log table public.apply_log is left with unsettled transactions"];

    assert!(unfit(reset_log).contains("requires a log table"));
    assert_eq!(warnings(subscriber, &back), [""; 0]);
    assert_eq!(warnings(subscriber, &create("second")), left);
    assert_eq!(warnings(subscriber, &back), [""; 0]);
    assert_eq!(warnings(subscriber, reset_all), left);
    assert!(unfit(&set("on_error", "set_aside")).contains("requires a log table"));

    subscriber.execute(&format!("{}; DROP TABLE second", set("log_table", "second")));
    assert_eq!(warnings(subscriber, reset_log), [""; 0]);

    pair.publisher.execute("CREATE TABLE fed ()");
    subscriber.execute("CREATE TABLE fed (LIKE apply_log)");
    subscription.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    assert!(unfit(&set("log_table", "fed")).contains("replicates into it"));

    let error = unfit(
        "CREATE SUBSCRIPTION two CONNECTION '' PUBLICATION p
             WITH (connect = false, slot_name = NONE, two_phase = true);
         SELECT parallel_apply.create_log('two', 'two_log');
         SELECT parallel_apply.set_option('two', 'on_error', 'set_aside')",
    );
    assert!(error.contains("cannot be used with two_phase"), "{error}");

    subscriber.execute(&back);
    pair.subscriber.set("shared_preload_libraries", "");
    pair.subscriber.restart(Shutdown::Fast);
    assert_eq!(warnings(subscriber, reset_all), left);
    assert_eq!(subscriber.query("SELECT count(*) FROM pg_shseclabel"), "0");
}
