//! Two subscribers of one publisher. The one without the extension says what the other must do.

use pg_test::{Config, Log, Node, Subscription, assert_same_data};

use crate::support::streaming_publisher;

pub struct Twins {
    pub parallel: Subscription,
    pub stock: Subscription,
    _subscribers: [Node; 2],
    pub publisher: Node,
}

impl Twins {
    /// Runs the set-up scripts, and subscribes twice with `parameters` and `disable_on_error`.
    pub fn start(publisher_setup: &str, subscriber_setup: &str, parameters: &str) -> Self {
        Self::with(Config::stock(), publisher_setup, subscriber_setup, parameters)
    }

    /// [`Twins::start`], with `config` for both subscribers.
    pub fn with(
        config: Config,
        publisher_setup: &str,
        subscriber_setup: &str,
        parameters: &str,
    ) -> Self {
        // With the SQLSTATE as the only prefix, equal reports are equal text.
        let subscriber = |name, config: Config| {
            let node = Node::start(name, config.set("log_line_prefix", "%e "));
            node.psql(subscriber_setup);
            node
        };
        let publisher = Node::start("publisher", streaming_publisher());
        publisher.psql(publisher_setup);
        let subscribers =
            [subscriber("parallel", config.clone().preload()), subscriber("stock", config)];
        let subscribe = |name, subscriber| {
            Subscription::builder(name, &publisher, subscriber)
                .with("disable_on_error = true")
                .with(parameters)
        };
        Self {
            parallel: subscribe("parallel", &subscribers[0]).create(),
            stock: subscribe("stock", &subscribers[1]).stock().create(),
            _subscribers: subscribers,
            publisher,
        }
    }

    pub fn both(&self) -> [&Subscription; 2] {
        [&self.stock, &self.parallel]
    }

    pub fn execute_on_subscribers(&self, sql: &str) {
        for subscription in self.both() {
            subscription.subscriber.execute(sql);
        }
    }

    /// Fails unless both catch up with the same data.
    #[track_caller]
    pub fn assert_agree(&self) {
        for subscription in self.both() {
            subscription.wait_for_catch_up();
        }
        assert_same_data(&self.stock.subscriber, &self.parallel.subscriber);
        self.parallel.assert_applied_by_extension();
    }

    /// Fails unless `change` stops both with the same error, which must mention `expected`.
    /// Then has both skip it.
    #[track_caller]
    pub fn assert_same_error(&self, change: &str, expected: &str) {
        let logs = self.both().map(|twin| (twin, twin.subscriber.log().from_now()));
        self.publisher.psql(change);
        let [stock, parallel] = logs.map(|(twin, log)| {
            log.wait_for("has been disabled because of an error");
            reports(twin, &log, "ERROR:").pop().expect("an error is logged")
        });
        assert!(stock.contains(expected), "{stock}");
        assert_eq!(parallel, stock);
        assert_same_data(&self.stock.subscriber, &self.parallel.subscriber);

        for subscription in self.both() {
            subscription.alter(&format!("SKIP (lsn = '{}')", finish_lsn(&stock)));
            subscription.enable();
        }
        for subscription in self.both() {
            subscription.wait_for_catch_up();
        }
    }
}

/// The reports whose first line contains `text`, each with its DETAIL, HINT and CONTEXT.
///
/// Local transaction ids and the subscription's OID are left out, since they differ between servers.
pub fn reports(subscription: &Subscription, log: &Log, text: &str) -> Vec<String> {
    let oid = subscription.subscriber.query(&subscription.select("oid", "pg_subscription"));
    let mut reports = Vec::<String>::new();
    for line in log.text().replace(&format!("\"pg_{oid}\""), "\"pg_N\"").lines() {
        let continues = line.starts_with('\t')
            || ["DETAIL:", "HINT:", "CONTEXT:"].iter().any(|field| line.contains(field));
        let line = match line.split_once(" in transaction ") {
            Some((before, after)) if !line.contains("processing remote data") => {
                format!("{before} in transaction N{}", after.trim_start_matches(char::is_numeric))
            }
            _ => line.to_owned(),
        };
        match reports.last_mut() {
            Some(report) if continues => *report += &format!("\n{line}"),
            _ => reports.push(line),
        }
    }
    reports.retain(|report| report.lines().next().is_some_and(|line| line.contains(text)));
    reports
}

/// The LSN that an error's CONTEXT tells the user to skip.
#[track_caller]
pub fn finish_lsn(report: &str) -> &str {
    let (_, rest) = report.split_once("finished at ").expect("the CONTEXT has an LSN");
    rest.split_whitespace().next().unwrap()
}
