//! What the functions say of a name, a combination or a duration. None of it needs a publisher.

use pg_test::{Config, Database, Node, SqlState, quote_ident, quote_literal};

fn subscribe(database: &Database, name: &str, parameters: &str) {
    database.execute(&format!(
        "CREATE EXTENSION IF NOT EXISTS parallel_apply;
         CREATE SUBSCRIPTION {} CONNECTION {} PUBLICATION p WITH (connect = false{parameters})",
        quote_ident(name),
        quote_literal(&database.conninfo())
    ));
}

fn node_with(name: &str, parameters: &str) -> Node {
    let node = Node::start("subscriber", Config::preloaded());
    subscribe(&node, name, parameters);
    node
}

#[test]
fn a_name_that_is_not_found_gets_the_near_match_or_its_database() {
    let node = node_with("orders", "");
    for name in ["Order_Lines", "x", "it's \\ \"odd\""] {
        subscribe(&node, name, "");
    }
    let other = node.create_database("other", "");
    subscribe(&other, "far's", "");
    subscribe(&other, "order", "");
    let hint = |name: &str| {
        let error =
            node.error(&format!("SELECT parallel_apply.set_workers({}, 1)", quote_literal(name)));
        assert_eq!(error.code(), &SqlState::UNDEFINED_OBJECT, "{error:?}");
        error.hint().unwrap().to_owned()
    };

    for (given, meant) in [
        ("ordres", "orders"),
        ("ORDERS", "orders"),
        ("order_lines", "Order_Lines"),
        ("ORDER_LINE", "Order_Lines"),
        ("X", "x"),
        ("SERDRO", "orders"),
        ("it's \\ odd", "it's \\ \"odd\""),
    ] {
        assert_eq!(hint(given), format!("Perhaps you meant the subscription \"{meant}\"."));
    }
    let connect = "Connect to the database that the subscription is in";
    assert_eq!(hint("far's"), format!("{connect}, which is \"other\"."));
    assert!(hint("order").ends_with("\"orders\". Database \"other\" has the one you named."));
    for unknown in ["unheard of", ""] {
        assert_eq!(hint(unknown), format!("{connect}."));
    }
}

#[test]
fn a_refused_combination_names_all_that_is_missing() {
    let node = node_with("sub", ", two_phase = true");
    let refusal = |option: &str| {
        let error = node.error(&format!("SELECT parallel_apply.set_option('sub', {option})"));
        assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
        let remedies = error.hint().unwrap().lines().count();
        (format!("{} {}", error.message(), error.detail().unwrap_or_default()), remedies)
    };

    let (said, remedies) = refusal("'conflict_resolution', 'last_update_wins'");
    let missing = [
        "\"track_commit_timestamp\" to be on",
        "at least one worker",
        "\"retain_dead_tuples\" to be on",
        "origin = none",
        "two_phase",
    ];
    assert_eq!((missing.map(|part| said.matches(part).count()), remedies), ([1; 5], 5), "{said}");

    node.execute("SELECT parallel_apply.set_workers('sub', 1)");
    let (said, remedies) = refusal("'retain_dead_tuples', true");
    let named = missing.map(|part| said.matches(part).count());
    assert_eq!((named, remedies), ([1, 0, 0, 0, 0], 1), "{said}");
}

#[test]
fn a_duration_takes_an_interval_in_any_style() {
    let node = node_with("sub", "");
    let mut session = node.session();
    let set = |value: &str| {
        format!("SELECT parallel_apply.set_option('sub', 'max_retention_duration', {value})")
    };
    let range = "The value must be between 0 and 2147483647ms.";
    let syntax = "An interval, such as \"1 hour\", is valid too.";
    let infinite = if node.major() >= 17 { "interval 'infinity'" } else { "interval '1 century'" };

    for style in ["postgres", "sql_standard", "iso_8601"] {
        session.execute(&format!("SET IntervalStyle = {style}"));
        for (value, stored) in [
            ("interval '1 day 1 hour'", "25h"),
            ("interval '0'", "0"),
            ("interval '1 microsecond'", "1ms"),
            ("'1 hour'", "1h"),
            ("'90 minutes'", "90min"),
            ("'01:30:00'", "90min"),
            ("'PT10S'", "10s"),
            ("'-1 day 25 hours'", "1h"),
            ("'10min'", "10min"),
            ("'90'", "90ms"),
            ("90", "90ms"),
        ] {
            session.execute(&set(value));
            let label =
                session.query("SELECT label::json->>'max_retention_duration' FROM pg_shseclabel");
            assert_eq!(label, stored, "{value} in style {style}");
        }
        assert_eq!(session.query("SHOW IntervalStyle"), style);
    }
    for (value, hint) in [
        ("interval '-1 microsecond'", range),
        ("interval '1 month'", range),
        (infinite, range),
        ("'-1 hour'", range),
        ("'25 days'", range),
        ("'09'", syntax),
        ("'1 fortnight'", syntax),
        ("'99999999999 years'", syntax),
    ] {
        let error = session.error(&set(value));
        assert_eq!(error.code(), &SqlState::INVALID_PARAMETER_VALUE, "{value}");
        assert!(error.hint().unwrap().ends_with(hint), "{error:?}");
    }
    let error =
        session.error("SELECT parallel_apply.set_option('sub', 'workers', interval '2 ms')");
    assert_eq!(error.hint(), Some("The option is not a duration, so it takes no interval."));
    assert_eq!(session.error(&set("NULL::interval")).code(), &SqlState::NULL_VALUE_NOT_ALLOWED);
}
