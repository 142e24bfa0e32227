//! A load of small, streamed and prepared transactions, in which any lost, doubled, torn or
//! overtaken one shows.
//!
//! Each transaction adds its writer's next number to `journal`. That table has no key, so a
//! transaction that is applied twice raises no error that could hide it. `echo` gets the same rows,
//! and is there to be copied anew.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use fastrand::Rng;
use pg_test::{Database, Pair};

use super::claims;

const ACCOUNTS: u32 = 50;

/// PostgreSQL does not copy a table for a subscription that has `two_phase` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// With `two_phase` and `disable_on_error`.
    TwoPhase,
    /// With neither, since stock's table sync workers have errors of their own after a fault.
    TableSync,
    /// With `on_error = set_aside`, and a writer of [`claims`].
    SetAside,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Small,
    Streamed,
    Prepared,
    Claims,
}

const WRITERS: [Writer; 5] =
    [Writer::Small, Writer::Small, Writer::Streamed, Writer::Prepared, Writer::Claims];

/// How many of them write to `journal`.
const IN_JOURNAL: usize = 4;

/// Lists what is wrong in one snapshot.
pub const AUDIT: &str = "
    SELECT format('writer %s has %s entries up to %s', writer, count(*), max(number))
    FROM journal GROUP BY writer
    HAVING count(*) <> max(number) OR sum(number) <> count(*) * (count(*) + 1) / 2
    UNION ALL
    SELECT format('the accounts sum to %s', sum(balance)) FROM account HAVING sum(balance) <> 0
    UNION ALL
    SELECT format('the sheet of writer %s is torn', writer) FROM sheet GROUP BY writer
    HAVING min(version) <> max(version)
    UNION ALL
    SELECT format('echo has %s entries of %s', echoes, entries)
    FROM (SELECT count(*) FROM echo) e (echoes), (SELECT count(*) FROM journal) j (entries)
    WHERE echoes <> entries
      AND EXISTS (SELECT FROM pg_subscription_rel
                  WHERE srrelid = 'echo'::regclass AND srsubstate = 'r')";

pub fn create_tables(pair: &Pair) {
    pair.execute_on_both(
        "CREATE TABLE journal (writer int, number int);
         CREATE INDEX ON journal (writer, number);
         CREATE TABLE echo (LIKE journal INCLUDING INDEXES);
         CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0);
         CREATE TABLE sheet (writer int, line int, version int, filler text,
                             PRIMARY KEY (writer, line))",
    );
    pair.publisher.execute(&format!(
        "INSERT INTO account SELECT generate_series(1, {ACCOUNTS});
         INSERT INTO sheet SELECT writer, line, 0, repeat('x', 1000)
         FROM generate_series(2, 3) writer, generate_series(1, 80) line"
    ));
}

/// A condition that holds once each writer has a transaction that began after this call.
pub fn next_round(publisher: &Database) -> String {
    let conditions = (0..IN_JOURNAL).map(|writer| {
        let last: u64 = publisher.value(&last_number(writer));
        format!("({}) >= {}", last_number(writer), last + 2)
    });
    conditions.collect::<Vec<_>>().join(" AND ")
}

fn last_number(writer: usize) -> String {
    format!("SELECT coalesce(max(number), 0) FROM journal WHERE writer = {writer}")
}

/// The writers. They outlast restarts of the publisher, and stop when this is dropped.
pub struct Load {
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(publisher: &Database, mode: Mode, seed: u64) -> Self {
        let (is_over, mut rng) = (Arc::new(AtomicBool::new(false)), Rng::with_seed(seed));
        let writers = if mode == Mode::SetAside { WRITERS.len() } else { IN_JOURNAL };
        let threads = (0..writers).map(|writer| {
            let (publisher, is_over, rng) = (publisher.clone(), Arc::clone(&is_over), rng.fork());
            thread::spawn(move || write(&publisher, mode, writer, rng, &is_over))
        });
        Self { threads: threads.collect(), is_over }
    }

    /// Returns when the last transaction has ended.
    pub fn finish(mut self) {
        self.is_over.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a writer does not panic"));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
    }
}

fn write(publisher: &Database, mode: Mode, writer: usize, mut rng: Rng, is_over: &AtomicBool) {
    while !is_over.load(SeqCst) {
        let session = pg_test::wait_for("the publisher", || match publisher.try_session() {
            Err(error) if !is_over.load(SeqCst) => Err(error.to_string()),
            result => Ok(result.ok()),
        });
        let Some(mut session) = session else { return };
        if WRITERS[writer] == Writer::Prepared {
            // There is one only if the publisher went down at the right moment.
            let _ = session.try_rows("COMMIT PREPARED 'ledger'");
        }
        while !is_over.load(SeqCst)
            && transaction(mode, writer, &mut rng).iter().all(|step| session.try_rows(step).is_ok())
        {
        }
    }
}

/// 20 ms, and that again for each megabyte of backlog beyond the first few, up to a second. At a
/// fixed rate, a slow machine might never work off what a fault has left.
const PAUSE: &str = "
    SELECT pg_sleep(0.02 * least(greatest((pg_current_wal_lsn() - confirmed) / 1e6 - 8, 1), 50))
    FROM (SELECT min(confirmed_flush_lsn) FROM pg_replication_slots WHERE slot_name = 'sub')
         AS slot (confirmed)";

/// The pauses leave streams and prepared transactions open for most of the time.
fn transaction(mode: Mode, writer: usize, rng: &mut Rng) -> Vec<String> {
    let entry = format!(
        "WITH entry AS (INSERT INTO journal SELECT {writer}, ({}) + 1 RETURNING *)
         INSERT INTO echo TABLE entry",
        last_number(writer)
    );
    // Rows are locked in the order of their ids, so that writers do not deadlock.
    let (from, amount) = (rng.u32(1..ACCOUNTS), rng.i32(1..100));
    let to = rng.u32(from + 1..=ACCOUNTS);
    let add =
        |id, amount| format!("UPDATE account SET balance = balance + {amount} WHERE id = {id}");
    let transfer = format!("{}; {}", add(from, -amount), add(to, amount));
    let revise = format!("UPDATE sheet SET version = version + 1 WHERE writer = {writer}");
    let mostly = |rng: &mut Rng, usual, rare| if rng.u32(..5) > 0 { usual } else { rare };
    match WRITERS[writer] {
        Writer::Small => {
            let burst = format!("BEGIN; {entry}; {transfer}; COMMIT; BEGIN; {entry}; COMMIT");
            vec![burst, PAUSE.to_owned()]
        }
        Writer::Streamed => {
            let ending = mostly(rng, "COMMIT", "ROLLBACK");
            // An aborted transaction with a savepoint can crash a table sync worker of 18.6.
            let detour = match (mode, ending) {
                (Mode::TableSync, "ROLLBACK") => PAUSE.to_owned(),
                _ => format!("SAVEPOINT s; {revise} AND line > 10; {PAUSE}; ROLLBACK TO s"),
            };
            vec![format!("BEGIN; {entry}; {revise}; {PAUSE}; {detour}; {transfer}; {ending}")]
        }
        Writer::Prepared => vec![
            format!(
                "BEGIN; {entry}; {}; PREPARE TRANSACTION 'ledger'",
                if rng.u32(..3) == 0 { revise } else { transfer }
            ),
            PAUSE.to_owned(),
            format!("{} PREPARED 'ledger'", mostly(rng, "COMMIT", "ROLLBACK")),
        ],
        Writer::Claims => {
            let claim = claims::statements(rng, &add(from, -amount), &add(from, amount));
            vec![format!("BEGIN; {claim}; {}", mostly(rng, "COMMIT", "ROLLBACK")), PAUSE.to_owned()]
        }
    }
}
