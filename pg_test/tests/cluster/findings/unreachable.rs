//! A publisher that does not answer is a finding, and the others still come.

use std::net::TcpListener;

use pg_test::{Port, SqlState, quote_literal};

use super::serious;
use crate::support::pair_with_items;

const UNREACHABLE: &str = "FROM parallel_apply.findings WHERE code = 'publisher_unreachable'";

#[test]
fn those_that_are_silent_or_refuse_keep_no_other_from_being_compared() {
    let pair = pair_with_items();
    let subscriber = &*pair.subscriber;
    pair.subscription().create_disabled();
    pair.publisher.execute("ALTER TABLE item ADD more int");
    let (silent, closed) = (TcpListener::bind("127.0.0.1:0").unwrap(), Port::reserve());
    let add = |name: &str, more: &str| {
        let conninfo = quote_literal(&format!("{} {more}", pair.publisher.conninfo()));
        subscriber.execute(&format!(
            "CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION sub WITH (connect = false)"
        ));
    };
    for number in 0..20 {
        add(&format!("dead_{number}"), &format!("port={}", silent.local_addr().unwrap().port()));
    }
    add("refused", &format!("port={}", closed.number()));
    add("garbled", "connect_timeout=1 port=secret");
    add("passwordless", "");
    subscriber.execute(
        "CREATE ROLE owner; ALTER SUBSCRIPTION passwordless OWNER TO owner;
         CREATE ROLE monitor LOGIN IN ROLE pg_monitor; CREATE ROLE nobody LOGIN",
    );

    // One after the other, they would take a minute.
    let found = subscriber.as_user("monitor").query(
        "SET statement_timeout = '30s';
         SELECT code, count(*), bool_or(f::text ~ 'secret|127.0') FROM parallel_apply.findings f
         GROUP BY 1 ORDER BY 1",
    );
    assert_eq!(found, "missing_column|1|f\npublisher_unreachable|23|f\nsubscription_disabled|24|f");

    drop(silent);
    let reason =
        |name| subscriber.query(&format!("SELECT problem {UNREACHABLE} AND subname = '{name}'"));
    assert!(reason("garbled").contains("secret"));
    assert!(reason("passwordless").contains("password is required"));
    for query in ["TABLE parallel_apply.findings", "SELECT parallel_apply._findings()"] {
        let error = subscriber.as_user("nobody").error(query);
        assert_eq!(error.code(), &SqlState::INSUFFICIENT_PRIVILEGE);
    }
}

#[test]
fn a_lock_on_the_publisher_is_not_waited_for_on_either_side() {
    let pair = pair_with_items();
    pair.subscription().create_disabled();

    let mut holder = pair.publisher.begin("LOCK pg_enum");
    assert_eq!(serious(&pair.subscriber), ["publisher_unreachable"]);
    pair.publisher.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'parallel_apply findings'",
        "0",
    );

    holder.execute("ROLLBACK");
    assert_eq!(serious(&pair.subscriber), [""; 0]);
}
