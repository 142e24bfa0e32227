//! Concurrent transactions on the publisher.
//!
//! One thread plays all clients, a statement at a time, and a client that would wait for another
//! rolls back instead. So transactions overlap in the WAL, yet one seed always gives one history.

use fastrand::Rng;
use pg_test::{Database, Session, SqlState};

use super::chance::{one_in, pick};
use super::schema::Table;

const CLIENTS: usize = 5;
/// Few enough that transactions keep meeting on the same keys and tags.
const HOT_KEYS: u32 = 24;
/// Enough that a statement on so many rows is streamed.
const BULK_ROWS: u32 = 600;

#[derive(Clone, Copy)]
enum State {
    Idle,
    Open { savepoints: u32 },
    Prepared,
}

struct Client {
    session: Session,
    state: State,
    /// Whether its unfinished transaction may keep readers out of a table.
    has_truncated: bool,
    /// Whether its unfinished transaction has had a savepoint.
    has_subtransactions: bool,
}

impl Client {
    /// Records that `sql` has left it in `state`.
    fn advance(&mut self, sql: &str, state: State) {
        let is_unfinished = !matches!(state, State::Idle);
        self.state = state;
        self.has_truncated = is_unfinished && (self.has_truncated || sql.contains("TRUNCATE"));
        self.has_subtransactions =
            is_unfinished && (self.has_subtransactions || sql.contains("SAVEPOINT"));
    }
}

pub struct Workload<'a> {
    rng: Rng,
    tables: &'a [Table],
    two_phase: bool,
    clients: Vec<Client>,
    favorite: Option<&'a Table>,
}

impl<'a> Workload<'a> {
    pub fn new(rng: Rng, publisher: &Database, tables: &'a [Table], two_phase: bool) -> Self {
        let connect = |_| {
            let mut session = publisher.session();
            session.execute("SET lock_timeout = '1ms'");
            Client { session, state: State::Idle, has_truncated: false, has_subtransactions: false }
        };
        Self {
            rng,
            tables,
            two_phase,
            clients: (0..CLIENTS).map(connect).collect(),
            favorite: None,
        }
    }

    /// Makes most changes write a TOASTed value to `table`. Apply locks the TOAST table in
    /// the middle of such a change, and takes in invalidations as it does.
    pub fn favor_toast_in(&mut self, table: &'a Table) {
        self.favorite = Some(table);
    }

    pub fn run(&mut self, steps: u32) {
        for _ in 0..steps {
            let number = self.rng.usize(..CLIENTS);
            let (sql, next) = self.next_step(number);
            let client = &mut self.clients[number];
            let state = match client.session.try_rows(&sql) {
                Ok(_) => next,
                Err(error) => {
                    let expected = [SqlState::LOCK_NOT_AVAILABLE, SqlState::UNIQUE_VIOLATION];
                    assert!(
                        error.code().is_some_and(|code| expected.contains(code)),
                        "{sql}: {error:?}"
                    );
                    client.session.execute("ROLLBACK");
                    State::Idle
                }
            };
            client.advance(&sql, state);
        }
    }

    /// Commits the transactions that a reader of the tables would wait for.
    pub fn let_readers_in(&mut self) {
        self.commit_where(|client| client.has_truncated);
    }

    /// Commits whatever is still open or prepared.
    pub fn finish(mut self) {
        self.commit_where(|_| true);
    }

    fn commit_where(&mut self, is_due: impl Fn(&Client) -> bool) {
        let clients = self.clients.iter_mut().enumerate();
        for (number, client) in clients.filter(|(_, client)| is_due(client)) {
            let sql = match client.state {
                State::Idle => continue,
                State::Open { .. } => "COMMIT".to_owned(),
                State::Prepared => format!("COMMIT PREPARED '{number}'"),
            };
            client.session.execute(&sql);
            client.advance(&sql, State::Idle);
        }
    }

    /// A statement for a client, and the state in which it leaves the client if it succeeds.
    fn next_step(&mut self, number: usize) -> (String, State) {
        match self.clients[number].state {
            State::Idle if one_in(&mut self.rng, 4) => {
                (format!("BEGIN; {}", self.change()), State::Open { savepoints: 0 })
            }
            State::Idle => (self.change(), State::Idle),
            // Once rolled back, it might be sent with gaps, on which any apply can fail.
            State::Prepared if self.clients[number].has_subtransactions => {
                (format!("COMMIT PREPARED '{number}'"), State::Idle)
            }
            State::Prepared => {
                let outcome = pick(&mut self.rng, &["COMMIT", "COMMIT", "ROLLBACK"]);
                (format!("{outcome} PREPARED '{number}'"), State::Idle)
            }
            state @ State::Open { savepoints } => match self.rng.u32(..24) {
                0..2 if self.two_phase => {
                    (format!("PREPARE TRANSACTION '{number}'"), State::Prepared)
                }
                0..5 => ("COMMIT".to_owned(), State::Idle),
                5 => ("ROLLBACK".to_owned(), State::Idle),
                6..9 => {
                    (format!("SAVEPOINT s{savepoints}"), State::Open { savepoints: savepoints + 1 })
                }
                9..13 if savepoints > 0 => {
                    let target = self.rng.u32(..savepoints);
                    let undo = if self.rng.bool() {
                        format!("ROLLBACK TO s{target};")
                    } else {
                        String::new()
                    };
                    (format!("{undo} RELEASE s{target}"), State::Open { savepoints: target })
                }
                _ => (self.change(), state),
            },
        }
    }

    fn change(&mut self) -> String {
        let rng = &mut self.rng;
        let favorite = self.favorite.filter(|_| !one_in(rng, 4));
        let table = favorite.unwrap_or_else(|| &self.tables[rng.usize(..self.tables.len())]);
        let name = &table.name;
        let hot_key = |rng: &mut Rng| {
            let number = rng.u32(..HOT_KEYS).min(rng.u32(..HOT_KEYS));
            table.key(rng, &number.to_string())
        };
        let (key, other_key, bulk_key) = (hot_key(rng), hot_key(rng), table.key(rng, "g"));
        let first = rng.u32(..BULK_ROWS) + HOT_KEYS;
        let bulk = format!("generate_series({first}, {first} + {BULK_ROWS}) g");
        let in_bulk = format!("id IN (SELECT {bulk_key} FROM {bulk})");
        let (part, val) = (rng.u32(..2), rng.u32(..3));
        let tag = format!("nullif({}, 0)", rng.u32(..HOT_KEYS));
        let lengths: &[u32] = if favorite.is_some() { &[3000] } else { &[0, 5, 3000] };
        let body = format!("repeat('{}', {})", rng.alphanumeric(), pick(rng, lengths));
        // The result depends on the order of the updates.
        let stir = format!("val = (val * 31 + {}) % 1000003", rng.u32(1..1000));

        let insert = |rows| format!("INSERT INTO {name} {rows} ON CONFLICT DO NOTHING");
        let update = |assignments| format!("UPDATE {name} SET {assignments} WHERE id = {key}");
        match rng.u32(..400) {
            0..100 => insert(format!("VALUES ({key}, {part}, {tag}, {val}, {body})")),
            _ if favorite.is_some() => update(format!("body = {body}, {stir}")),
            100..220 => update(stir),
            220..260 => update(format!("tag = {tag}")),
            260..290 => update(format!("body = {body}")),
            290..320 => update(format!("id = {other_key}, {stir}")),
            320..330 => update(format!("part = {part}")),
            330..385 => format!("DELETE FROM {name} WHERE id = {key}"),
            385..392 => insert(format!("SELECT {bulk_key}, 0, NULL, g, NULL FROM {bulk}")),
            392..396 => format!("UPDATE {name} SET {stir} WHERE {in_bulk} OR id = {key}"),
            396..399 => format!("DELETE FROM {name} WHERE {in_bulk}"),
            _ => format!("TRUNCATE {name}"),
        }
    }
}
