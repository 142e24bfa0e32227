//! The collector's queries work, and the alerts use only what it collects.

use std::collections::BTreeMap;

use pg_test::{Config, Database, Pair};
use yaml_rust2::{Yaml, YamlLoader};

use super::as_monitor;
use crate::support::{block_a_worker, insert_items, with_items};

fn parse(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().swap_remove(0)
}

fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
    list.as_vec().into_iter().flatten()
}

fn words(list: &Yaml) -> Vec<&str> {
    items(list).map(|word| word.as_str().unwrap()).collect()
}

/// Each sample, by its metric and the values of its labels. Like sql_exporter, this fails on a NULL
/// and on a series that comes twice.
fn scrape(database: &Database) -> BTreeMap<String, f64> {
    let collector = parse(include_str!("../../../../monitoring/parallel_apply.collector.yml"));
    let mut samples = BTreeMap::new();
    for metric in items(&collector["metrics"]) {
        let shared = items(&collector["queries"]).find(|q| q["query_name"] == metric["query_ref"]);
        let query = shared.unwrap_or(metric)["query"].as_str().unwrap();
        let labels = words(&metric["key_labels"]).join(" || ',' || ");
        for column in words(&metric["values"]) {
            let suffix = metric["value_label"].as_str().map(|_| format!(",{column}"));
            for row in database.rows(&format!("SELECT {labels}, {column} FROM ({query}) q")) {
                let (labels, value) = row.split_once('|').unwrap();
                let name = metric["metric_name"].as_str().unwrap();
                let series = format!("{name}{{{labels}{}}}", suffix.as_deref().unwrap_or(""));
                let value = value.parse().unwrap_or_else(|_| panic!("{series} is {value:?}"));
                assert_eq!(samples.insert(series, value), None, "{name} has a series twice");
            }
        }
    }
    samples
}

#[track_caller]
fn wait_for_sample(database: &Database, series: &str, is_right: fn(f64) -> bool) {
    pg_test::wait_for(series, || {
        let samples = scrape(database);
        samples
            .get(series)
            .filter(|value| is_right(**value))
            .map(drop)
            .ok_or(format!("{samples:#?}"))
    });
}

#[test]
fn pg_monitor_can_collect_all_that_the_alerts_use() {
    let subscriber = Config::preloaded().set("track_commit_timestamp", "on");
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    let subscription = pair.subscription().option("retain_dead_tuples", true).create_disabled();
    let monitor = as_monitor(&pair.subscriber);
    wait_for_sample(&monitor, "parallel_apply_state{postgres,sub,disabled}", |value| value == 1.0);

    subscription.enable();
    subscription.wait_for_sync();
    subscription.wait_for_state("applying");
    pair.subscriber.set("max_sync_workers_per_subscription", 0);
    pair.subscriber.reload();
    pair.execute_on_both("CREATE TABLE late (id int PRIMARY KEY)");
    subscription.alter("REFRESH PUBLICATION");
    let held_back = "parallel_apply_copy_held_back{postgres,sub,max_sync_workers_per_subscription}";
    wait_for_sample(&monitor, held_back, |value| value == 1.0);
    let mut blocker = block_a_worker(&subscription);
    for series in [
        "lag_seconds",
        "lag_bytes",
        "silence_seconds",
        "lock_wait_seconds",
        "retention_age_seconds",
    ] {
        let series = format!("parallel_apply_{series}{{postgres,sub}}");
        wait_for_sample(&monitor, &series, |value| value > 0.0);
    }

    let samples = scrape(&monitor);
    let rules = parse(include_str!("../../../../monitoring/parallel_apply.rules.yml"));
    for rule in items(&rules["groups"][0]["rules"]) {
        let words = rule["expr"].as_str().unwrap().split(|c: char| !c.is_alphabetic() && c != '_');
        let metrics = Vec::from_iter(words.filter(|word| word.starts_with("parallel_apply_")));
        assert!(!metrics.is_empty(), "{rule:?}");
        for metric in metrics {
            let is_collected = samples.keys().any(|key| key.starts_with(&format!("{metric}{{")));
            assert!(is_collected, "{metric} is not collected");
        }
    }

    blocker.execute(&format!("{}; COMMIT", insert_items(1, 1)));
    pair.publisher.execute(&insert_items(1, 1));
    wait_for_sample(&monitor, "parallel_apply_state{postgres,sub,error}", |value| value == 1.0);
    let conflicts = "parallel_apply_conflicts_total{postgres,sub,insert_exists}";
    wait_for_sample(&monitor, conflicts, |value| value > 0.0);

    let set_aside = "parallel_apply_transactions_set_aside{postgres,sub}";
    assert_eq!(samples[set_aside], 0.0);
    pair.subscriber.execute("SELECT parallel_apply.create_log('sub', 'apply_log')");
    subscription.set_option("on_error", "set_aside");
    wait_for_sample(&monitor, set_aside, |value| value == 1.0);
}

#[test]
fn a_copy_is_collected_as_it_fails_runs_and_ends() {
    let subscriber = Config::preloaded().set("parallel_apply.min_parallel_copy_size", 0);
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    let subscription = pair.subscription().create();
    let monitor = as_monitor(&pair.subscriber);
    let wait_for_samples = |expected: [f64; 4]| {
        pg_test::wait_for(&format!("the samples {expected:?}"), || {
            let samples = scrape(&monitor);
            let seen = ["tables", "tables_ready", "tables_failing", "rows_copied"]
                .map(|name| samples[&format!("parallel_apply_{name}{{postgres,sub}}")]);
            if seen == expected { Ok(()) } else { Err(format!("{seen:?}")) }
        });
    };

    pair.publisher.execute("CREATE TABLE late AS SELECT generate_series(1, 100) AS id, 0 AS val");
    pair.subscriber.execute("CREATE TABLE late (id int PRIMARY KEY)");
    subscription.alter("REFRESH PUBLICATION");
    wait_for_samples([3.0, 2.0, 1.0, 0.0]);

    pair.subscriber.set("parallel_apply.failpoints", "copy_before_indexes=hold");
    pair.subscriber.reload();
    pair.subscriber.execute("ALTER TABLE late ADD val int");
    wait_for_sample(&monitor, "parallel_apply_rows_copied{postgres,sub}", |rows| rows == 100.0);

    pair.subscriber.set("parallel_apply.failpoints", "");
    pair.subscriber.reload();
    wait_for_samples([3.0, 3.0, 0.0, 0.0]);
}

#[test]
fn the_reference_names_every_setting_function_and_column() {
    let reference = include_str!("../../../../docs/reference.md");
    let node = super::node_with_subscription(Config::preloaded());

    let names = node.rows(
        r"SELECT split_part(name, '.', 2) || '`' FROM pg_settings
          WHERE name LIKE 'parallel\_apply.%' AND name NOT LIKE '%failpoint%'
          UNION SELECT proname || '(' FROM pg_proc
          WHERE pronamespace = 'parallel_apply'::regnamespace AND proname NOT LIKE '\_%'
          UNION SELECT column_name || '`' FROM information_schema.columns
          WHERE table_schema = 'parallel_apply'",
    );

    let missing =
        Vec::from_iter(names.iter().filter(|name| !reference.contains(&format!("`{name}"))));
    assert!(names.len() > 70 && missing.is_empty(), "{missing:?} of {}", names.len());
}
