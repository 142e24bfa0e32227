//! A publisher and two subscribers that have yet to subscribe. Stock's copy says what ours must be.

use std::rc::Rc;

use pg_test::{Config, Database, Node, Subscription, SubscriptionBuilder, assert_same_data};

use super::leftovers::{catalog, wait_for_no_leftovers};
use super::report::Report;
use super::rig::{splitting, wait_for_copies};

pub struct Trio {
    pub parallel: Database,
    pub stock: Database,
    pub publisher: Database,
    nodes: Rc<[Node; 3]>,
}

impl Trio {
    pub fn start() -> Self {
        Self::with(Config::stock(), |subscriber| subscriber)
    }

    /// `adjust` is for both subscribers.
    pub fn with(publisher: Config, adjust: impl Fn(Config) -> Config) -> Self {
        let subscriber = |name, config: Config| {
            let config = config
                .set("autovacuum", "off")
                .set("max_sync_workers_per_subscription", 4)
                .set("log_line_prefix", "%m [%p] %e ");
            Node::start(name, adjust(config))
        };
        let nodes = [
            subscriber("parallel", splitting()),
            subscriber("stock", Config::stock()),
            Node::start("publisher", publisher.set("max_wal_senders", 64)),
        ];
        let [parallel, stock, publisher] = nodes.each_ref().map(|node| Database::clone(node));
        Self { parallel, stock, publisher, nodes: Rc::new(nodes) }
    }

    /// New databases of the same servers, in the encodings `from` and `to`.
    pub fn in_encodings(&self, name: &str, from: &str, to: &str) -> Self {
        let create = |database: &Database, encoding| {
            database.create_database(name, &format!("TEMPLATE template0 ENCODING {encoding}"))
        };
        Self {
            parallel: create(&self.parallel, to),
            stock: create(&self.stock, to),
            publisher: create(&self.publisher, from),
            nodes: Rc::clone(&self.nodes),
        }
    }

    pub fn execute_on_subscribers(&self, sql: &str) {
        self.stock.execute(sql);
        self.parallel.execute(sql);
    }

    pub fn execute_on_all(&self, sql: &str) {
        self.publisher.execute(sql);
        self.execute_on_subscribers(sql);
    }

    /// Creates stock's subscription and then ours, both disabled.
    pub fn subscribe(
        &self,
        adjust: impl Fn(SubscriptionBuilder) -> SubscriptionBuilder,
    ) -> [Subscription; 2] {
        let database = self.publisher.query("SELECT current_database()");
        let builder = |side, subscriber| {
            let name = format!("{side}_{database}");
            adjust(Subscription::builder(&name, &self.publisher, subscriber))
        };
        [
            builder("stock", &self.stock).stock().create_disabled(),
            builder("parallel", &self.parallel).create_disabled(),
        ]
    }

    /// [`Trio::subscribe`] and [`Trio::assert_same_copies`].
    #[track_caller]
    pub fn copy(&self, adjust: impl Fn(SubscriptionBuilder) -> SubscriptionBuilder) {
        self.assert_same_copies(&self.subscribe(adjust));
    }

    /// Enables both, and fails unless they end with the same catalog, and the same rows in `public`.
    #[track_caller]
    pub fn assert_same_copies(&self, subscriptions: &[Subscription; 2]) {
        for subscription in subscriptions {
            subscription.alter("SET (disable_on_error = true)");
            subscription.enable();
        }
        subscriptions.iter().for_each(wait_for_copies);
        wait_for_no_leftovers(&subscriptions[1]);
        assert_same_data(&self.stock, &self.parallel);
        assert_eq!(catalog(&self.parallel), catalog(&self.stock));
    }

    #[track_caller]
    pub fn report(&self, table: &str) -> Report {
        Report::of(self.parallel.log(), table)
    }

    /// Fails unless the rows of each subscribed table but `exceptions` came through copy workers.
    #[track_caller]
    pub fn assert_split_all_but(&self, exceptions: &[&str]) {
        for table in self.tables() {
            if !exceptions.iter().any(|name| table.strip_prefix("public.") == Some(name)) {
                let report = self.report(&table);
                assert!(report.rows > 0 && report.has_workers, "{table}: {report:?}");
            }
        }
    }

    /// The subscribed tables, as the log names them.
    pub fn tables(&self) -> Vec<String> {
        self.parallel.rows(
            "SELECT nspname || '.' || relname
             FROM pg_subscription_rel JOIN pg_class c ON c.oid = srrelid
               JOIN pg_namespace n ON n.oid = relnamespace",
        )
    }
}
