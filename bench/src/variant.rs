//! The ways to replicate that are compared with each other.

use pg_test::{Database, Subscription, quote_literal};

use crate::server::{PRELOAD, Settings};
use crate::usage;

/// The name of every publication, subscription and slot in use.
pub const NAME: &str = "bench";

/// The tag of a variant that retains dead tuples.
pub const RETAIN: &str = "retain";

const SET_ASIDE: &str = "set-aside";

/// The log table of a variant that sets transactions aside.
pub const LOG: &str = "apply_log";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receiver {
    /// PostgreSQL's own apply, on a server without the library.
    Stock,
    Workers(u32),
    /// A client that drops what it reads.
    Sink,
    PhysicalStandby,
    /// No replication, but so many threads that read from the disk.
    Readers(u32),
}

#[derive(Clone)]
pub struct Variant {
    pub receiver: Receiver,
    /// Without it, the publisher does not load the library.
    pub batch_sends: bool,
    /// Whether a backlog's stream is stored first, and replayed while the publisher is idle.
    pub is_alone: bool,
    /// Runs on the subscriber, before the subscription is created.
    script: String,
    tags: Vec<&'static str>,
    options: Settings,
    /// Each has a table, a name and a value.
    table_options: Vec<[&'static str; 3]>,
}

impl Variant {
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            batch_sends: false,
            is_alone: false,
            script: String::new(),
            tags: Vec::new(),
            options: Vec::new(),
            table_options: Vec::new(),
        }
    }

    pub fn stock() -> Self {
        Self::new(Receiver::Stock)
    }

    pub fn workers(count: u32) -> Self {
        Self::new(Receiver::Workers(count))
    }

    pub fn batched(self) -> Self {
        Self { batch_sends: true, ..self }.tagged("batch")
    }

    /// Times apply alone. It suits any backlog, and either kind of apply.
    pub fn alone(self) -> Self {
        Self { is_alone: true, ..self }.tagged("alone")
    }

    pub fn ungrouped(self) -> Self {
        self.option("group_transactions", "off").tagged("ungrouped")
    }

    pub fn without_read_ahead(self) -> Self {
        self.option("read_ahead", "off").tagged("no-read-ahead")
    }

    /// Retains dead tuples, with which `auto` forms no groups.
    pub fn retaining(self) -> Self {
        self.option("retain_dead_tuples", "on").tagged(RETAIN)
    }

    pub fn last_update_wins(self) -> Self {
        self.retaining().option("conflict_resolution", "last_update_wins").tagged("wins")
    }

    pub fn grouped(self) -> Self {
        self.option("group_transactions", "on").tagged("grouped")
    }

    pub fn setting_aside(self) -> Self {
        self.option("on_error", "set_aside").option("max_set_aside", "1000000").tagged(SET_ASIDE)
    }

    /// Has `script` change the subscriber's database first.
    pub fn after(self, script: String) -> Self {
        Self { script, ..self }
    }

    /// Sets one of the extension's options on the subscription.
    pub fn option(mut self, name: &'static str, value: &'static str) -> Self {
        self.options.push((name, value));
        self
    }

    /// Sets one of the extension's options on a table.
    pub fn table_option(
        mut self,
        table: &'static str,
        name: &'static str,
        value: &'static str,
    ) -> Self {
        self.table_options.push([table, name, value]);
        self
    }

    /// Adds to the name. A workload may look for its own tags with [`Variant::has`].
    pub fn tagged(mut self, tag: &'static str) -> Self {
        self.tags.push(tag);
        self
    }

    pub fn has(&self, tag: &str) -> bool {
        self.tags.contains(&tag)
    }

    pub fn name(&self) -> String {
        let receiver = match self.receiver {
            Receiver::Stock => "stock".to_owned(),
            Receiver::Workers(count) => format!("{count}w"),
            Receiver::Sink => "limit".to_owned(),
            Receiver::PhysicalStandby => "physical".to_owned(),
            Receiver::Readers(count) => format!("{count}r"),
        };
        self.tags.iter().fold(receiver, |name, tag| format!("{name}+{tag}"))
    }

    pub fn uses_extension(&self) -> bool {
        matches!(self.receiver, Receiver::Workers(_))
    }

    pub fn uses_log(&self) -> bool {
        self.has(SET_ASIDE)
    }

    pub fn publisher_settings(&self) -> Settings {
        if self.batch_sends { vec![PRELOAD, ("parallel_apply.batch_sends", "on")] } else { vec![] }
    }

    pub fn subscriber_settings(&self) -> Settings {
        let preload = self.uses_extension().then_some(PRELOAD);
        // A recording answers no ping, and apply can go on for long after it has read the end.
        let patience = self.is_alone.then_some(("wal_receiver_timeout", "0"));
        let commit_times = self.has(RETAIN).then_some(("track_commit_timestamp", "on"));
        [preload, patience, commit_times].into_iter().flatten().collect()
    }

    /// Creates a disabled subscription to the slot and the publication that `from` has already.
    ///
    /// `route` is appended to the connection string.
    pub fn subscribe(
        &self,
        from: &Database,
        to: &Database,
        route: &str,
        parameters: &str,
    ) -> Subscription {
        self.create_subscription(from, to, route, &format!("copy_data = false, {parameters}"))
    }

    /// As [`Variant::subscribe`], with every table still to be copied.
    pub fn subscribe_and_copy(&self, from: &Database, to: &Database, route: &str) -> Subscription {
        self.create_subscription(from, to, route, "copy_data = true, streaming = parallel")
    }

    fn create_subscription(
        &self,
        from: &Database,
        to: &Database,
        route: &str,
        parameters: &str,
    ) -> Subscription {
        let mut session = to.session();
        session.execute(&self.script);
        session.execute(&format!(
            "CREATE SUBSCRIPTION {NAME} CONNECTION {} PUBLICATION {NAME}
             WITH (enabled = false, create_slot = false, {parameters})",
            quote_literal(&format!("{} {route}", from.conninfo()))
        ));
        // With many tables, this has taken enough CPU time to spoil a measurement.
        usage::close(session);
        let subscription = Subscription::named(NAME, from, to);
        if let Receiver::Workers(count) = self.receiver {
            to.execute("CREATE EXTENSION parallel_apply");
            subscription.set_workers(count);
            if self.uses_log() {
                to.execute(&format!("SELECT parallel_apply.create_log('{NAME}', '{LOG}')"));
            }
            for (name, value) in &self.options {
                subscription.set_option(name, value);
            }
            for option in &self.table_options {
                let arguments = option.map(quote_literal).join(", ");
                to.execute(&format!("SELECT parallel_apply.set_table_option({arguments})"));
            }
        }
        subscription
    }

    /// Fails after an apply error, or if the extension was to apply `transactions` and has not.
    pub fn assert_did_the_work(&self, subscription: &Subscription, transactions: u64) {
        if self.uses_extension() {
            subscription.assert_applied_by_extension();
            subscription.wait_for_status(&format!(
                "transactions + transactions_set_aside >= {transactions}"
            ));
        }
        subscription.assert_no_apply_error();
    }
}
