//! Workloads that time the initial copy.

use crate::copy::{Copied, Original, Recipe};
use crate::lab::Lab;
use crate::report::{Row, Unit};
use crate::schema;
use crate::variant::Variant;

const ROWS: u64 = 3_000_000;

const PLAIN: &str = "4 workers";

/// `layout` runs on the empty table.
fn purchases(rows: u64, layout: &str) -> Recipe {
    Recipe {
        tables: format!("{}; {layout}", schema::PURCHASES),
        rows: schema::insert_purchases(1, rows),
        large_table: Some("purchase"),
        ..Recipe::default()
    }
}

pub fn indexed_purchases(rows: u64) -> Recipe {
    purchases(rows, &format!("{}; {}", schema::PURCHASE_KEY, schema::PURCHASE_INDEXES))
}

/// The runs of stock, and those of the extension.
fn copy(lab: &Lab, recipe: Recipe, workers: u32) -> Vec<Vec<Copied>> {
    let original = Original::new(lab, recipe);
    lab.alternate(&[Variant::stock(), Variant::workers(workers)], |variant| original.copy(variant))
}

fn time(case: &str, runs: &[Vec<Copied>]) -> Row {
    Row::new(case, Unit::Seconds, &runs[0], &runs[1], |run| Some(run.seconds))
}

pub fn indexed(lab: &Lab) -> Vec<Row> {
    let runs = copy(lab, indexed_purchases(lab.scale.of(ROWS)), 4);
    let wal = |run: &Copied| Some(run.wal_megabytes);
    vec![
        time(PLAIN, &runs).target(3.5),
        Row::new("4 workers, WAL", Unit::Megabytes, &runs[0], &runs[1], wal).target(0.6),
    ]
}

pub fn plain(lab: &Lab) -> Vec<Row> {
    vec![time(PLAIN, &copy(lab, purchases(lab.scale.of(ROWS), ""), 4)).target(1.3)]
}

pub fn toast(lab: &Lab) -> Vec<Row> {
    let recipe = Recipe {
        tables: schema::DOCUMENTS.to_owned(),
        rows: schema::insert_documents(lab.scale.of(5000)),
        large_table: Some("document"),
        ..Recipe::default()
    };
    vec![time(PLAIN, &copy(lab, recipe, 4)).target(1.0)]
}

pub fn partitions(lab: &Lab) -> Vec<Row> {
    let layout = format!("{}; {}", schema::partition_purchases(200), schema::PURCHASE_KEY);
    vec![time(PLAIN, &copy(lab, purchases(lab.scale.of(2_000_000), &layout), 4)).target(1.0)]
}

/// The limit is low enough that eight connections leave the cores mostly idle.
pub fn long_link(lab: &Lab) -> Vec<Row> {
    let recipe = Recipe {
        bytes_per_second: Some(2 << 20),
        ..purchases(lab.scale.of(500_000), schema::PURCHASE_KEY)
    };
    vec![time("8 workers, long link (simulation)", &copy(lab, recipe, 8)).target(6.0)]
}

/// All keep stock's copy, so this times the hand-overs between table sync and apply.
///
/// Each table's slot waits for the transactions that are running, so the load's are short.
pub fn small_tables(lab: &Lab) -> Vec<Row> {
    let count = lab.scale.at_most(2000);
    let recipe = Recipe {
        tables: schema::tenants(count),
        rows: schema::fill_tenants(count),
        load: Some((schema::update_a_tenant(count), 200)),
        ..Recipe::default()
    };
    vec![time(PLAIN, &copy(lab, recipe, 4)).target(1.0)]
}

/// Without indexes, since their builds have `maintenance_work_mem` on top of the limit.
pub fn memory(lab: &Lab) -> Vec<Row> {
    const LIMIT: (&str, f64) = ("32MB", 32.0);
    let [small, large] = [1, 10].map(|factor| {
        let recipe = purchases(factor * lab.scale.of(1_000_000), "");
        Original::new(lab, Recipe { samples_memory: true, ..recipe })
    });
    let limited = Variant::workers(4).option("memory_limit", LIMIT.0);
    let variants = [Variant::stock(), limited.clone(), limited.tagged("tenfold")];
    let runs = lab.alternate(&variants, |variant| {
        if variant.has("tenfold") { large.copy(variant) } else { small.copy(variant) }
    });
    let within_limit = |case, runs: &[Copied]| {
        let peaks: Vec<_> = runs.iter().map(|run| run.peak_megabytes).collect();
        let row = Row::new(case, Unit::Megabytes, &[Some(LIMIT.1)], &peaks, |peak| *peak);
        row.against("`memory_limit`").target(1.0)
    };
    let peak = |run: &Copied| run.peak_megabytes;
    vec![
        within_limit("peak memory", &runs[1]),
        within_limit("peak memory at ten times the rows", &runs[2]),
        Row::new("peak memory, against stock", Unit::Megabytes, &runs[0], &runs[1], peak),
    ]
}
