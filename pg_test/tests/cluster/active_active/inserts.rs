//! A group inserts first and looks for conflicts afterwards, with the results of single commits.

use super::rig::{Counts, Rig};
use crate::support::wait_for_blocked_worker;

const INSERT: &str = "INSERT INTO item VALUES (KEY, -1)";
const DELETE: &str = "INSERT INTO item VALUES (KEY, -1); DELETE FROM item WHERE id = KEY";

/// When the subscriber writes the key that the publisher inserts, with the value 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    Earlier,
    Later,
    /// In a transaction that the insert has to wait for, and that ends with this statement.
    Open(&'static str),
}

const CASES: [(&str, When); 7] = [
    (INSERT, When::Earlier),
    (INSERT, When::Later),
    (DELETE, When::Earlier),
    (DELETE, When::Later),
    (INSERT, When::Open("COMMIT")),
    (INSERT, When::Open("ROLLBACK")),
    (DELETE, When::Open("COMMIT")),
];

/// Publishes three inserts, of which the one at `position` meets the case. Returns the value that
/// its key ends with, and any conflict.
fn meet(rig: &Rig, (local, when): (&str, When), position: u32) -> (String, Counts) {
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);
    let first: u32 = publisher.value("SELECT max(id) + 1 FROM item");
    let (key, began) = (first + position, subscriber.query("SELECT now()"));
    let local = local.replace("KEY", &key.to_string());

    let held = rig.hold();
    if when == When::Earlier {
        subscriber.execute(&local);
    }
    (first..first + 3)
        .for_each(|id| publisher.execute(&format!("INSERT INTO item VALUES ({id}, 1)")));
    if when == When::Later {
        subscriber.execute(&local);
    }
    let counts = if let When::Open(end) = when {
        let mut session = subscriber.begin(&local);
        held.release_and(|| {
            wait_for_blocked_worker(subscriber, &mut session);
            session.execute(end);
        })
    } else {
        held.release()
    };

    let others = format!("SELECT count(*) FROM item WHERE id >= {first} AND id <> {key}");
    assert_eq!(subscriber.query(&others), "2");
    let outcome = subscriber.rows(&format!(
        "SELECT val FROM item WHERE id = {key};
         SELECT conflict_type || ' ' || resolution FROM parallel_apply.conflicts
         WHERE detected_at > '{began}'"
    ));
    (outcome.join(" "), counts)
}

fn assert_outcomes(resolution: &str, outcomes: [&str; CASES.len()]) {
    let rig = Rig::new(resolution);
    for (case, expected) in CASES.into_iter().zip(outcomes) {
        // A group stores its first insert by itself, and the others as a batch.
        for position in [0, 1] {
            // A worker that has had to take an insert back upserts, until it reads the table again.
            rig.pair.subscriber.execute("ALTER TABLE item SET (fillfactor = 100)");
            let (outcome, counts) = meet(&rig, case, position);
            assert_eq!(outcome, expected, "{case:?} at {position}");
            assert!(counts.commits == 1 || counts.retries == 1, "no group formed: {counts:?}");
        }
        assert_eq!(meet(&rig, case, 1).0, expected, "{case:?} once more");
    }

    rig.subscription.set_option("group_transactions", "off");
    rig.subscription.wait_for_status("NOT grouping_active");
    for (case, expected) in CASES.into_iter().zip(outcomes) {
        let singly = Counts { commits: 3, folded: 0, retries: 0 };
        assert_eq!(meet(&rig, case, 1), (expected.to_owned(), singly), "{case:?}");
    }
    pg_test::assert_indexes_are_whole(&rig.pair.subscriber);
}

#[test]
fn under_last_update_wins() {
    let (won, lost) = ("1 insert_exists applied", "-1 insert_exists skipped");
    let deleted = "update_deleted skipped";
    assert_outcomes("last_update_wins", [won, lost, "1", deleted, lost, "1", deleted]);
}

#[test]
fn under_apply_remote() {
    let won = "1 insert_exists applied";
    assert_outcomes("apply_remote", [won, won, "1", "1", won, "1", "1"]);
}
