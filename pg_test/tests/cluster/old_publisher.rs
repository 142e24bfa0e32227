//! A move from an old major version, which knows only the first version of the protocol.

use pg_test::{Config, Installation, Pair};

use crate::findings::column_of;
use crate::support::{assert_balanced, steady_load, watch_balance};

#[test]
fn an_upgrade_from_13_runs_under_load_through_to_the_cutover() {
    let old = Config::stock().installation(Installation::of_major(13));
    let pair = Pair::with(old, Config::preloaded());
    pair.publisher.pgbench(&["--initialize", "--quiet"]);
    // The new version's pg_dump reads the old server.
    let mut pg_dump = pair.subscriber.installation().command("pg_dump");
    pair.subscriber
        .psql(&pg_test::run(pg_dump.arg("--schema-only").arg(pair.publisher.conninfo())));
    let load = steady_load(&pair.publisher);

    let subscription =
        pair.subscription().with("streaming = parallel, disable_on_error = true").create();
    subscription.wait_for_catch_up();
    watch_balance(&pair.subscriber, 300);
    // This version sends even the transactions that hold nothing to apply.
    pair.publisher.psql(
        "ANALYZE;
         UPDATE pgbench_accounts SET filler = 'bulk' WHERE aid <= 20000;
         COMMENT ON TABLE pgbench_accounts IS 'moving';",
    );
    watch_balance(&pair.subscriber, 300);
    load.finish_pgbench();
    subscription.assert_converges();

    subscription.set_option("conflict_resolution", "apply_remote");
    pair.subscriber.execute("CREATE UNIQUE INDEX ON pgbench_branches (abs(bbalance))");
    assert_eq!(column_of(&pair.subscriber, "unique_only_here", "relid"), "pgbench_branches");

    subscription.remove();
    let moved = assert_balanced(&pair.subscriber);
    pair.subscriber.pgbench(&["--no-vacuum", "--transactions=10"]);
    assert_eq!(assert_balanced(&pair.subscriber), moved + 10);
}
