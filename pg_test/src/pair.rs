//! The usual set-up: one publisher and one subscriber.

use crate::{Config, Node, Subscription, SubscriptionBuilder};

/// A publisher and a subscriber.
pub struct Pair {
    /// The subscriber. It is dropped first, so that its log does not end in a lost connection.
    pub subscriber: Node,
    /// The publisher.
    pub publisher: Node,
}

impl Pair {
    /// A stock publisher, and a subscriber that preloads the extension.
    #[track_caller]
    pub fn start() -> Self {
        Self::with(Config::stock(), Config::preloaded())
    }

    /// Two nodes of the caller's choice.
    #[track_caller]
    pub fn with(publisher: Config, subscriber: Config) -> Self {
        Self {
            publisher: Node::start("publisher", publisher),
            subscriber: Node::start("subscriber", subscriber),
        }
    }

    /// Runs `sql` on the publisher, then on the subscriber.
    #[track_caller]
    pub fn execute_on_both(&self, sql: &str) {
        self.publisher.execute(sql);
        self.subscriber.execute(sql);
    }

    /// Creates pgbench's tables on both, and fills them on the publisher.
    #[track_caller]
    pub fn init_pgbench(&self, scale: u32) {
        let scale = format!("--scale={scale}");
        self.publisher.pgbench(&["-i", "-I", "dtGp", &scale]);
        self.subscriber.pgbench(&["-i", "-I", "dtp"]);
    }

    /// Begins to describe a subscription named `sub` between the two.
    pub fn subscription(&self) -> SubscriptionBuilder {
        Subscription::builder("sub", &self.publisher, &self.subscriber)
    }
}
