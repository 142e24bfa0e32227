//! One SQL connection.

use std::fmt::{self, Debug};
use std::str::FromStr;
use std::thread::{self, JoinHandle};

use postgres::error::DbError;
use postgres::{Client, Error, SimpleQueryMessage};

use crate::wait_until;

/// Quotes `name` as an SQL identifier.
pub fn quote_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes `text` as an SQL string.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A connection that stays open, for a transaction that spans several steps of a test.
///
/// Several statements in one string run as one transaction, unless they say otherwise.
pub struct Session {
    client: Client,
}

impl Session {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    /// The underlying client, for parameters and COPY.
    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    /// Runs `sql`, and returns its rows as `psql -At` prints them: `a|b`, with NULL as nothing.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let messages = self.client.simple_query(sql)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                let columns = (0..row.len()).map(|column| row.get(column).unwrap_or_default());
                Some(columns.collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// [`Session::try_rows`], which must succeed.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{}\nin: {sql}", describe(&error)),
        }
    }

    /// Runs `sql`, which must succeed.
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The rows of `sql`, one a line.
    #[track_caller]
    pub fn query(&mut self, sql: &str) -> String {
        self.rows(sql).join("\n")
    }

    /// The one value that `sql` returns, parsed.
    #[track_caller]
    pub fn value<T: FromStr<Err: Debug>>(&mut self, sql: &str) -> T {
        let text = self.query(sql);
        match text.parse() {
            Ok(value) => value,
            Err(error) => panic!("could not parse {text:?}: {error:?}\nin: {sql}"),
        }
    }

    /// The error with which the server must refuse `sql`.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> DbError {
        match self.try_rows(sql) {
            Ok(_) => panic!("expected an error\nin: {sql}"),
            Err(error) => match error.as_db_error() {
                Some(error) => error.clone(),
                None => panic!("{}\nin: {sql}", describe(&error)),
            },
        }
    }

    /// The id of the backend process.
    #[track_caller]
    pub fn pid(&mut self) -> u32 {
        self.value("SELECT pg_backend_pid()")
    }

    /// Starts `sql`, which is expected to block, and returns at once.
    pub fn spawn(mut self, sql: &str) -> Pending {
        let sql = sql.to_owned();
        Pending(thread::spawn(move || {
            let result = self.try_rows(&sql);
            (self, result)
        }))
    }
}

impl Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").finish_non_exhaustive()
    }
}

/// A statement that is still running in its [`Session`].
pub struct Pending(JoinHandle<(Session, Result<Vec<String>, Error>)>);

impl Pending {
    /// Whether the statement has ended.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits for the statement to end, and returns its session and its rows.
    #[track_caller]
    pub fn try_wait(self) -> (Session, Result<Vec<String>, Error>) {
        wait_until("a statement to end", || self.is_finished());
        self.0.join().expect("the statement's thread returns")
    }

    /// Waits for the statement to succeed, and returns its session.
    #[track_caller]
    pub fn wait(self) -> Session {
        match self.try_wait() {
            (session, Ok(_)) => session,
            (_, Err(error)) => panic!("{}", describe(&error)),
        }
    }
}

/// The client's own `Display` leaves out what the server said.
pub(crate) fn describe(error: &Error) -> String {
    match std::error::Error::source(error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
