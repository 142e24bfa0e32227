//! The life of one server.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::config::setting_line;
use crate::database::HOST;
use crate::{Config, Database, Installation, Log, Port, Signal, run, scratch, signal, wait_until};

/// Log text that no test provokes on purpose: a failed assertion, or a process that crashed.
const CRASH_SIGNS: [&str; 4] = ["TRAP: ", "by signal 6:", "by signal 7:", "by signal 11:"];

/// What a failed test shows of each server.
const DIAGNOSTICS: [&str; 4] = [
    "SELECT json_strip_nulls(to_json(s)) FROM parallel_apply.status s",
    "SELECT json_strip_nulls(to_json(w)) FROM parallel_apply.workers w",
    "SELECT application_name, state, sent_lsn, flush_lsn, replay_lsn, pg_current_wal_lsn()
     FROM pg_stat_replication",
    "SELECT pid, backend_type, wait_event_type, wait_event, pg_blocking_pids(pid), left(query, 80)
     FROM pg_stat_activity
     WHERE datname IS NOT NULL AND pid <> pg_backend_pid()",
];

/// The ways to stop a server, as in `pg_ctl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Ends all sessions, then writes a checkpoint.
    Fast,
    /// Like a crash: WAL that is still in memory is lost.
    Immediate,
}

/// A cluster and its server. Dropping it stops the one and removes the other.
///
/// It dereferences to its `postgres` database, entered as the superuser.
pub struct Node {
    name: String,
    database: Database,
    postmaster: Mutex<Option<Child>>,
    directory: TempDir,
    _port: Port,
}

impl Node {
    /// Makes a cluster and starts it. `name` labels it in failure reports.
    #[track_caller]
    pub fn start(name: &str, config: Config) -> Self {
        let node = Self::create(name, config);
        node.start_again();
        node
    }

    /// Makes a cluster without starting it.
    #[track_caller]
    pub fn create(name: &str, config: Config) -> Self {
        let installation = config.installation.clone();
        let node = Self::empty(name, installation.unwrap_or_else(Installation::under_test));
        match &config.initdb_arguments {
            Some(arguments) => node.installation().initdb(&node.data_dir(), arguments),
            None => node.installation().copy_template(&node.data_dir(), node.port()),
        }
        node.configure(&config);
        node
    }

    /// Starts a physical standby of this node, with this node's settings and those of `config`.
    ///
    /// `name` is also its `application_name`.
    #[track_caller]
    pub fn start_standby(&self, name: &str, config: Config) -> Self {
        let standby = Self::empty(name, self.installation().clone());
        let conninfo = format!("{} application_name={name}", self.conninfo());
        run(self
            .installation()
            .server_command("pg_basebackup")
            .args(["--no-sync", "--checkpoint=fast", "--write-recovery-conf"])
            .args(["--dbname", &conninfo, "--pgdata"])
            .arg(standby.data_dir()));
        standby.configure(&config);
        standby.start_again();
        standby
    }

    fn empty(name: &str, installation: Installation) -> Self {
        let directory = scratch::directory(name);
        let port = Port::reserve();
        let log = Log::new(directory.path().join("log"));
        File::create(log.path()).expect("the node's directory is writable");
        Self {
            name: name.to_owned(),
            database: Database::initial(installation, log, port.number()),
            postmaster: Mutex::new(None),
            directory,
            _port: port,
        }
    }

    fn configure(&self, config: &Config) {
        let address = Config::default()
            .set("listen_addresses", HOST)
            .set("port", self.port())
            .set("unix_socket_directories", "")
            .set("log_line_prefix", "%m [%p] %b: ");
        self.append_to("postgresql.conf", &address.lines(self.major()));
        self.append_to("postgresql.conf", &config.lines(self.major()));
    }

    /// The data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Appends `text` to a file in the data directory, creating it if need be.
    pub fn append_to(&self, file: &str, text: &str) {
        let path = self.data_dir().join(file);
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .expect("the data directory is writable");
        scratch::give_to_server_user(&path);
    }

    /// Changes a setting in `postgresql.conf`, for the next reload or start.
    pub fn set(&self, name: &str, value: impl Display) {
        self.append_to("postgresql.conf", &setting_line(name, value));
    }

    /// Reloads the configuration, and waits until new sessions have it.
    #[track_caller]
    pub fn reload(&self) {
        let asked = self.query("SELECT statement_timestamp() FROM pg_reload_conf()");
        self.wait_for_new_backend(&format!("SELECT pg_conf_load_time() > '{asked}'"), "t");
    }

    /// Has the server reload its configuration. Unlike [`Node::reload`], it needs no connection.
    pub fn request_reload(&self) {
        if let Some(pid) = self.postmaster_pid() {
            signal(pid, Signal::SIGHUP);
        }
    }

    /// Limits the address space of each process that the server starts from now on, or lifts the
    /// limit. An allocation beyond it fails, as on a machine that does not overcommit memory.
    #[track_caller]
    pub fn limit_address_space(&self, bytes: Option<u64>) {
        let pid = self.postmaster_pid().expect("the server runs");
        let soft_limit = bytes.map_or("unlimited".to_owned(), |bytes| bytes.to_string());
        run(scratch::as_server_user(&mut Command::new("prlimit"))
            .args([format!("--pid={pid}"), format!("--as={soft_limit}:")]));
    }

    /// Starts the stopped server, and waits until it accepts connections.
    #[track_caller]
    pub fn start_again(&self) {
        assert!(!self.is_running(), "{} is running already", self.name);
        let log = File::options().append(true).open(self.log().path());
        let postmaster = self
            .installation()
            .server_command("postgres")
            .arg("-D")
            .arg(self.data_dir())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log.expect("the log is writable"))
            .process_group(0)
            .spawn();
        *self.postmaster.lock() = Some(postmaster.expect("postgres starts"));
        wait_until("the server to start", || {
            assert!(self.is_running(), "{} failed to start", self.name);
            self.try_query("").is_ok()
        });
    }

    /// Stops the server if it runs, and waits until it is gone.
    #[track_caller]
    pub fn stop(&self, mode: Shutdown) {
        self.request_stop(mode);
        wait_until("the server to stop", || !self.is_running());
    }

    /// Stops the server and starts it again.
    #[track_caller]
    pub fn restart(&self, mode: Shutdown) {
        self.stop(mode);
        self.start_again();
    }

    fn request_stop(&self, mode: Shutdown) {
        let request = match mode {
            Shutdown::Fast => Signal::SIGINT,
            Shutdown::Immediate => Signal::SIGQUIT,
        };
        if let Some(pid) = self.postmaster_pid() {
            signal(pid, request);
        }
    }

    /// Promotes a standby, and waits until it takes writes.
    #[track_caller]
    pub fn promote(&self) {
        // A statement that waited would hold a snapshot, and so hold up the replay that it waits for.
        self.execute("SELECT pg_promote(wait => false)");
        self.wait_until("SELECT NOT pg_is_in_recovery()");
    }

    /// Whether the postmaster is alive.
    pub fn is_running(&self) -> bool {
        self.postmaster_pid().is_some()
    }

    /// The postmaster's process id, while it is alive.
    pub fn postmaster_pid(&self) -> Option<u32> {
        let mut postmaster = self.postmaster.lock();
        let child = postmaster.as_mut()?;
        matches!(child.try_wait(), Ok(None)).then(|| child.id())
    }

    fn report(&self) {
        eprintln!("---- {}: PostgreSQL {} ----", self.name, self.major());
        // Taken first, since the queries below may add errors of their own.
        let tail = self.log().tail(40);
        for sql in DIAGNOSTICS {
            // A server that is down, or lacks the extension, has nothing to say.
            match self.try_query(&format!("SET statement_timeout = '5s'; {sql}")) {
                Ok(rows) if !rows.is_empty() => eprintln!("{rows}"),
                _ => {}
            }
        }
        eprintln!("{tail}");
        if let Some(directory) = env::var_os("PARALLEL_APPLY_LOG_DIR") {
            self.keep_log(Path::new(&directory));
        }
    }

    fn keep_log(&self, directory: &Path) {
        let test = thread::current().name().unwrap_or("").replace("::", ".");
        let copy = directory.join(format!("{test}.{}.log", self.name));
        match fs::create_dir_all(directory).and_then(|()| fs::copy(self.log().path(), &copy)) {
            Ok(_) => eprintln!("the whole log is in {}", copy.display()),
            Err(error) => eprintln!("could not write {}: {error}", copy.display()),
        }
    }
}

impl Deref for Node {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The server recovers from a crash, so a test could pass without noticing one.
        let log = self.log().text();
        let crashed = CRASH_SIGNS.iter().any(|sign| log.contains(sign));
        if crashed || thread::panicking() {
            self.report();
        }
        self.request_stop(Shutdown::Immediate);
        if let Some(postmaster) = self.postmaster.get_mut() {
            // This fails only if there is nothing left to wait for.
            let _ = postmaster.wait();
        }
        assert!(!crashed || thread::panicking(), "a process of {} crashed", self.name);
    }
}
