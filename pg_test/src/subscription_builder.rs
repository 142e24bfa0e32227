//! Creating a subscription.

use std::fmt::Display;

use crate::{Database, Subscription, quote_ident, quote_literal};

/// A subscription that is yet to be created: by default to all tables, with four workers.
#[must_use]
pub struct SubscriptionBuilder {
    subscription: Subscription,
    publication: String,
    conninfo: String,
    parameters: Vec<String>,
    workers: Option<u32>,
    log: Option<String>,
    options: Vec<(String, String)>,
}

impl Subscription {
    /// Begins to describe a new subscription. `name` must be unique on the publisher's server.
    pub fn builder(name: &str, publisher: &Database, subscriber: &Database) -> SubscriptionBuilder {
        let subscription = Self::named(name, publisher, subscriber);
        SubscriptionBuilder {
            publication: "FOR ALL TABLES".to_owned(),
            conninfo: subscription.publisher.conninfo(),
            parameters: vec!["enabled = false".to_owned()],
            workers: Some(4),
            log: None,
            options: Vec::new(),
            subscription,
        }
    }
}

impl SubscriptionBuilder {
    /// Sets the rest of `CREATE PUBLICATION`. The publication has the subscription's name.
    pub fn publication(mut self, definition: &str) -> Self {
        definition.clone_into(&mut self.publication);
        self
    }

    /// Appends to the connection string, such as `password=secret` or the port of a proxy.
    pub fn conninfo(mut self, more: &str) -> Self {
        self.conninfo = format!("{} {more}", self.conninfo);
        self
    }

    /// Adds parameters of `CREATE SUBSCRIPTION`, such as `binary = true, origin = none`.
    pub fn with(mut self, parameters: &str) -> Self {
        if !parameters.is_empty() {
            self.parameters.push(parameters.to_owned());
        }
        self
    }

    /// Sets the number of workers.
    pub fn workers(mut self, workers: u32) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Leaves the subscription as PostgreSQL makes it, and does not create the extension.
    pub fn stock(mut self) -> Self {
        self.workers = None;
        self
    }

    /// Creates a log table of that name for it.
    pub fn log(mut self, table: &str) -> Self {
        self.log = Some(table.to_owned());
        self
    }

    /// Sets one of the extension's options. They are set in this order, after the workers and the log.
    pub fn option(mut self, name: &str, value: impl Display) -> Self {
        self.options.push((name.to_owned(), value.to_string()));
        self
    }

    /// Creates the subscription, and waits until it has copied its tables and is applying.
    #[track_caller]
    pub fn create(self) -> Subscription {
        let parallel = self.workers.is_some_and(|workers| workers > 0);
        let subscription = self.create_disabled();
        subscription.enable();
        subscription.wait_for_sync();
        if parallel {
            subscription.wait_for_state("applying");
        }
        subscription
    }

    /// Creates the publication, the slot and the subscription, but starts nothing.
    #[track_caller]
    pub fn create_disabled(self) -> Subscription {
        let subscription = self.subscription;
        let name = quote_ident(&subscription.name);
        subscription.publisher.execute(&format!("CREATE PUBLICATION {name} {}", self.publication));
        subscription.subscriber.execute(&format!(
            "CREATE SUBSCRIPTION {name} CONNECTION {} PUBLICATION {name} WITH ({})",
            quote_literal(&self.conninfo),
            self.parameters.join(", ")
        ));
        if let Some(workers) = self.workers {
            subscription.subscriber.execute("CREATE EXTENSION IF NOT EXISTS parallel_apply");
            subscription.set_workers(workers);
        }
        if let Some(table) = &self.log {
            let arguments = [&subscription.name, table].map(|text| quote_literal(text)).join(", ");
            subscription
                .subscriber
                .execute(&format!("SELECT parallel_apply.create_log({arguments})"));
        }
        for (name, value) in &self.options {
            subscription.set_option(name, value);
        }
        subscription
    }
}
