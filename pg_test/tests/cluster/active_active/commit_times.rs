//! A group is one local commit, but its transactions keep their own times.

use pg_test::{Database, Proxy};

use super::rig::{Counts, Rig, pair};
use crate::support::wait_for_receipt;

/// A transaction of the publisher, whose commit record starts in `lsns`.
struct Remote {
    xid: String,
    time: String,
    lsns: (String, String),
}

fn publish(publisher: &Database, statement: &str) -> Remote {
    let lsn = "SELECT pg_current_wal_insert_lsn()";
    let mut session = publisher.begin(statement);
    let (xid, before) = (session.query("SELECT pg_current_xact_id()"), session.query(lsn));
    session.execute("COMMIT");
    let time = session.query(&format!("SELECT pg_xact_commit_timestamp('{xid}')"));
    Remote { xid, time, lsns: (before, session.query(lsn)) }
}

fn update(publisher: &Database, id: u32, val: u32) -> Remote {
    publish(publisher, &format!("UPDATE item SET val = {val} WHERE id = {id}"))
}

/// Fails unless these, and no others, are listed and logged as the conflicts of their transactions.
#[track_caller]
fn assert_conflicts(subscriber: &Database, expected: &[(&Remote, &str)]) {
    for (Remote { xid, time, lsns: (before, after) }, conflict) in expected {
        let listed = |columns| {
            subscriber.query(&format!(
                "SELECT {columns} FROM parallel_apply.conflicts
                 WHERE remote_commit_time = '{time}'
                   AND remote_lsn >= '{before}' AND remote_lsn < '{after}'"
            ))
        };
        assert_eq!(listed("conflict_type || ' ' || resolution"), *conflict);
        let context = format!("in transaction {xid}, finished at {}", listed("remote_lsn"));
        assert_eq!(subscriber.log().lines_with(&context).len(), 1, "lines with {context}");
    }
    let listed: usize = subscriber.value("SELECT count(*) FROM parallel_apply.conflicts");
    let logged = subscriber.log().lines_with("conflict detected").len();
    assert_eq!([listed, logged], [expected.len(); 2]);
}

#[test]
fn each_change_is_judged_and_reported_by_its_own_transaction() {
    let rig = Rig::new("last_update_wins");
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);
    let change_three = |first: u32| {
        let delete = format!("DELETE FROM item WHERE id = {}", first + 2);
        [update(publisher, first, 1), update(publisher, first + 1, 1), publish(publisher, &delete)]
    };

    let held = rig.hold();
    let earlier = change_three(1);
    subscriber.execute("UPDATE item SET val = -1; DELETE FROM item WHERE id IN (2, 5)");
    let later = change_three(4);

    assert_eq!(held.release(), Counts { commits: 1, folded: 0, retries: 0 });
    assert_eq!(rig.rows("id <= 6"), "1=-1 3=-1 4=1 5=1");
    assert_conflicts(
        subscriber,
        &[
            (&earlier[0], "update_origin_differs skipped"),
            (&earlier[1], "update_deleted skipped"),
            (&earlier[2], "delete_origin_differs skipped"),
            (&later[0], "update_origin_differs applied"),
            (&later[1], "update_deleted applied"),
            (&later[2], "delete_origin_differs applied"),
        ],
    );
}

#[test]
fn folded_updates_are_one_conflict_with_the_time_of_the_last() {
    let rig = Rig::new("last_update_wins");
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);

    let held = rig.hold();
    publisher.execute("UPDATE item SET val = 1 WHERE id <= 3");
    let earlier = update(publisher, 1, 2);
    subscriber.execute("UPDATE item SET val = -1; DELETE FROM item WHERE id = 3");
    let later = [update(publisher, 2, 2), update(publisher, 3, 2)];

    assert_eq!(held.release(), Counts { commits: 1, folded: 3, retries: 0 });
    assert_eq!(rig.rows("id <= 3"), "1=-1 2=2 3=2");
    assert_conflicts(
        subscriber,
        &[
            (&earlier, "update_origin_differs skipped"),
            (&later[0], "update_origin_differs applied"),
            (&later[1], "update_deleted applied"),
        ],
    );
}

#[test]
fn under_stock_each_update_that_could_be_folded_is_a_conflict() {
    let rig = Rig::new("stock");
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);

    let held = rig.hold();
    subscriber.execute("DELETE FROM item WHERE id = 1");
    let updates = [1, 2, 3].map(|val| update(publisher, 1, val));

    assert_eq!(held.release(), Counts { commits: 3, folded: 0, retries: 1 });
    assert_eq!(rig.rows("id = 1"), "");
    assert_conflicts(subscriber, &updates.each_ref().map(|each| (each, "update_deleted skipped")));
}

#[test]
fn a_group_waits_for_the_clock_to_pass_its_latest_time() {
    let pair = pair();
    let proxy = Proxy::start(&pair.publisher);
    let rig = Rig::on(pair, "last_update_wins", |builder| builder.conninfo(&proxy.conninfo()));
    let publisher = &rig.pair.publisher;

    let held = rig.hold();
    update(publisher, 1, 1);
    wait_for_receipt(&rig.subscription);
    proxy.postdate_commits(1, 2);
    let Remote { time, .. } = update(publisher, 2, 1);
    update(publisher, 3, 1);

    assert_eq!(held.release(), Counts { commits: 1, folded: 0, retries: 0 });
    let has_passed = format!("SELECT now() > '{time}'::timestamptz + '2s'");
    assert_eq!(rig.pair.subscriber.query(&has_passed), "t");
    rig.subscription.assert_converges();
}
