//! What other sessions on a subscriber do while apply is measured.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pg_test::Database;

const PAUSE: Duration = Duration::from_millis(20);

const TAKE_SNAPSHOT: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT";

#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    /// A table that is locked against all others.
    pub locked_table: Option<&'static str>,
    /// Whether a snapshot stays open, as for a long query. No row that dies can then be pruned.
    pub holds_snapshot: bool,
    /// Runs again and again, with a short pause.
    pub repeated: Option<&'static str>,
}

impl Neighbours {
    /// The sessions outlast `body`, since the CPU time of one that exits would count as apply's.
    pub fn around<T>(self, database: &Database, body: impl FnOnce() -> T) -> T {
        let _locker = self.locked_table.map(|table| database.begin(&format!("LOCK {table}")));
        let _reader = self.holds_snapshot.then(|| database.begin(TAKE_SNAPSHOT));
        thread::scope(|scope| {
            // Dropping the sender ends the loop, after a panic too.
            let (_running, ended) = mpsc::channel::<()>();
            if let Some(statement) = self.repeated {
                let mut session = database.session();
                scope.spawn(move || {
                    while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                        session.execute(statement);
                    }
                });
            }
            body()
        })
    }
}
