//! Talking to one database of a node.

use std::fmt::Debug;
use std::io::{Seek, Write};
use std::process::Command;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use postgres::error::DbError;
use postgres::{Error, NoTls};

use crate::installation::POSTGRES;
use crate::session::describe;
use crate::{Background, Installation, Log, Session, quote_ident, run, wait_for};

pub(crate) const HOST: &str = "127.0.0.1";

/// The address of a database and the role to use there.
///
/// A value stays good across restarts. Starting a backend costs more than most statements, so calls
/// share a connection, with `DISCARD ALL` between them. What that does not undo, such as setting up
/// a replication origin, needs a [`Database::session`] of its own.
#[derive(Clone, Debug)]
pub struct Database {
    installation: Installation,
    log: Log,
    port: u16,
    name: String,
    user: String,
    /// The connection that calls share, unless one is using it.
    idle: Arc<Mutex<Option<Session>>>,
}

impl Database {
    pub(crate) fn initial(installation: Installation, log: Log, port: u16) -> Self {
        let (name, user) = (POSTGRES.to_owned(), POSTGRES.to_owned());
        Self { installation, log, port, name, user, idle: Arc::default() }
    }

    /// Another database of the same server, which exists already.
    pub fn sibling(&self, name: &str) -> Self {
        Self { name: name.to_owned(), idle: Arc::default(), ..self.clone() }
    }

    /// Creates another database on the same server. `options` ends its `CREATE DATABASE`.
    #[track_caller]
    pub fn create_database(&self, name: &str, options: &str) -> Self {
        self.execute(&format!("CREATE DATABASE {} {options}", quote_ident(name)));
        self.sibling(name)
    }

    /// The same database, entered as another role.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: user.to_owned(), idle: Arc::default(), ..self.clone() }
    }

    /// The server's programs.
    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// The server's major version.
    pub fn major(&self) -> u32 {
        self.installation.major()
    }

    /// The server's port on loopback.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The server's whole log.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// A libpq connection string. Where more is appended to it, the later value of a key wins.
    pub fn conninfo(&self) -> String {
        let escape = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        format!(
            "host={HOST} port={} dbname='{}' user='{}'",
            self.port,
            escape(&self.name),
            escape(&self.user)
        )
    }

    fn client_config(&self) -> postgres::Config {
        let mut config = postgres::Config::new();
        config.host(HOST).port(self.port);
        config.dbname(&self.name).user(&self.user);
        config
    }

    /// Connects, if the server accepts connections.
    pub fn try_session(&self) -> Result<Session, Error> {
        self.client_config().connect(NoTls).map(Session::new)
    }

    /// Connects.
    #[track_caller]
    pub fn session(&self) -> Session {
        match self.try_session() {
            Ok(session) => session,
            Err(error) => panic!("{}: {}", self.conninfo(), describe(&error)),
        }
    }

    /// Closes the connection that calls share, which a smart shutdown would wait for.
    pub fn disconnect(&self) {
        self.idle.lock().take();
    }

    fn take_idle(&self) -> Option<Session> {
        let mut session = self.idle.lock().take()?;
        session.try_rows("").is_ok().then_some(session)
    }

    #[track_caller]
    fn borrow_session(&self) -> Session {
        match self.take_idle() {
            Some(session) => session,
            None => self.session(),
        }
    }

    /// The reset fails in a transaction that was left open, which closing the connection ends.
    fn give_back(&self, mut session: Session) {
        if session.try_rows("DISCARD ALL").is_ok() {
            *self.idle.lock() = Some(session);
        }
    }

    /// Connects, begins a transaction, runs `sql` in it and leaves it open.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> Session {
        let mut session = self.session();
        session.execute(&format!("BEGIN; {sql}"));
        session
    }

    /// See [`Session::execute`].
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    /// See [`Session::query`].
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.rows(sql).join("\n")
    }

    /// [`Database::query`] where the server may be down or may refuse.
    pub fn try_query(&self, sql: &str) -> Result<String, Error> {
        let mut session = self.take_idle().map_or_else(|| self.try_session(), Ok)?;
        let rows = session.try_rows(sql);
        self.give_back(session);
        Ok(rows?.join("\n"))
    }

    /// See [`Session::rows`].
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let mut session = self.borrow_session();
        let rows = session.rows(sql);
        self.give_back(session);
        rows
    }

    /// See [`Session::value`].
    #[track_caller]
    pub fn value<T: FromStr<Err: Debug>>(&self, sql: &str) -> T {
        let mut session = self.borrow_session();
        let value = session.value(sql);
        self.give_back(session);
        value
    }

    /// See [`Session::error`].
    #[track_caller]
    pub fn error(&self, sql: &str) -> DbError {
        self.session().error(sql)
    }

    /// Runs `sql`, and returns the warnings and notices that it raised.
    #[track_caller]
    pub fn notices(&self, sql: &str) -> Vec<DbError> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&notices);
        let client = self
            .client_config()
            .notice_callback(move |notice| sink.lock().push(notice))
            .connect(NoTls);
        Session::new(client.expect("the server accepts connections")).execute(sql);
        notices.lock().clone()
    }

    /// Polls until `sql` returns true.
    #[track_caller]
    pub fn wait_until(&self, sql: &str) {
        self.wait_for(sql, "t");
    }

    /// Polls until `sql` returns `expected`, through errors and restarts.
    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) {
        wait_for(&format!("{expected:?} from: {sql}"), || self.probe(sql, expected));
    }

    /// As [`Database::wait_for`], with a new backend for each poll. One that sees a reloaded setting
    /// was started after the postmaster had told all other processes to reload.
    #[track_caller]
    pub fn wait_for_new_backend(&self, sql: &str, expected: &str) {
        wait_for(&format!("{expected:?} in a new backend from: {sql}"), || {
            self.sibling(&self.name).probe(sql, expected)
        });
    }

    fn probe(&self, sql: &str, expected: &str) -> Result<(), String> {
        match self.try_query(sql) {
            Ok(rows) if rows == expected => Ok(()),
            Ok(rows) => Err(format!("last result: {rows:?}")),
            Err(error) => Err(describe(&error)),
        }
    }

    /// A client program, such as `pg_dump`, that connects to this database.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command
            .env("PGHOST", HOST)
            .env("PGPORT", self.port.to_string())
            .env("PGDATABASE", &self.name)
            .env("PGUSER", &self.user)
            .env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// Feeds `script` to psql, where each statement commits by itself. Stops at the first error.
    #[track_caller]
    pub fn psql(&self, script: &str) -> String {
        let mut input = tempfile::tempfile().expect("a temporary file");
        input
            .write_all(script.as_bytes())
            .and_then(|()| input.rewind())
            .expect("the temporary file is writable");
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "--set=ON_ERROR_STOP=1", "--file=-"]);
        run(psql.stdin(input)).trim_end().to_owned()
    }

    /// Runs pgbench to its end, and returns its report.
    #[track_caller]
    pub fn pgbench(&self, arguments: &[&str]) -> String {
        run(self.command("pgbench").args(arguments))
    }

    /// Starts pgbench in the background.
    #[track_caller]
    pub fn spawn_pgbench(&self, arguments: &[&str]) -> Background {
        Background::spawn(self.command("pgbench").args(arguments))
    }
}
