//! A local session is never the victim of a deadlock that only a group makes.
//!
//! The group's first transaction updates row 1 of `item`, and its second needs what the session
//! holds. The session then wants row 1, which it would get at once if they committed one by one.
//!
//! ```text
//! session -row 1-> group -a row, a unique value or a table-> session
//! ```

use pg_test::{Node, Pending, Session};

use super::rig::{Rig, pair_with};
use crate::retention::tracking;
use crate::support::{commit_each, wait_for_blocked_worker, wait_for_receipt, wait_until_sent};

/// What the session holds, and the transaction that needs it.
type Contest = (&'static str, &'static str);

const UPDATE: &str = "UPDATE tagged SET tag = 1";
const LOCKED_ROW: Contest = ("SELECT FROM tagged FOR UPDATE", UPDATE);
const UPDATED_ROW: Contest = ("UPDATE tagged SET tag = -1", UPDATE);
const KEY: Contest = ("INSERT INTO tagged VALUES (1, -1)", "INSERT INTO tagged VALUES (1, 1)");
const UNIQUE_VALUE: Contest = ("INSERT INTO tagged VALUES (1, 1)", UPDATE);
const TABLE: Contest = ("LOCK tagged IN SHARE MODE", UPDATE);

const TAKE_ROW_1: &str = "SELECT FROM item WHERE id = 1 FOR UPDATE; ROLLBACK";

/// The leader breaks any cycle that it sees, but the session's one check may come before that.
const LEADER_HELD: &str = "in_leader=hold";

fn rig() -> Rig {
    let pair = pair_with(tracking());
    pair.execute_on_both(
        "CREATE TABLE tagged (id int PRIMARY KEY, tag int UNIQUE); CREATE TABLE late (id int)",
    );
    Rig::on(pair, "last_update_wins", |builder| builder)
}

fn set_failpoints(subscriber: &Node, failpoints: &str) {
    subscriber.set("parallel_apply.failpoints", failpoints);
    subscriber.reload();
}

/// Holds the group once it has row 1, and runs `play` with the session. `play` is to let the group
/// go on, with the function that it is given, and to take row 1.
fn contest(rig: &Rig, (local, remote): Contest, leader: &str, play: impl Fn(Session, &dyn Fn())) {
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);
    publisher.execute("DELETE FROM tagged; INSERT INTO tagged VALUES (0, 0)");
    let held = rig.hold();
    let session = subscriber.begin(local);
    publisher.execute("UPDATE item SET val = val + 1 WHERE id = 1");
    publisher.execute(remote);
    wait_for_receipt(&rig.subscription);

    let log = subscriber.log().from_now();
    // The worker takes this in between two jobs.
    set_failpoints(subscriber, &format!("after_change=hold, {leader}"));
    let counts = held.release_and(|| {
        log.wait_for("failpoint after_change=hold reached");
        if leader == LEADER_HELD {
            // The leader stops where it reads the description of a table.
            publisher
                .execute("ALTER TABLE late SET (fillfactor = 100); INSERT INTO late VALUES (0)");
            log.wait_for("failpoint in_leader=hold reached");
        }
        play(session, &|| set_failpoints(subscriber, leader));
        set_failpoints(subscriber, "");
    });

    assert_eq!(counts.retries, 1, "the group is redone, against {local}");
    rig.subscription.assert_converges();
}

/// Has the session ask for row 1, and returns once it has been waiting for `time`.
fn wait_for_row_1(rig: &Rig, mut session: Session, time: &str) -> Pending {
    let pid = session.pid();
    let pending = session.spawn(TAKE_ROW_1);
    rig.pair.subscriber.wait_until(&format!(
        "SELECT now() - waitstart > '{time}' FROM pg_locks WHERE pid = {pid} AND NOT granted"
    ));
    pending
}

fn session_waits_first(rig: &Rig, over: Contest, leader: &str, head_start: &str) {
    contest(rig, over, leader, |session, go_on| {
        let pending = wait_for_row_1(rig, session, head_start);
        go_on();
        pending.wait();
    });
}

/// The worker has made its own check by then, and found no cycle.
fn session_waits_last(rig: &Rig, over: Contest, leader: &str) {
    contest(rig, over, leader, |mut session, go_on| {
        go_on();
        wait_for_blocked_worker(&rig.pair.subscriber, &mut session);
        rig.pair
            .subscriber
            .wait_until("SELECT now() - waitstart > '1.1s' FROM pg_locks WHERE NOT granted");
        session.execute(TAKE_ROW_1);
    });
}

#[test]
fn a_group_gives_way_to_a_session_that_has_waited_first() {
    let rig = rig();
    for over in [LOCKED_ROW, UPDATED_ROW, KEY, UNIQUE_VALUE] {
        session_waits_first(&rig, over, LEADER_HELD, "0");
    }
}

#[test]
fn a_group_has_given_way_before_a_session_waits_for_it() {
    let rig = rig();
    for over in [LOCKED_ROW, UNIQUE_VALUE] {
        session_waits_last(&rig, over, LEADER_HELD);
    }
}

#[test]
fn a_group_that_waits_for_a_table_is_asked_to_yield() {
    let rig = rig();
    session_waits_first(&rig, TABLE, "", "0");
    session_waits_last(&rig, TABLE, "");
}

#[test]
fn a_group_asks_for_no_table_when_the_sessions_check_may_be_near() {
    session_waits_first(&rig(), TABLE, LEADER_HELD, "0.5s");
}

/// That change could queue in an exclusion constraint, just as a session makes its check.
#[test]
fn a_group_that_has_grown_old_behind_another_starts_no_change() {
    let rig = rig();
    let (subscription, publisher, subscriber) =
        (&rig.subscription, &rig.pair.publisher, &rig.pair.subscriber);
    publisher.execute("UPDATE item SET val = 1 WHERE id = 1");
    rig.learn_speed();
    subscription.set_workers(2);
    subscription.wait_for_status("workers_running = 2");
    let retries = subscription.counter("retries");

    // This worker waits for no lock, so the leader has no cause to step in.
    let log = subscriber.log().from_now();
    set_failpoints(subscriber, "before_commit=hold");
    publisher.execute("UPDATE item SET val = 2 WHERE id = 1");
    log.wait_for("failpoint before_commit=hold reached");

    // What is sent while the leader is held makes one group, which ends with the update.
    set_failpoints(subscriber, &format!("before_commit=hold, {LEADER_HELD}"));
    publisher.execute("INSERT INTO late VALUES (0); UPDATE item SET val = 3 WHERE id = 1");
    log.wait_for("failpoint in_leader=hold reached");
    commit_each(publisher, 3, "INSERT INTO late VALUES (i)");
    wait_until_sent(publisher);
    set_failpoints(subscriber, "before_commit=hold");
    subscriber.wait_until(
        "SELECT now() - waiting_since > '0.6s' FROM parallel_apply.workers
         WHERE waiting_for = 'dependency'",
    );
    set_failpoints(subscriber, "");

    subscription.assert_converges();
    assert_eq!(subscription.counter("retries"), retries + 1, "the group is redone");
}
