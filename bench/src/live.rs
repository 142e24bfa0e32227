//! Replication that is running while clients are measured.

use std::cell::Cell;
use std::io::Write;
use std::process::Command;
use std::thread;

use pg_test::{Background, Config, Database, Node, Subscription, quote_literal};
use tempfile::NamedTempFile;

use crate::lab::Lab;
use crate::schema::{self, Bank};
use crate::server::{PRELOAD, Settings};
use crate::variant::{NAME, Receiver, Variant};

const TEMPLATE: &str = "live";

/// How the two servers are joined, apart from what the variant says.
#[derive(Clone, Default)]
pub struct Topology {
    /// For both servers.
    pub settings: Settings,
    /// Of the subscriptions.
    pub parameters: &'static str,
    pub subscriber_script: String,
    /// Whether the publisher's commits can wait for the subscriber.
    pub is_synchronous: bool,
    /// With it, all schemas are replicated both ways. Without it, only `public` is replicated.
    pub is_bidirectional: bool,
}

/// A database on each server, of which each run gets a copy.
pub struct Templates<'a>(&'a Lab);

impl<'a> Templates<'a> {
    pub fn new(lab: &'a Lab, tables: &str) -> Self {
        Self::with_subscriber_script(lab, tables, "")
    }

    /// For a script that is the same in all runs, and too slow to repeat as part of a [`Topology`].
    pub fn with_subscriber_script(lab: &'a Lab, tables: &str, script: &str) -> Self {
        let tables = format!("{}; {tables}", schema::MARKER);
        let copy = format!("{tables}; {script}");
        thread::scope(|scope| {
            for (server, script) in [(&lab.publisher, &tables), (&lab.subscriber, &copy)] {
                scope.spawn(|| {
                    server.restart_with(&vec![]);
                    server.load(TEMPLATE, script)
                });
            }
        });
        Self(lab)
    }

    /// Starts replicating, and returns once a transaction has gone through.
    pub fn connect(&self, variant: &Variant, topology: &Topology) -> Live<'a> {
        assert!(!variant.is_alone, "only a backlog can be stored first");
        let lab = self.0;
        let mut publisher = [variant.publisher_settings(), topology.settings.clone()].concat();
        let mut subscriber = [variant.subscriber_settings(), topology.settings.clone()].concat();
        if topology.is_synchronous {
            publisher.push(("synchronous_standby_names", NAME));
        }
        if topology.is_bidirectional {
            publisher.push(PRELOAD);
            subscriber.push(("wal_level", "logical"));
        }
        let [source, mut target] = thread::scope(|scope| {
            let sides = [(&lab.publisher, publisher), (&lab.subscriber, subscriber)];
            let threads = sides.map(|(server, settings)| {
                scope.spawn(move || {
                    let database = server.copy_database(TEMPLATE, NAME);
                    server.restart_with(&settings);
                    database
                })
            });
            threads.map(|thread| thread.join().expect("the server restarts"))
        });

        let (mut subscriptions, mut standby) = (Vec::new(), None);
        if variant.receiver == Receiver::PhysicalStandby {
            let node = lab.publisher.start_standby(NAME, Config::default());
            target = node.sibling(NAME);
            standby = Some(node);
        } else {
            target.execute(&topology.subscriber_script);
            subscriptions.push(subscribe(variant, topology, &source, &target));
            if topology.is_bidirectional {
                subscriptions.push(subscribe(variant, topology, &target, &source));
            }
        }
        subscriptions.iter().for_each(Subscription::enable);
        let (is_bidirectional, markers) = (topology.is_bidirectional, Cell::new(0));
        let live = Live { source, target, subscriptions, lab, standby, is_bidirectional, markers };
        live.catch_up();
        live
    }
}

impl Drop for Templates<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.0.publisher.drop_database(TEMPLATE);
            self.0.subscriber.drop_database(TEMPLATE);
        }
    }
}

fn subscribe(
    variant: &Variant,
    topology: &Topology,
    from: &Database,
    to: &Database,
) -> Subscription {
    let tables = if topology.is_bidirectional { "ALL TABLES" } else { "TABLES IN SCHEMA public" };
    from.execute(&format!("CREATE PUBLICATION {NAME} FOR {tables}"));
    from.execute(&format!("SELECT pg_create_logical_replication_slot('{NAME}', 'pgoutput')"));
    variant.subscribe(from, to, "", topology.parameters)
}

pub struct Live<'a> {
    pub source: Database,
    pub target: Database,
    pub subscriptions: Vec<Subscription>,
    lab: &'a Lab,
    standby: Option<Node>,
    is_bidirectional: bool,
    markers: Cell<u32>,
}

impl Live<'_> {
    /// Waits until all that has been committed so far is applied.
    pub fn catch_up(&self) {
        self.send_marker(&self.source, &self.target);
        if self.is_bidirectional {
            self.send_marker(&self.target, &self.source);
        }
    }

    fn send_marker(&self, from: &Database, to: &Database) {
        self.markers.update(|count| count + 1);
        let id = self.markers.get();
        from.execute(&format!("INSERT INTO marker VALUES ({id})"));
        to.wait_until(&format!("SELECT count(*) = 1 FROM marker WHERE id = {id}"));
    }

    /// Checks that each subscription applied that many transactions, and takes everything down.
    pub fn finish(self, variant: &Variant, transactions: u64) {
        for subscription in &self.subscriptions {
            variant.assert_did_the_work(subscription, transactions);
        }
        self.subscriptions.iter().for_each(Subscription::remove);
        drop(self.standby);
        self.lab.publisher.drop_database(NAME);
        self.lab.subscriber.drop_database(NAME);
    }
}

/// A timed run of pgbench.
#[derive(Clone, Copy)]
pub struct Clients {
    pub bank: Bank,
    pub count: u32,
    pub seconds: u64,
    pub schema: &'static str,
    pub synchronous_commit: &'static str,
    /// A cap on transactions a second.
    pub rate: Option<u32>,
}

impl Clients {
    pub fn start(self, database: &Database) -> Load {
        let Self { count, seconds, schema, synchronous_commit, .. } = self;
        let options = format!("-c search_path={schema} -c synchronous_commit={synchronous_commit}");
        let mut command = database.command("pgbench");
        command
            .env("PGOPTIONS", options)
            .args([format!("--client={count}"), format!("--time={seconds}")])
            .args(self.rate.map(|rate| format!("--rate={rate}")));
        Load::start(command, &self.bank.script())
    }
}

pub struct Load {
    pgbench: Background,
    _script: NamedTempFile,
}

pub struct Throughput {
    pub transactions: u64,
    pub per_second: f64,
}

impl Load {
    /// One client that runs `statement` a number of times, at `rate` a second.
    pub fn paced(database: &Database, statement: &str, times: u64, rate: u32) -> Self {
        let mut command = database.command("pgbench");
        command.args([format!("--transactions={times}"), format!("--rate={rate}")]);
        Self::start(command, statement)
    }

    /// The same until [`Load::finish`]. It has begun when this returns.
    pub fn steady(database: &Database, statement: &str, rate: u32) -> Self {
        let mut command = database.command("pgbench");
        command.args(["--time=86400".to_owned(), format!("--rate={rate}")]);
        let load = Self::start(command, statement);
        database.wait_until(&format!(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE query = {}",
            quote_literal(statement)
        ));
        load
    }

    fn start(mut pgbench: Command, script: &str) -> Self {
        let mut file = NamedTempFile::new().expect("a temporary file");
        file.write_all(script.as_bytes()).expect("the file is writable");
        pgbench.args(["--no-vacuum", "--protocol=prepared", "--file"]).arg(file.path());
        Self { pgbench: Background::spawn(&mut pgbench), _script: file }
    }

    pub fn is_running(&mut self) -> bool {
        self.pgbench.is_running()
    }

    pub fn wait(self) -> Throughput {
        Throughput::of(&self.pgbench.wait())
    }

    /// Ends a timed run early.
    pub fn finish(self) -> Throughput {
        Throughput::of(&self.pgbench.finish_pgbench())
    }
}

impl Throughput {
    fn of(report: &str) -> Self {
        let figure = |label: &str| -> f64 {
            let rest = report.split_once(label).map_or("", |(_, rest)| rest);
            // With a set number of transactions, the count is printed as "done/planned".
            let word = rest.trim_start().split([' ', '/', '\n']).next();
            let figure = word.and_then(|word| word.parse().ok());
            figure.unwrap_or_else(|| panic!("pgbench did not print {label:?}:\n{report}"))
        };
        Self { transactions: figure("actually processed:") as u64, per_second: figure("tps =") }
    }
}

impl std::fmt::Display for Throughput {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:6.0} TPS", self.per_second)
    }
}
