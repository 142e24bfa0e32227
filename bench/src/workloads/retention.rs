//! Workloads that measure what retaining dead tuples costs the clients.

use std::time::Duration;
use std::{fmt, thread};

use crate::check::Expected;
use crate::lab::Lab;
use crate::live::{Clients, Live, Load, Templates, Topology};
use crate::report::{Row, Unit};
use crate::schema::{self, Bank};
use crate::variant::{RETAIN, Variant};

const STATUS_POLL: Duration = Duration::from_millis(100);

struct Run {
    /// Of all the clients that count.
    per_second: f64,
    /// Whether `max_retention_duration` stopped retention at some point.
    has_tripped: bool,
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remark = if self.has_tripped { ", retention stopped" } else { "" };
        write!(out, "{:6.0} TPS{remark}", self.per_second)
    }
}

/// The variant without retention, and with it. The limit is shorter than a run, so it can trip.
fn off_and_on(variant: Variant) -> [Variant; 2] {
    [variant.clone(), variant.retaining().option("max_retention_duration", "3s")]
}

fn topology() -> Topology {
    Topology {
        settings: vec![("track_commit_timestamp", "on")],
        parameters: "origin = none",
        ..Topology::default()
    }
}

pub fn pair() -> Topology {
    Topology { is_bidirectional: true, ..topology() }
}

fn clients(lab: &Lab, schema: &'static str) -> Clients {
    let (bank, seconds) = (Bank::wide(lab.scale), lab.scale.of(4));
    Clients { bank, count: 4, seconds, schema, synchronous_commit: "local", rate: None }
}

/// Schema `other` holds a second set of tables, for the clients of the second server.
fn templates(lab: &Lab) -> Templates<'_> {
    let tables = Bank::wide(lab.scale).tables();
    Templates::new(
        lab,
        &format!("{tables}; CREATE SCHEMA other; SET search_path = other; {tables}"),
    )
}

/// Runs clients on the first server, the second or both. Returns the rate on each.
fn measure(lab: &Lab, live: &Live, variant: &Variant, clients: [Option<Clients>; 2]) -> Measured {
    let watched = if variant.has(RETAIN) { &live.subscriptions[..] } else { &[] };
    watched.iter().for_each(|subscription| subscription.wait_for_status("retention_active"));
    // Both variants pay for the polling.
    let mut sessions: Vec<_> =
        live.subscriptions.iter().map(|subscription| subscription.subscriber.session()).collect();
    lab.measured(|| {
        let [first, second] = clients;
        let mut loads = [
            first.map(|clients| clients.start(&live.source)),
            second.map(|clients| clients.start(&live.target)),
        ];
        let mut has_tripped = false;
        while loads.iter_mut().flatten().any(Load::is_running) {
            for session in &mut sessions {
                let is_active = session.query("SELECT retention_active FROM parallel_apply.status");
                has_tripped |= variant.has(RETAIN) && is_active != "t";
            }
            thread::sleep(STATUS_POLL);
        }
        let results = loads.map(|load| load.map(Load::wait));
        Measured {
            rates: results.each_ref().map(|run| run.as_ref().map_or(0.0, |run| run.per_second)),
            transactions: results.map(|run| run.map_or(0, |run| run.transactions)),
            has_tripped,
        }
    })
}

struct Measured {
    rates: [f64; 2],
    transactions: [u64; 2],
    has_tripped: bool,
}

impl Measured {
    fn run(&self, per_second: f64) -> Run {
        Run { per_second, has_tripped: self.has_tripped }
    }
}

fn row(case: &str, pair: &[Vec<Run>]) -> Row {
    let row = Row::new(case, Unit::PerSecond, &pair[0], &pair[1], |run| Some(run.per_second));
    let row = row.against("retention off");
    if pair[1].iter().any(|run| run.has_tripped) { row.spoiled("retention stopped") } else { row }
}

fn finish_one_way(live: Live, variant: &Variant, measured: &Measured) {
    live.catch_up();
    Expected::of_schemas(&live.source, &["public"]).assert_matches(&live.target);
    live.finish(variant, measured.transactions[0]);
}

pub fn plain(lab: &Lab) -> Vec<Row> {
    const SIDES: [&str; 3] = ["publisher", "subscriber", "both"];
    let templates = templates(lab);
    let variants = SIDES.map(|side| off_and_on(Variant::workers(4).tagged(side))).concat();
    let runs = lab.alternate(&variants, |variant| {
        let live = templates.connect(variant, &topology());
        let loads = [
            (!variant.has("subscriber")).then(|| clients(lab, "public")),
            (!variant.has("publisher")).then(|| clients(lab, "other")),
        ];
        let measured = measure(lab, &live, variant, loads);
        finish_one_way(live, variant, &measured);
        // Retention burdens the subscriber, so its clients are the ones that count, if it has any.
        measured.run(measured.rates[usize::from(loads[1].is_some())])
    });
    let cases = ["on the publisher", "on the subscriber", "on both, the subscriber's TPS"];
    let rows = cases.into_iter().zip(runs.chunks(2));
    rows.map(|(case, pair)| row(&format!("4 workers, clients {case}"), pair).target(0.95)).collect()
}

/// The publisher commits faster than two workers can apply, and slower than four can.
pub fn slow_rows(lab: &Lab) -> Vec<Row> {
    const WORKERS: [u32; 5] = [1, 2, 4, 8, 16];
    let templates = templates(lab);
    let topology =
        Topology { subscriber_script: schema::slow_rows(schema::ACCOUNTS), ..topology() };
    let variants = WORKERS.map(|workers| off_and_on(Variant::workers(workers))).concat();
    let runs = lab.alternate(&variants, |variant| {
        let live = templates.connect(variant, &topology);
        let publisher = Clients { rate: Some(450), ..clients(lab, "public") };
        let measured = measure(lab, &live, variant, [Some(publisher), Some(clients(lab, "other"))]);
        live.target.execute(schema::END_SLOW_ROWS);
        finish_one_way(live, variant, &measured);
        measured.run(measured.rates[1])
    });
    let rows = WORKERS.into_iter().zip(runs.chunks(2)).map(|(workers, pair)| {
        let row = row(&format!("`workers = {workers}`, the subscriber's TPS"), pair).simulated();
        if workers >= 4 { row.target(0.95) } else { row }
    });
    rows.collect()
}

pub fn bidirectional(lab: &Lab) -> Vec<Row> {
    let templates = templates(lab);
    let topology = pair();
    let [same_off, same_on] = off_and_on(Variant::workers(4).tagged("same"));
    let same = [same_off, same_on.option("conflict_resolution", "last_update_wins").grouped()];
    let variants = [off_and_on(Variant::workers(4).tagged("separate")), same].concat();
    let runs = lab.alternate(&variants, |variant| {
        let live = templates.connect(variant, &topology);
        let second = if variant.has("same") { "public" } else { "other" };
        let loads = ["public", second].map(|schema| Some(clients(lab, schema)));
        let measured = measure(lab, &live, variant, loads);
        live.catch_up();
        let expected = if variant.has("same") && !variant.has(RETAIN) {
            // Resolution needs retention. Without it only the table that has no updates converges.
            Expected::of_tables(&live.source, vec!["pgbench_history".to_owned()])
        } else {
            Expected::of_schemas(&live.source, &["public", "other"])
        };
        expected.assert_matches(&live.target);
        live.finish(variant, measured.transactions[0].min(measured.transactions[1]));
        measured.run(measured.rates.iter().sum())
    });
    vec![
        row("separate tables, TPS of both", &runs[..2]).target(0.95),
        row("the same tables, `last_update_wins`, TPS of both", &runs[2..]).target(0.85),
    ]
}
