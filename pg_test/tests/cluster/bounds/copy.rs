//! The memory of an initial copy does not depend on the size of its table.

use std::collections::BTreeMap;

use pg_test::{Footprint, Node, assert_same_tables, timeout, wait_within};

use super::meter::{PROCESS_KB, segments_kb};
use super::{MEMORY_LIMIT_MB, WORKERS, add_virtual_columns, size, start_pair, subscribe};
use crate::copy::Report;
use crate::support::commit_each;

const INDEX_BUILD_KB: u64 = 2 << 10;

const PROCESSES: &str = "
    SELECT pid FROM pg_stat_subscription WHERE relid IS NOT NULL
    UNION ALL SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel_apply copy worker'";

/// Fails unless the copy of `table` adds no more than its limit, up to the end of its index builds.
fn assert_within_limit(subscriber: &Node, table: &str, start_copy: impl FnOnce()) {
    subscriber.set("parallel_apply.failpoints", "copy_after_indexes=hold");
    subscriber.reload();
    let (log, segments_before) = (subscriber.log().from_now(), segments_kb(subscriber));
    let (mut peaks, mut segments) = (BTreeMap::<u32, u64>::new(), 0);

    start_copy();
    wait_within(timeout() * size(1, 10), "the copy", || {
        let is_over = log.contains("copy_after_indexes=hold reached");
        for pid in subscriber.rows(PROCESSES).iter().flat_map(|pid| pid.parse()) {
            let peak = peaks.entry(pid).or_default();
            *peak = Footprint::of(pid).map_or(0, |footprint| footprint.peak_kb).max(*peak);
        }
        segments = segments_kb(subscriber).saturating_sub(segments_before).max(segments);
        is_over.then_some(()).ok_or_else(String::new)
    });
    subscriber.set("parallel_apply.failpoints", "");
    subscriber.reload();

    let allowed = (MEMORY_LIMIT_MB << 10) + PROCESS_KB * u64::from(WORKERS + 1) + INDEX_BUILD_KB;
    let used = peaks.values().sum::<u64>() + segments;
    let report = format!("{table}: {used} kB of {allowed} kB: {peaks:?}, segments {segments}");
    eprintln!("{report}");
    assert!(used <= allowed && peaks.len() > 1, "{report}");
}

#[test]
fn many_rows_large_values_and_many_partitions() {
    let pair = start_pair();
    let subscriber = &pair.subscriber;
    subscriber.set("parallel_apply.min_parallel_copy_size", 0);
    subscriber.set("maintenance_work_mem", INDEX_BUILD_KB);
    subscriber.set("max_parallel_maintenance_workers", 0);
    // ANALYZE holds its sample, as it does for autovacuum.
    subscriber.set("default_statistics_target", 1);
    let subscription = subscribe(&pair, "");

    for (table, rows, width, partitions) in [
        ("narrow", size(400_000, 4_000_000), 1, 0),
        ("large", size(500, 5000), 100_000, 0),
        ("routed", size(40_000, 400_000), 1000, 100),
    ] {
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, filler text)");
        let partitioning = if partitions > 0 { "PARTITION BY HASH (id)" } else { "" };
        subscriber.execute(&format!("{create} {partitioning}"));
        let leaf = format!(
            "EXECUTE format('CREATE TABLE leaf_%s PARTITION OF {table}
                             FOR VALUES WITH (MODULUS {partitions}, REMAINDER %1$s)', i - 1)"
        );
        commit_each(subscriber, partitions, &leaf);
        pair.publisher.execute(&format!(
            "{create}; INSERT INTO {table} SELECT generate_series(1, {rows}), repeat('x', {width})"
        ));
        subscription.wait_for_catch_up();

        assert_within_limit(subscriber, table, || subscription.alter("REFRESH PUBLICATION"));

        subscription.wait_for_sync();
        let expected = Report { rows, has_workers: true, indexes: partitions.max(1) };
        assert_eq!(Report::of(subscriber.log(), table), expected);
        assert_same_tables(&pair.publisher, subscriber, &[table]);
    }
}

#[test]
fn virtual_columns_that_must_not_be_null_since_18() {
    let pair = start_pair();
    let subscriber = &pair.subscriber;
    subscriber.set("parallel_apply.min_parallel_copy_size", 0);
    add_virtual_columns(subscriber);
    let subscription = subscribe(&pair, "");
    subscriber.execute("CREATE TABLE copied (LIKE wide INCLUDING ALL)");
    pair.publisher.execute(
        "CREATE TABLE copied (LIKE wide); INSERT INTO copied SELECT generate_series(1, 20000), 'x'",
    );
    subscription.wait_for_catch_up();

    assert_within_limit(subscriber, "copied", || subscription.alter("REFRESH PUBLICATION"));

    subscription.wait_for_sync();
    assert_eq!(Report::of(subscriber.log(), "copied").rows, 20_000);
}
