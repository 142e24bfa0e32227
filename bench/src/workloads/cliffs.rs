//! Workloads that defeat apply's caches and groups, where it must still cost little more than stock.

use std::fmt;

use super::backlogs::drain;
use crate::backlog::Recipe;
use crate::check::Expected;
use crate::lab::Lab;
use crate::live::{Live, Load, Templates, Topology};
use crate::neighbours::Neighbours;
use crate::report::{Row, Unit};
use crate::variant::Variant;
use crate::{schema, usage};

/// The most apply CPU, as a share of stock's.
const TARGET: f64 = 1.5;

const TABLES: u64 = 5000;
const TEMPORARY_TABLE: &str = "CREATE TEMP TABLE scratch (id int); DROP TABLE scratch";

fn usual_variants() -> [Variant; 2] {
    [Variant::stock(), Variant::workers(4)]
}

fn cpu<T>(case: &str, stock: &[T], ours: &[T], seconds: impl Fn(&T) -> Option<f64>) -> Row {
    Row::new(&format!("{case}, apply CPU"), Unit::CpuSeconds, stock, ours, seconds).target(TARGET)
}

fn catch_up(lab: &Lab, recipe: Recipe) -> Vec<Row> {
    let runs = drain(lab, recipe, &usual_variants());
    vec![cpu("4 workers", &runs[0], &runs[1], |drain| drain.cpu_seconds)]
}

pub fn locked_partition(lab: &Lab) -> Vec<Row> {
    beside_a_lock(lab, None)
}

pub fn locked_partition_and_ddl(lab: &Lab) -> Vec<Row> {
    beside_a_lock(lab, Some(TEMPORARY_TABLE))
}

fn beside_a_lock(lab: &Lab, repeated: Option<&'static str>) -> Vec<Row> {
    let recipe = Recipe {
        tables: schema::EVENTS.to_owned(),
        subscriber_script: schema::partition_events(500),
        neighbours: Neighbours {
            locked_table: Some("event_500"),
            repeated,
            ..Neighbours::default()
        },
        transaction: "INSERT INTO event SELECT FROM generate_series(1, 5)".to_owned(),
        transactions: lab.scale.of(10_000),
        ..Recipe::default()
    };
    catch_up(lab, recipe)
}

pub fn temporary_tables_and_partitions(lab: &Lab) -> Vec<Row> {
    beside_temporary_tables(lab, schema::EVENTS, &schema::partition_events(1000), 500)
}

pub fn temporary_tables_and_columns(lab: &Lab) -> Vec<Row> {
    beside_temporary_tables(lab, &schema::wide_events(1600), "", 200)
}

struct Cost(Option<f64>);

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or(Ok(()), |seconds| write!(out, "{seconds:6.2} s of apply CPU"))
    }
}

/// The load is paced, since a backlog would be gone after a few temporary tables.
///
/// That costs more than the temporary tables do: each transaction wakes the leader, a worker and the
/// leader again. A leader that slept through the commit would delay a synchronous publisher.
fn beside_temporary_tables(
    lab: &Lab,
    tables: &str,
    subscriber_script: &str,
    rate: u32,
) -> Vec<Row> {
    const INSERT: &str = "INSERT INTO event DEFAULT VALUES";
    let transactions = lab.scale.of(5 * u64::from(rate));
    let templates = Templates::with_subscriber_script(lab, tables, subscriber_script);
    let topology = Topology { parameters: "streaming = parallel", ..Topology::default() };
    let measure = |case: &str, repeated: Option<&'static str>| {
        let neighbours = Neighbours { repeated, ..Neighbours::default() };
        let runs = lab.alternate(&usual_variants(), |variant| {
            let live = templates.connect(variant, &topology);
            live.source.execute(INSERT);
            live.catch_up();
            let load = || _ = Load::paced(&live.source, INSERT, transactions, rate).wait();
            let cost =
                neighbours.around(&live.target, || lab.measured(|| cost_of(lab, &live, load)));
            Expected::of_schemas(&live.source, &["public"]).assert_matches(&live.target);
            live.finish(variant, transactions);
            cost
        });
        Row::new(&format!("{case}, apply CPU"), Unit::CpuSeconds, &runs[0], &runs[1], |cost| cost.0)
    };
    vec![
        measure("4 workers", Some(TEMPORARY_TABLE)).target(TARGET),
        measure("4 workers, without the temporary tables", None),
    ]
}

/// What it takes to apply all that `load` writes.
fn cost_of(lab: &Lab, live: &Live, load: impl FnOnce()) -> Cost {
    let postmaster = lab.subscriber.postmaster_pid().expect("the subscriber is running");
    let mut session = live.target.session();
    let before = usage::cpu_seconds(postmaster, &mut session);
    load();
    // `Live::catch_up` polls in new sessions, whose CPU time would count.
    live.source.execute("INSERT INTO marker VALUES (0)");
    pg_test::wait_until("the load to be applied", || {
        !session.rows("SELECT FROM marker WHERE id = 0").is_empty()
    });
    let after = usage::cpu_seconds(postmaster, &mut session);
    Cost(after.zip(before).map(|(after, before)| after - before))
}

pub fn same_key(lab: &Lab) -> Vec<Row> {
    let recipe = Recipe {
        tables: schema::ITEMS.to_owned(),
        transaction: "IF i % 2 = 1 THEN INSERT INTO item VALUES (1, i);
                      ELSE DELETE FROM item WHERE id = 1; END IF"
            .to_owned(),
        transactions: lab.scale.of(100_000),
        ..Recipe::default()
    };
    let variants = [Variant::stock(), Variant::workers(4), Variant::workers(4).ungrouped()];
    let runs = drain(lab, recipe, &variants);
    vec![
        cpu("4 workers", &runs[0], &runs[1], |drain| drain.cpu_seconds),
        cpu("4 workers, groups off", &runs[0], &runs[2], |drain| drain.cpu_seconds),
    ]
}

pub fn many_tables_apart(lab: &Lab) -> Vec<Row> {
    many_tables(lab, lab.scale.at_most(TABLES), 1)
}

pub fn many_tables_together(lab: &Lab) -> Vec<Row> {
    many_tables(lab, 1, lab.scale.at_most(TABLES))
}

/// Each table gets one row, for which the leader must learn its keys, and each process must fill its
/// own catalog caches.
fn many_tables(lab: &Lab, transactions: u64, tables_each: u64) -> Vec<Row> {
    let recipe = Recipe {
        tables: schema::tenants(transactions * tables_each),
        transaction: format!(
            "FOR n IN (i - 1) * {tables_each} + 1..i * {tables_each} LOOP
                 EXECUTE format('INSERT INTO tenant_%s VALUES (1, 1)', n);
             END LOOP"
        ),
        transactions,
        ..Recipe::default()
    };
    catch_up(lab, recipe)
}

pub fn large_value(lab: &Lab) -> Vec<Row> {
    let bytes = lab.scale.at_most(200 << 20);
    let recipe = Recipe {
        tables: schema::ITEMS.to_owned(),
        // The buffers that a process has touched count as its memory.
        subscriber_settings: vec![("shared_buffers", "16MB")],
        transaction: format!("INSERT INTO item VALUES (1, 0, repeat('x', {bytes}))"),
        transactions: 1,
        ..Recipe::default()
    };
    let runs = drain(lab, recipe, &usual_variants());
    let case = "4 workers, sum of each process's peak memory";
    let row = Row::new(case, Unit::Megabytes, &runs[0], &runs[1], |run| run.high_water_megabytes);
    vec![row.target(1.0)]
}
