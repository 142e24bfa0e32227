//! Workloads that time a subscriber catching up.

use crate::backlog::{Backlog, Drain, Recipe};
use crate::lab::{Lab, Scale};
use crate::neighbours::Neighbours;
use crate::report::{Row, Unit};
use crate::schema::{self, Bank};
use crate::variant::{Receiver, Variant};

pub const TRANSACTIONS: u64 = 150_000;
const BULK_ROWS: u64 = 1_000_000;

const PLAIN: &str = "4 workers";
const UNGROUPED: &str = "4 workers, groups off";
const BATCHED: &str = "4 workers, `batch_sends`";

pub fn pgbench(scale: Scale, branches: u64, transactions: u64) -> Recipe {
    transfers(Bank::pgbench(scale, branches), transactions)
}

/// One transaction that updates so many accounts of scale 10.
pub(super) fn scattered_updates(scale: Scale, rows: u64) -> Recipe {
    let bank = Bank::pgbench(scale, 10);
    one_transaction(bank.tables(), bank.scattered_updates(rows))
}

pub(super) fn transfers(bank: Bank, transactions: u64) -> Recipe {
    Recipe {
        tables: bank.tables(),
        transaction: bank.transaction(),
        transactions,
        is_concurrent: bank.branches > 1,
        ..Recipe::default()
    }
}

pub(super) fn one_transaction(tables: String, transaction: String) -> Recipe {
    Recipe { tables, transaction, transactions: 1, ..Recipe::default() }
}

pub(super) fn drain(lab: &Lab, recipe: Recipe, variants: &[Variant]) -> Vec<Vec<Drain>> {
    let backlog = Backlog::new(lab, recipe);
    lab.alternate(variants, |variant| backlog.drain(variant))
}

pub(super) fn time(case: &str, stock: &[Drain], ours: &[Drain]) -> Row {
    Row::new(case, Unit::Seconds, stock, ours, |drain| Some(drain.seconds))
}

fn cpu(stock: &[Drain], ours: &[Drain]) -> Row {
    Row::new("4 workers, apply CPU", Unit::CpuSeconds, stock, ours, |drain| drain.cpu_seconds)
}

pub(super) fn rate(case: &str, baseline: &[Drain], ours: &[Drain]) -> Row {
    Row::new(case, Unit::PerSecond, baseline, ours, |drain| Some(drain.per_second))
}

/// Stock, four workers, and four workers with `batch_sends`.
fn usual_variants() -> Vec<Variant> {
    vec![Variant::stock(), Variant::workers(4), Variant::workers(4).batched()]
}

/// On two cores, the walsender needs about as much CPU as the workers do, so "the limit" bounds
/// every ratio here.
pub fn ten_branches(lab: &Lab) -> Vec<Row> {
    let sink = Variant::new(Receiver::Sink);
    let (mut rows, runs) = pgbench_rows(lab, 10, &[sink.clone(), sink.batched()]);
    rows.extend([
        time("4 workers, against the lowest acceptable gain", &runs[0], &runs[1]).target(1.4),
        time("the limit: a client that drops the stream", &runs[0], &runs[4]),
        time("the limit with `batch_sends`", &runs[0], &runs[5]),
    ]);
    rows
}

pub fn apply_alone(lab: &Lab) -> Vec<Row> {
    let variants = [Variant::stock(), Variant::workers(4)];
    let recipe = pgbench(lab.scale, 10, lab.scale.of(TRANSACTIONS));
    let runs = drain(lab, recipe, &variants.map(Variant::alone));
    vec![time(PLAIN, &runs[0], &runs[1]).target(2.5), cpu(&runs[0], &runs[1]).target(0.5)]
}

/// Each update walks all the versions of its row, so stock's time grows with the square of the
/// backlog. Folding leaves few versions.
pub fn long_query(lab: &Lab) -> Vec<Row> {
    let recipe = Recipe {
        neighbours: Neighbours { holds_snapshot: true, ..Neighbours::default() },
        ..pgbench(lab.scale, 10, lab.scale.of(TRANSACTIONS))
    };
    let runs = drain(lab, recipe, &[Variant::stock(), Variant::workers(4)].map(Variant::alone));
    vec![time(PLAIN, &runs[0], &runs[1]).target(20.0)]
}

pub fn one_branch(lab: &Lab) -> Vec<Row> {
    pgbench_rows(lab, 1, &[]).0
}

fn pgbench_rows(lab: &Lab, branches: u64, more: &[Variant]) -> (Vec<Row>, Vec<Vec<Drain>>) {
    let variants = [&usual_variants()[..], &[Variant::workers(4).ungrouped()], more].concat();
    let runs = drain(lab, pgbench(lab.scale, branches, lab.scale.of(TRANSACTIONS)), &variants);
    let rows = vec![
        time(PLAIN, &runs[0], &runs[1]).target(1.7),
        cpu(&runs[0], &runs[1]).target(0.5),
        time(BATCHED, &runs[0], &runs[2]).target(2.5),
        time(UNGROUPED, &runs[0], &runs[3]).target(1.0),
    ];
    (rows, runs)
}

pub fn indexed(lab: &Lab) -> Vec<Row> {
    let orders = lab.scale.of(200_000);
    let recipe = Recipe {
        tables: schema::orders(orders),
        transaction: schema::orders_transaction(orders),
        transactions: lab.scale.of(50_000),
        ..Recipe::default()
    };
    let runs = drain(lab, recipe, &usual_variants());
    vec![
        time(PLAIN, &runs[0], &runs[1]).target(1.3),
        cpu(&runs[0], &runs[1]).target(0.75),
        time(BATCHED, &runs[0], &runs[2]).target(1.8),
    ]
}

pub fn bulk_insert(lab: &Lab) -> Vec<Row> {
    let rows = lab.scale.of(BULK_ROWS);
    bulk(lab, 0, &schema::insert_items(1, rows), 2.5)
}

pub fn bulk_update(lab: &Lab) -> Vec<Row> {
    bulk(lab, lab.scale.of(BULK_ROWS), schema::UPDATE_ITEMS, 1.8)
}

pub fn bulk_delete(lab: &Lab) -> Vec<Row> {
    bulk(lab, lab.scale.of(BULK_ROWS), schema::DELETE_ITEMS, 2.0)
}

/// With `batch_sends`, an insert is bound by decoding and by the walsender's poll of its socket for
/// each WAL record, which has no hook. An update is bound by its one worker.
fn bulk(lab: &Lab, initial_rows: u64, statement: &str, batched_target: f64) -> Vec<Row> {
    let tables = format!("{}; {}", schema::ITEMS, schema::insert_items(1, initial_rows));
    let runs = drain(lab, one_transaction(tables, statement.to_owned()), &usual_variants());
    vec![
        time(PLAIN, &runs[0], &runs[1]).target(1.0),
        time(BATCHED, &runs[0], &runs[2]).target(batched_target),
    ]
}

pub fn backfill(lab: &Lab) -> Vec<Row> {
    let insert = schema::insert_purchases(1, lab.scale.of(500_000));
    let recipe = one_transaction(schema::indexed_purchases(0), insert);
    let pair = [Variant::stock(), Variant::workers(4)];
    let runs = drain(lab, recipe, &[pair.clone().map(Variant::alone), pair].concat());
    vec![
        time(PLAIN, &runs[0], &runs[1]).target(1.7),
        time("4 workers, end to end", &runs[2], &runs[3]),
    ]
}

/// Each worker count has a backlog in proportion, so that all runs are short. Rates are compared.
pub fn slow_rows(lab: &Lab) -> Vec<Row> {
    const TARGETS: [(u32, f64); 4] = [(2, 1.8), (8, 6.5), (16, 12.0), (40, 25.0)];
    // Largest first: a walsender reads on through the backlogs that follow its own.
    let backlogs = [40, 16, 8, 2, 1].map(|workers: u32| {
        let recipe = transfers(Bank::wide(lab.scale), lab.scale.of(300 * u64::from(workers)));
        let subscriber_script = schema::slow_rows(schema::ACCOUNTS);
        (workers, Backlog::new(lab, Recipe { subscriber_script, ..recipe }))
    });
    let mut variants = vec![Variant::stock()];
    for (workers, _) in TARGETS {
        variants.extend([Variant::workers(workers), Variant::workers(workers).ungrouped()]);
    }
    let runs = lab.alternate(&variants, |variant| {
        let wanted = if let Receiver::Workers(count) = variant.receiver { count } else { 1 };
        let backlog = backlogs.iter().find(|(workers, _)| *workers == wanted);
        backlog.expect("each worker count has a backlog").1.drain(variant)
    });

    let pairs = TARGETS.into_iter().zip(runs[1..].chunks(2));
    let rows = pairs.flat_map(|((workers, target), pair)| {
        [
            rate(&format!("{workers} workers"), &runs[0], &pair[0])
                .target(target)
                .scaling("catch-up", workers),
            rate(&format!("{workers} workers, groups off"), &runs[0], &pair[1])
                .target(target * 0.6)
                .scaling("catch-up, groups off", workers),
        ]
    });
    rows.map(Row::simulated).collect()
}

pub fn growth(lab: &Lab) -> Vec<Row> {
    let [large, small] = [10, 1].map(|factor| {
        let recipe = transfers(Bank::wide(lab.scale), factor * lab.scale.of(50_000));
        Backlog::new(lab, Recipe { samples_memory: true, ..recipe })
    });
    let variants = [Variant::workers(4), Variant::workers(4).tagged("tenfold")];
    let runs = lab.alternate(&variants, |variant| {
        if variant.has("tenfold") { large.drain(variant) } else { small.drain(variant) }
    });
    let peak = |drain: &Drain| drain.peak_megabytes;
    let rows = [
        rate("rate at ten times the backlog", &runs[0], &runs[1]).target(0.9),
        Row::new("peak memory at ten times the backlog", Unit::Megabytes, &runs[0], &runs[1], peak)
            .target(1.1),
    ];
    rows.map(|row| row.against("small backlog")).into()
}
