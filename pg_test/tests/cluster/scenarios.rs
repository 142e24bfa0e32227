//! The workloads in `pg_test/scenarios`, each applied four ways and compared with stock apply.
//!
//! A scenario is psql input, divided by these lines:
//!
//! | Line | Meaning |
//! |---|---|
//! | `-- options: ...` | parameters for `CREATE SUBSCRIPTION` |
//! | `-- publication: ...` | the rest of `CREATE PUBLICATION`, if not `FOR ALL TABLES` |
//! | `-- @both`, `-- @publisher-setup`, `-- @subscriber-setup` | runs before subscribing |
//! | `-- @publisher` | runs once the tables are copied |
//! | `-- @subscriber` | runs on each subscriber once it has caught up |

use std::fs;

use pg_test::{Config, Database, Node, Subscription, assert_same_data};

use crate::support::{flush_wal, streaming_publisher};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios");

/// How one subscriber gets the workload.
struct Variant {
    name: &'static str,
    backlog: bool,
    groups: &'static str,
}

const VARIANTS: [Variant; 4] = [
    Variant { name: "live_grouped", backlog: false, groups: "on" },
    Variant { name: "live_ungrouped", backlog: false, groups: "off" },
    Variant { name: "backlog_grouped", backlog: true, groups: "on" },
    Variant { name: "backlog_ungrouped", backlog: true, groups: "off" },
];

struct Scenario<'a> {
    options: &'a str,
    publication: &'a str,
    /// Each section's name and script.
    sections: Vec<(&'a str, &'a str)>,
}

impl<'a> Scenario<'a> {
    fn parse(text: &'a str) -> Self {
        let mut parts = text.split("\n-- @");
        let head = parts.next().unwrap();
        let field = |prefix| head.lines().find_map(|line| line.strip_prefix(prefix));
        Self {
            options: field("-- options: ").unwrap_or(""),
            publication: field("-- publication: ").unwrap_or("FOR ALL TABLES"),
            sections: parts.map(|part| part.split_once('\n').unwrap()).collect(),
        }
    }

    fn set_up(&self, database: &Database, section: &str) {
        for (_, script) in self.sections.iter().filter(|(name, _)| ["both", section].contains(name))
        {
            database.psql(script);
        }
    }
}

fn run(name: &str) {
    let text = fs::read_to_string(format!("{DIRECTORY}/{}.sql", name.replace('_', "-"))).unwrap();
    let scenario = Scenario::parse(&text);
    let publisher = Node::start("publisher", streaming_publisher());
    let oracle = Node::start("stock", Config::stock());
    let subscriber = Node::start("subscriber", Config::preloaded());

    scenario.set_up(&publisher, "publisher-setup");
    let describe = |name, database: &Database| {
        scenario.set_up(database, "subscriber-setup");
        Subscription::builder(name, &publisher, database)
            .publication(scenario.publication)
            .with(scenario.options)
            .with("disable_on_error = true")
    };
    let stock = describe("stock", &oracle).stock().create_disabled();
    let parallel = VARIANTS.map(|variant| {
        let database = subscriber.create_database(variant.name, "STRATEGY FILE_COPY");
        let builder = describe(variant.name, &database);
        (builder.option("group_transactions", variant.groups).create_disabled(), variant.backlog)
    });
    let all = || [&stock].into_iter().chain(parallel.iter().map(|(subscription, _)| subscription));
    let backlogs = || parallel.iter().filter(|(_, backlog)| *backlog).map(|(sub, _)| sub);
    all().for_each(Subscription::enable);
    all().for_each(Subscription::wait_for_sync);
    all().for_each(Subscription::wait_for_catch_up);

    for &(section, script) in &scenario.sections {
        match section {
            "both" | "publisher-setup" | "subscriber-setup" => {}
            "publisher" => {
                backlogs().for_each(Subscription::disable);
                publisher.psql(script);
                flush_wal(&publisher);
                backlogs().for_each(Subscription::enable);
                all().for_each(Subscription::wait_for_catch_up);
            }
            "subscriber" => {
                for subscription in all() {
                    subscription.subscriber.psql(script);
                }
            }
            _ => panic!("unknown section @{section}"),
        }
    }

    for (subscription, _) in &parallel {
        eprintln!("comparing {}", subscription.name);
        assert_same_data(&oracle, &subscription.subscriber);
        subscription.assert_no_apply_error();
        subscription.assert_applied_by_extension();
    }
}

macro_rules! scenarios {
    ($($name:ident,)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                run(stringify!($name));
            }
        )*
    };
}

scenarios! {
    ddl_in_streamed_transactions,
    deferrable_keys_renumbered,
    deferred_trigger_and_foreign_keys,
    enum_domain_array_in_binary,
    equal_keys_spelled_differently,
    every_replica_identity,
    generated_columns_recomputed,
    identity_full_duplicate_rows,
    partial_and_expression_unique_indexes,
    partitions_with_other_column_order,
    replica_trigger_audit_order,
    row_filter_and_missing_rows,
    rows_move_between_partitions,
    schema_changes_mid_stream,
    secondary_unique_value_handoff,
    streamed_savepoint_rollbacks,
    subscriber_only_columns,
    truncate_between_batched_inserts,
    two_phase_interleaved_outcomes,
    unchanged_toast_values,
    unique_swap_through_placeholder,
}

#[test]
fn every_file_is_run() {
    for entry in fs::read_dir(DIRECTORY).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_string_lossy().replace('-', "_");
        assert!(NAMES.contains(&name.as_str()), "{name} is missing from the list of scenarios");
    }
}
