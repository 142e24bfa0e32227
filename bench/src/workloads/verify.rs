//! Workloads that time `verify()`.

use std::fmt;
use std::thread;
use std::time::{Duration, Instant};

use pg_test::{Database, Subscription};

use crate::lab::Lab;
use crate::report::{Row, Unit};
use crate::schema;
use crate::variant::{NAME, Variant};

const ROWS: u64 = 3_000_000;

/// The cheapest way to hash whole rows that we know. It is a parallel query.
const PLAIN_HASH: &str = "sum(hashtextextended(t::text, 0))";

/// The most that `verify()` may take, as a multiple of that.
const MOST_TIME: f64 = 1.5;

struct Took(f64);

impl fmt::Display for Took {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:6.3} s", self.0)
    }
}

fn time(body: impl FnOnce()) -> Took {
    let start = Instant::now();
    body();
    Took(start.elapsed().as_secs_f64())
}

fn seconds(case: &str, baseline: &[Took], runs: &[Took]) -> Row {
    Row::new(case, Unit::Seconds, baseline, runs, |run| Some(run.0))
}

/// Runs `body` with a subscription that has copied its tables.
fn with_copy<T>(lab: &Lab, tables: &str, rows: &str, body: impl FnOnce(&Subscription) -> T) -> T {
    const DATABASE: &str = "verified";
    let variant = Variant::workers(4);
    lab.publisher.restart_with(&variant.publisher_settings());
    lab.subscriber.restart_with(&variant.subscriber_settings());
    let filled = format!("{tables}; {rows}; CREATE PUBLICATION {NAME} FOR ALL TABLES");
    let (from, to) = (lab.publisher.load(DATABASE, &filled), lab.subscriber.load(DATABASE, tables));
    from.execute(&format!("SELECT pg_create_logical_replication_slot('{NAME}', 'pgoutput')"));
    let subscription = variant.subscribe_and_copy(&from, &to, "");
    subscription.enable();
    subscription.wait_for_sync();
    to.execute("VACUUM");
    for server in [&from, &to] {
        server.execute("CHECKPOINT");
    }
    let result = body(&subscription);
    subscription.remove();
    lab.publisher.drop_database(DATABASE);
    lab.subscriber.drop_database(DATABASE);
    result
}

fn verify(subscriber: &Database) -> String {
    subscriber.query(&format!(
        "SELECT result, jsonb_array_length(differences) FROM parallel_apply.verify('{NAME}')"
    ))
}

fn against_a_hash(lab: &Lab, table: &str, create: &str, rows: &str) -> Vec<Row> {
    with_copy(lab, create, rows, |Subscription { publisher, subscriber, .. }| {
        let measure = |case, expected| {
            let variants = [Variant::stock().tagged("hash"), Variant::workers(4)];
            let runs = lab.alternate(&variants, |variant| match variant.uses_extension() {
                true => lab.measured(|| time(|| assert_eq!(verify(subscriber), expected))),
                false => time(|| publisher.execute(&format!("SELECT {PLAIN_HASH} FROM {table} t"))),
            });
            seconds(case, &runs[0], &runs[1]).against("a plain hash")
        };
        let equal = measure("equal", "equal|0").target(1.0 / MOST_TIME);
        subscriber.execute(&format!("DELETE FROM {table} WHERE ctid < '(0, 11)'"));
        vec![equal, measure("ten rows are missing", "differs|10")]
    })
}

pub fn accounts(lab: &Lab) -> Vec<Row> {
    let create =
        "CREATE TABLE account (aid int PRIMARY KEY, bid int, abalance int, filler char(84))";
    let rows = format!(
        "INSERT INTO account SELECT n, n / 100000, 0, '' FROM generate_series(1, {}) n",
        lab.scale.of(ROWS)
    );
    against_a_hash(lab, "account", create, &rows)
}

pub fn purchases(lab: &Lab) -> Vec<Row> {
    let create = format!("{}; {}", schema::PURCHASES, schema::PURCHASE_KEY);
    against_a_hash(lab, "purchase", &create, &schema::insert_purchases(1, lab.scale.of(ROWS)))
}

/// The longest that apply makes no progress, while clients write as fast as they can.
pub fn hold(lab: &Lab) -> Vec<Row> {
    const POLL: Duration = Duration::from_millis(1);
    let create = "CREATE TABLE counter (id int PRIMARY KEY, n int)";
    let rows = "INSERT INTO counter SELECT generate_series(1, 1000), 0";
    let length = Duration::from_secs(lab.scale.of(5));
    with_copy(lab, create, rows, |subscription| {
        let Subscription { publisher, subscriber, .. } = subscription;
        let variants = [Variant::workers(4), Variant::workers(4).tagged("verify")];
        let runs = lab.alternate(&variants, |variant| {
            let end = Instant::now() + length;
            thread::scope(|scope| {
                for client in 0..8 {
                    scope.spawn(move || {
                        let mut session = publisher.session();
                        // Commits that do not wait for the disk overtake those that do.
                        session.execute(&format!("SET synchronous_commit = {}", client > 0));
                        for id in
                            (client..1000).step_by(8).cycle().take_while(|_| Instant::now() < end)
                        {
                            session
                                .execute(&format!("UPDATE counter SET n = n + 1 WHERE id = {id}"));
                        }
                    });
                }
                scope.spawn(|| {
                    while variant.has("verify") && Instant::now() < end {
                        assert_eq!(verify(subscriber), "equal|0");
                    }
                });
                let (mut seen, mut seen_at, mut longest) = (0, Instant::now(), Duration::ZERO);
                while Instant::now() < end {
                    thread::sleep(POLL);
                    let count = subscription.counter("transactions");
                    longest = longest.max(seen_at.elapsed());
                    if count != seen {
                        (seen, seen_at) = (count, Instant::now());
                    }
                }
                Took(longest.as_secs_f64())
            })
        });
        vec![seconds("longest pause", &runs[0], &runs[1]).against("without `verify()`")]
    })
}
