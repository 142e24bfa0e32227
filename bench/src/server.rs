//! A server that is restarted for each run, with just the settings of that run.

use std::fs;
use std::ops::Deref;

use pg_test::{Config, Database, Node, Shutdown};

pub type Settings = Vec<(&'static str, &'static str)>;

pub const PRELOAD: (&str, &str) = ("shared_preload_libraries", "parallel_apply");

pub struct Server(Node);

impl Server {
    /// Commits are as durable as by default. Checkpoints and autovacuum stay out of the short runs,
    /// where they would hit one side by chance.
    pub fn start(name: &str) -> Self {
        let config = Config::default()
            // An active-active pair needs distinct system identifiers.
            .initdb(&[])
            .set("shared_buffers", "512MB")
            .set("min_wal_size", "2GB")
            .set("max_wal_size", "16GB")
            .set("checkpoint_timeout", "1h")
            .set("autovacuum", "off")
            .set("max_worker_processes", 64)
            .set("max_replication_slots", 16)
            .set("wal_retrieve_retry_interval", "100ms")
            .set("wal_level", if name == "publisher" { "logical" } else { "replica" })
            // Only the sessions that are measured wait for a subscriber.
            .set("synchronous_commit", "local");
        Self(Node::start(name, config))
    }

    /// Also empties the buffers, so that no run inherits a warmer server than another.
    pub fn restart_with(&self, settings: &Settings) {
        let lines: String =
            settings.iter().map(|(name, value)| format!("{name} = '{value}'\n")).collect();
        self.stop(Shutdown::Fast);
        fs::write(self.data_dir().join("postgresql.auto.conf"), lines)
            .expect("the data directory is writable");
        self.start_again();
    }

    /// Creates a database, and leaves it vacuumed, as if it had been in use for a while.
    pub fn load(&self, name: &str, script: &str) -> Database {
        let database = self.create_database(name, "");
        database.psql(&format!("{script}; VACUUM (FREEZE, ANALYZE)"));
        database
    }

    pub fn copy_database(&self, template: &str, name: &str) -> Database {
        self.create_database(name, &format!("TEMPLATE {template} STRATEGY file_copy"))
    }

    pub fn drop_database(&self, name: &str) {
        self.execute(&format!("DROP DATABASE {name} WITH (FORCE)"));
    }
}

impl Deref for Server {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}
