//! The eight types of conflict, and what each resolution does about them.

mod detection;
mod resolution;

use pg_test::{Config, Pair, Subscription};

use crate::retention::tracking;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, tag text UNIQUE, val text)";

/// A change on each side. Both start with rows `1a` and `2b`, and the publisher also with `3c`.
#[derive(Clone, Copy)]
struct Case {
    kind: &'static str,
    local: &'static str,
    remote: &'static str,
}

const INSERT_EXISTS: Case = Case {
    kind: "insert_exists",
    local: "INSERT INTO t VALUES (4, 'd', 'local')",
    remote: "INSERT INTO t VALUES (4, 'e', 'remote')",
};
const UPDATE_ORIGIN_DIFFERS: Case = Case {
    kind: "update_origin_differs",
    local: "UPDATE t SET note = 'local' WHERE id = 1",
    remote: "UPDATE t SET val = 'remote' WHERE id = 1",
};
const UPDATE_EXISTS: Case = Case {
    kind: "update_exists",
    local: "INSERT INTO t VALUES (4, 'd', 'local')",
    remote: "UPDATE t SET tag = 'd' WHERE id = 1",
};
const UPDATE_DELETED: Case =
    Case { kind: "update_deleted", local: "DELETE FROM t WHERE id = 1", ..UPDATE_ORIGIN_DIFFERS };
const UPDATE_MISSING: Case =
    Case { kind: "update_missing", local: "", remote: "UPDATE t SET val = 'remote' WHERE id = 3" };
const DELETE_ORIGIN_DIFFERS: Case = Case {
    kind: "delete_origin_differs",
    remote: "DELETE FROM t WHERE id = 1",
    ..UPDATE_ORIGIN_DIFFERS
};
const DELETE_MISSING: Case =
    Case { kind: "delete_missing", local: "", remote: "DELETE FROM t WHERE id = 3" };
const MULTIPLE_UNIQUE_CONFLICTS: Case = Case {
    kind: "multiple_unique_conflicts",
    local: "INSERT INTO t VALUES (4, 'd', 'local'), (5, 'e', 'local')",
    remote: "INSERT INTO t VALUES (4, 'e', 'remote')",
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Later {
    Local,
    Remote,
}

/// A retaining subscription to a table `t`, which has a column `note` only on the subscriber.
struct Arena {
    subscription: Subscription,
    pair: Pair,
}

impl Arena {
    fn new(resolution: &str) -> Self {
        Self::with(resolution, TABLE, TABLE)
    }

    fn with(resolution: &str, published: &str, subscribed: &str) -> Self {
        let pair = Pair::with(Config::stock(), tracking());
        pair.publisher
            .execute(&format!("{published}; SELECT pg_replication_origin_create('other')"));
        pair.subscriber.execute(&format!("{subscribed}; ALTER TABLE t ADD note text"));
        let subscription = pair
            .subscription()
            .with("origin = none, disable_on_error = true")
            .option("retain_dead_tuples", "on")
            .option("conflict_resolution", resolution)
            .create();
        Self { subscription, pair }
    }

    /// Makes both changes before either is applied. Fails unless that is exactly one conflict of
    /// the case's type, which is logged, counted and listed. Returns how it was resolved.
    #[track_caller]
    fn provoke(&self, case: Case, later: Later) -> String {
        let Pair { publisher, subscriber } = &self.pair;
        let subscription = &self.subscription;
        publisher.psql(
            "TRUNCATE t;
             INSERT INTO t VALUES (1, 'a', ''), (2, 'b', '');
             SELECT pg_replication_origin_session_setup('other');
             INSERT INTO t VALUES (3, 'c', '');
             SELECT pg_replication_origin_session_reset();",
        );
        subscription.wait_for_catch_up();
        subscription.assert_applied_by_extension();
        subscription.disable();
        subscriber.execute("SELECT parallel_apply.reset_stats()");
        let (log, began) = (subscriber.log().from_now(), subscriber.query("SELECT now()"));

        let mut changes = [(subscriber, case.local), (publisher, case.remote)];
        changes.rotate_left(usize::from(later == Later::Local));
        changes.into_iter().for_each(|(node, change)| node.execute(change));
        subscriber.execute("VACUUM t");
        subscription.enable();

        let listed = |columns| {
            format!("SELECT {columns} FROM parallel_apply.conflicts WHERE detected_at > '{began}'")
        };
        subscriber.wait_until(&listed("count(*) > 0"));
        let resolution = subscriber.query(&listed("resolution"));
        if resolution == "error" {
            log.wait_for("has been disabled because of an error");
            let lsn = subscriber.query(&listed("remote_lsn"));
            subscription.alter(&format!("SKIP (lsn = '{lsn}')"));
            subscription.enable();
        }
        subscription.wait_for_catch_up();

        assert_eq!(subscriber.query(&listed("conflict_type")), case.kind);
        assert_eq!(subscription.counter(&format!("confl_{}", case.kind)), 1);
        let line = match resolution.as_str() {
            "error" if subscriber.major() < 18 => "duplicate key value".to_owned(),
            _ => format!("\": conflict={}", case.kind),
        };
        assert_eq!(log.lines_with(&line).len(), 1, "lines with {line}");
        pg_test::assert_indexes_are_whole(subscriber);
        resolution
    }

    /// The subscriber's rows, such as `1a 4d=local`.
    fn rows(&self) -> String {
        self.pair.subscriber.query(
            "SELECT string_agg(concat(id, tag, '=' || nullif(val, '')), ' ' ORDER BY id) FROM t",
        )
    }
}
