//! An error that a trigger has caught is no failure of the subscription.

use pg_test::{Footprint, Pair, Subscription};

use super::{WORKER_COUNT, apply_pids};

/// Has a worker's trigger catch an error, and then ends that worker with `stop`.
fn assert_no_failure_after(stop: impl FnOnce(&Subscription), state: &str) {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE t (id int PRIMARY KEY)");
    pair.subscriber.execute(
        "CREATE FUNCTION forgive() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           PERFORM 1 / NEW.id;
           RETURN NEW;
         EXCEPTION WHEN division_by_zero THEN
           RETURN NEW;
         END $$;
         CREATE TRIGGER forgive BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION forgive();
         ALTER TABLE t ENABLE ALWAYS TRIGGER forgive",
    );
    let subscription = pair.subscription().with("copy_data = false").create();
    pair.publisher.execute("INSERT INTO t VALUES (0)");
    subscription.assert_converges();
    subscription.wait_for_status(&format!("workers_running = {WORKER_COUNT}"));
    let pids = apply_pids(&pair.subscriber);

    stop(&subscription);

    // A process reports its last error after it has left the views.
    pg_test::wait_until("apply to exit", || pids.iter().all(|pid| Footprint::of(*pid).is_none()));
    assert_eq!(subscription.status("last_error"), "");
    subscription.wait_for_state(state);
    let failures = "SELECT problem FROM parallel_apply.diagnose() WHERE severity = 'error'";
    assert_eq!(pair.subscriber.query(failures), "");
    subscription.assert_no_apply_error();
}

#[test]
fn none_is_shown_after_disable() {
    assert_no_failure_after(Subscription::disable, "disabled");
}

#[test]
fn none_is_shown_after_a_return_to_stock_apply() {
    assert_no_failure_after(|subscription| subscription.set_workers(0), "stock");
}

#[test]
fn none_is_shown_after_a_restart_of_apply() {
    assert_no_failure_after(|subscription| subscription.alter("SET (binary = true)"), "applying");
}
