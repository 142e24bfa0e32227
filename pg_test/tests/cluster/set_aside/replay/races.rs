//! A replay beside apply, and one that is cut short.

use pg_test::{Pending, Session};

use super::{Rig, replay};
use crate::support::wait_for_blocked_worker;

/// Starts a replay, and returns once `condition` holds for its row of `pg_stat_activity`.
fn start(rig: &Rig, lsn: &str, condition: &str) -> (u32, Pending) {
    let mut session = rig.pair.subscriber.session();
    let pid = session.pid();
    let pending = session.spawn(&replay(lsn));
    rig.pair
        .subscriber
        .wait_until(&format!("SELECT {condition} FROM pg_stat_activity WHERE pid = {pid}"));
    (pid, pending)
}

fn failure(pending: Pending) -> (Session, String) {
    let (session, result) = pending.try_wait();
    let error = result.expect_err("the replay fails");
    let error = error.as_db_error().expect("the server has refused");
    (session, format!("{}: {}", error.code().code(), error.detail().unwrap_or_default()))
}

#[test]
fn nothing_slips_between_the_check_and_the_write() {
    let rig = Rig::new("");
    let (subscriber, is_blocked) = (&rig.pair.subscriber, "wait_event_type = 'Lock'");
    let hold = || subscriber.begin("SELECT FROM item WHERE id = 0 FOR UPDATE");

    let lsn = rig.aside("INSERT INTO item VALUES (1); UPDATE item SET val = 1 WHERE id = 0");
    let mut holder = hold();
    // With rows written, and the origin set, neither an ERROR nor a FATAL may take the server down.
    for (function, state) in [("pg_cancel_backend", "57014"), ("pg_terminate_backend", "57P01")] {
        let (pid, pending) = start(&rig, &lsn, is_blocked);
        rig.local(&format!("SELECT {function}({pid})"));
        let (_, result) = pending.try_wait();
        assert!(
            result.expect_err("it is cut short").code().is_none_or(|code| code.code() == state)
        );
    }
    subscriber
        .wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL");
    let (_, pending) = start(&rig, &lsn, is_blocked);
    holder.execute("UPDATE item SET val = 9 WHERE id = 0; COMMIT");
    assert!(
        failure(pending).1.starts_with("55000: Row (id)=(0) of table public.item has been written")
    );

    // A worker has found the row missing, and is yet to commit.
    let lsn = rig.aside("INSERT INTO item VALUES (2)");
    let mut holder = hold();
    rig.pair
        .publisher
        .execute("DELETE FROM item WHERE id = 2; UPDATE item SET val = 2 WHERE id = 0");
    wait_for_blocked_worker(subscriber, &mut holder);
    let (_, pending) = start(&rig, &lsn, "wait_event_type = 'Extension'");
    holder.execute("COMMIT");
    assert!(
        failure(pending).1.starts_with("55000: Row (id)=(2) of table public.item was changed by")
    );

    // The worker goes on to wait for the replay, which gives way.
    let lsn = rig.aside("INSERT INTO item VALUES (3)");
    let mut holder = hold();
    rig.pair
        .publisher
        .execute("UPDATE item SET val = 3 WHERE id = 0; DELETE FROM item WHERE id = 3");
    wait_for_blocked_worker(subscriber, &mut holder);
    let (_, pending) = start(&rig, &lsn, "wait_event_type = 'Extension'");
    holder.execute("COMMIT");
    assert!(failure(pending).1.starts_with("55P03"));
    rig.subscription.wait_for_catch_up();
    assert_eq!(rig.items("true"), "0=3");
    subscriber.log().assert_lacks("terminated by signal");
}
