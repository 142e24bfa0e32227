//! Memory, files and locks come back to where they were.

use pg_test::{Footprint, Node, Pair, Subscription, wait_for};

use super::meter::{Meter, segments_kb};
use super::{size, start_pair, subscribe};
use crate::support::{commit_each, flush_wal, wait_for_writers};

/// An allocator does not give back all that was freed, so a process may keep this much more.
const SLACK_KB: u64 = 1536;

#[derive(Debug)]
struct Holdings {
    processes: Vec<Footprint>,
    segments_kb: u64,
}

impl Holdings {
    /// Waits until apply is at rest, with no lock and no temporary file.
    fn at_rest(subscriber: &Node, processes: impl Fn() -> Vec<Footprint>) -> Self {
        subscriber.wait_for(
            "SELECT (SELECT count(*) FROM pg_ls_tmpdir()), count(*)
             FROM pg_locks NATURAL JOIN pg_stat_activity WHERE backend_type LIKE 'parallel_apply %'",
            "0|0",
        );
        Self { processes: processes(), segments_kb: segments_kb(subscriber) }
    }

    #[track_caller]
    fn assert_regained(&self, subscriber: &Node, processes: impl Fn() -> Vec<Footprint>) {
        let after = wait_for(&format!("no more than {self:?}"), || {
            let now = Self::at_rest(subscriber, &processes);
            let has_grown = now.segments_kb > self.segments_kb
                || now.processes.iter().zip(&self.processes).any(|(now, then)| {
                    now.files > then.files || now.private_kb > then.private_kb + SLACK_KB
                });
            if has_grown { Err(format!("{now:?}")) } else { Ok(now) }
        });
        eprintln!("before: {self:?}\nafter: {after:?}");
    }
}

/// Transactions of every kind, with new descriptions of a table. The data ends as it began.
fn run_round(pair: &Pair, subscription: &Subscription) {
    commit_each(&pair.publisher, 1000, "INSERT INTO other VALUES (i); UPDATE item SET val = i");
    commit_each(
        &pair.publisher,
        50,
        "ALTER TABLE other SET (fillfactor = 90); UPDATE other SET val = 1 WHERE id = i",
    );
    pair.subscriber.execute("ALTER TABLE other SET (fillfactor = 90)");
    let fill = "INSERT INTO wide SELECT generate_series(1, 100), repeat('x', 1000)";
    pair.publisher.psql(
        &format!(
            "BEGIN; {fill}; SAVEPOINT s; DELETE FROM other; ROLLBACK TO s; COMMIT;
             BEGIN; DELETE FROM wide; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';
             BEGIN; {fill}; PREPARE TRANSACTION 'p'; ROLLBACK PREPARED 'p';
             BEGIN; {fill}; ROLLBACK;"
        )
        .repeat(5),
    );
    pair.publisher.execute("TRUNCATE other, wide");
    subscription.wait_for_catch_up();
}

#[test]
fn nothing_grows_while_apply_runs() {
    let pair = start_pair();
    let subscription = subscribe(&pair, "streaming = parallel, two_phase = true");
    let meter = Meter::new(&pair.subscriber);
    let run_rounds = |count| {
        for failpoints in ["", "ahead=error"].iter().cycle().take(count as usize) {
            pair.subscriber.set("parallel_apply.failpoints", failpoints);
            pair.subscriber.reload();
            run_round(&pair, &subscription);
        }
    };
    run_rounds(size(4, 10));
    let holdings = Holdings::at_rest(&pair.subscriber, || meter.footprints());

    run_rounds(size(6, 200));

    holdings.assert_regained(&pair.subscriber, || meter.footprints());
    subscription.assert_converges();
    assert!(subscription.counter("retries") > 0);
    eprintln!("transactions and retries: {}", subscription.status("transactions, retries"));
}

#[test]
fn nothing_is_left_behind_when_apply_restarts() {
    let pair = start_pair();
    let subscription = subscribe(&pair, "streaming = parallel");
    let launcher = pair
        .subscriber
        .value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel_apply launcher'");
    let survivors = || {
        let pids = [pair.subscriber.postmaster_pid().unwrap(), launcher];
        pids.map(|pid| Footprint::of(pid).expect("the process lives on")).to_vec()
    };
    // Each restart finds a spool file open and a worker in a transaction.
    let restart = |count| {
        let mut stream = pair.publisher.begin("INSERT INTO other SELECT generate_series(1, 2000)");
        flush_wal(&pair.publisher);
        let victims = [
            "leader_pid FROM parallel_apply.status",
            "min(pid) FROM parallel_apply.workers",
            "pid FROM pg_stat_subscription",
        ];
        for victim in victims.iter().cycle().take(count as usize) {
            wait_for_writers(&pair.subscriber, "other", 1);
            let leader = subscription.counter("leader_pid");
            pair.subscriber.execute(&format!("SELECT pg_terminate_backend((SELECT {victim}))"));
            subscription.wait_for_status(&format!("leader_pid <> {leader}"));
            // A stream that began before the connection is sent again with its next chunk.
            stream.execute("UPDATE other SET val = val + 1 WHERE id <= 600");
            flush_wal(&pair.publisher);
        }
        stream.execute("DELETE FROM other; COMMIT");
        subscription.assert_converges();
    };
    restart(1);
    let holdings = Holdings::at_rest(&pair.subscriber, survivors);

    restart(size(6, 60));

    holdings.assert_regained(&pair.subscriber, survivors);
}

#[test]
fn nothing_is_left_behind_by_messages_to_the_log() {
    let pair = start_pair();
    pair.subscriber.execute(
        "CREATE FUNCTION chatter() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           FOR line IN 1..NEW.id LOOP RAISE LOG 'chatter'; END LOOP;
           RETURN NULL;
         END $$;
         CREATE TRIGGER chatter AFTER INSERT ON other FOR EACH ROW EXECUTE FUNCTION chatter();
         ALTER TABLE other ENABLE REPLICA TRIGGER chatter",
    );
    let subscription = pair.subscription().workers(1).create();
    let log_lines = |count: u32| {
        pair.publisher.execute(&format!("INSERT INTO other VALUES ({count})"));
        subscription.assert_converges();
    };
    log_lines(10);
    let worker = pair.subscriber.value("SELECT pid FROM parallel_apply.workers");
    let worker = || vec![Footprint::of(worker).expect("the worker lives on")];
    let holdings = Holdings::at_rest(&pair.subscriber, worker);

    log_lines(15_000);

    holdings.assert_regained(&pair.subscriber, worker);
}
