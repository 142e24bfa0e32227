//! A publisher with two subscribers: the oracle, which runs stock apply, and the extension's.

use fastrand::Rng;
use pg_test::{Config, Installation, Node, Subscription, assert_same_data, assert_same_tables};

use super::chance::{one_in, pick};
use super::schema::{SHARED_AUDIT, Table, Triggers};
use super::workload::Workload;
use crate::copy::Report;
use crate::support::{declare_triggers, flush_wal, streaming_publisher};

const STEPS_BEFORE_COPY: u32 = 300;

pub struct Rig {
    pub parallel: Subscription,
    stock: Subscription,
    table_names: Vec<String>,
    pub subscriber: Node,
    oracle: Node,
    pub publisher: Node,
}

impl Rig {
    /// Creates and fills `tables`, and subscribes with random options. `config` is for the
    /// extension's node.
    pub fn start(rng: &mut Rng, tables: &[Table], two_phase: bool, config: Config) -> Self {
        // Autovacuum would take locks, and so change the history, at times of its own.
        let publisher = streaming_publisher().set("autovacuum", "off");
        let publisher = Node::start("publisher", publisher.installation(Installation::packaged()));
        let oracle = Node::start("stock", Config::stock());
        let subscriber =
            Node::start("subscriber", config.set("parallel_apply.min_parallel_copy_size", 0));
        subscriber.execute("CREATE EXTENSION parallel_apply");
        for table in tables {
            eprintln!("{table:?}");
            publisher.execute(&table.publisher_ddl());
            oracle.execute(&table.subscriber_ddl());
            subscriber.execute(&table.subscriber_ddl());
            if let [_, .., freest] = table.true_declarations() {
                declare_triggers(&subscriber, &table.name, freest);
            }
        }
        let mut history = Workload::new(rng.clone(), &publisher, tables, two_phase);
        history.run(STEPS_BEFORE_COPY);
        history.finish();

        let binary = one_in(rng, 3);
        let common = format!("two_phase = {two_phase}, binary = {binary}, disable_on_error = true");
        let streaming = pick(rng, &["off", "on", "parallel", "parallel"]);
        let groups = pick(rng, &["on", "off"]);
        eprintln!("{common}, streaming = {streaming}, group_transactions = {groups}");
        // Stock's own parallel mode may deadlock on these workloads, so the oracle does without.
        // A walsender of 18 that is short of memory may still send STREAM ABORT, which crashes stock.
        publisher.execute(
            "CREATE ROLE oracle LOGIN SUPERUSER;
             ALTER ROLE oracle SET logical_decoding_work_mem = '1GB'",
        );
        let stock = Subscription::builder("stock", &publisher, &oracle)
            .conninfo("user=oracle")
            .with(&format!("{common}, streaming = off"))
            .stock()
            .create();
        let parallel = Subscription::builder("parallel", &publisher, &subscriber)
            .with(&format!("{common}, streaming = {streaming}"))
            .option("group_transactions", groups)
            .option("memory_limit", pick(rng, &["16MB", "256MB"]))
            .create();
        // Tables are copied side by side, and so in no order.
        if tables.iter().any(|table| table.triggers() == Some(Triggers::Ordered)) {
            for node in [&oracle, &subscriber] {
                node.execute(&format!("TRUNCATE {SHARED_AUDIT}"));
            }
        }
        let table_names = tables.iter().map(|table| table.name.clone()).collect();
        let rig = Self { parallel, stock, table_names, subscriber, oracle, publisher };
        rig.assert_agree();
        for table in tables {
            let report = Report::find(rig.subscriber.log(), &table.name);
            assert_eq!(report.is_none(), table.has_trigger(), "{}: {report:?}", table.name);
        }
        rig
    }

    /// Fails unless both subscribers catch up with the publisher's data, and agree on the rest.
    #[track_caller]
    pub fn assert_agree(&self) {
        self.stock.wait_for_catch_up();
        self.parallel.wait_for_catch_up();
        assert_same_tables(&self.publisher, &self.oracle, &self.table_names);
        assert_same_data(&self.oracle, &self.subscriber);
    }

    /// Ends `workload`, and fails unless the extension has applied all of it without an error.
    #[track_caller]
    pub fn finish(&self, workload: Workload) {
        workload.finish();
        flush_wal(&self.publisher);
        self.assert_agree();
        assert_eq!(self.subscriber.query("SELECT count(*) FROM pg_prepared_xacts"), "0");
        self.parallel.assert_applied_by_extension();
        self.parallel.assert_no_apply_error();
    }
}
