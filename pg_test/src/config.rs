//! What a node is made from.

use std::fmt::Display;

use crate::Installation;

/// The installation, the initdb arguments and the settings of a node.
///
/// The default is the server under test as initdb configures it.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) installation: Option<Installation>,
    pub(crate) initdb_arguments: Option<Vec<String>>,
    /// Lines of `postgresql.conf`, each with the first major version that gets it.
    settings: Vec<(u32, String)>,
}

impl Config {
    /// A small server without the extension that can publish and subscribe, and reacts quickly.
    ///
    /// Its files survive a crash of the server, but not one of the machine.
    pub fn stock() -> Self {
        Self::default()
            .set("wal_level", "logical")
            .set("fsync", "off")
            .set("shared_buffers", "32MB")
            .set("max_prepared_transactions", 20)
            .set("max_worker_processes", 48)
            .set("max_logical_replication_workers", 16)
            .set("max_replication_slots", 32)
            .set_since(18, "max_active_replication_origins", 32)
            .set("max_wal_senders", 32)
            .set_since(18, "io_workers", 1)
            .set("wal_init_zero", "off")
            .set("wal_retrieve_retry_interval", "100ms")
            .set("wal_receiver_status_interval", "1s")
            .set("wal_writer_delay", "20ms")
            .set("statement_timeout", "5min")
            .set("log_checkpoints", "off")
    }

    /// [`Config::stock`] with the extension preloaded.
    pub fn preloaded() -> Self {
        Self::stock().preload()
    }

    /// Preloads the extension.
    pub fn preload(self) -> Self {
        self.set("shared_preload_libraries", "parallel_apply")
    }

    /// Adds a line to `postgresql.conf`. The last value of a setting wins.
    pub fn set(self, name: &str, value: impl Display) -> Self {
        self.set_since(0, name, value)
    }

    /// [`Config::set`], for a setting that servers before version `major` lack.
    fn set_since(mut self, major: u32, name: &str, value: impl Display) -> Self {
        self.settings.push((major, setting_line(name, value)));
        self
    }

    /// Uses another server than the one under test.
    pub fn installation(mut self, installation: Installation) -> Self {
        self.installation = Some(installation);
        self
    }

    /// Runs initdb for this node, with extra `arguments`.
    ///
    /// Other nodes are copies of one cluster with WAL segments of 1 MB, and share its system
    /// identifier but not their OIDs.
    pub fn initdb(mut self, arguments: &[&str]) -> Self {
        self.initdb_arguments = Some(arguments.iter().map(ToString::to_string).collect());
        self
    }

    pub(crate) fn lines(&self, major: u32) -> String {
        let known = self.settings.iter().filter(|(since, _)| *since <= major);
        known.map(|(_, line)| line.as_str()).collect()
    }
}

pub(crate) fn setting_line(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('\'', "''");
    format!("{name} = '{value}'\n")
}
