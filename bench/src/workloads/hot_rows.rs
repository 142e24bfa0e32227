//! Backlogs that update a few rows over and over, with and without groups and retention.

use super::backlogs::{self, drain, rate, time};
use crate::backlog::{Backlog, Drain, Recipe};
use crate::lab::{Lab, Scale};
use crate::report::{Row, Unit};
use crate::schema::{Bank, Shop};
use crate::variant::Variant;

pub const PGBENCH_HOT_TABLES: &[&str] = &["pgbench_branches", "pgbench_tellers"];

/// Makes the recipe for so many transactions.
type Load = fn(Scale, u64) -> Recipe;

fn orders(scale: Scale, transactions: u64) -> Recipe {
    let shop = Shop { products: scale.at_most(100_000) };
    Recipe {
        tables: shop.tables(),
        transaction: shop.transaction(),
        transactions,
        hot_tables: &["store", "till"],
        ..Recipe::default()
    }
}

/// The branches and tellers of scale 10, with few enough accounts to copy for many runs.
fn transfers(scale: Scale, transactions: u64) -> Recipe {
    let bank = Bank { branches: 10, accounts_per_branch: scale.at_most(10_000) };
    Recipe { hot_tables: PGBENCH_HOT_TABLES, ..backlogs::transfers(bank, transactions) }
}

pub fn pgbench(lab: &Lab) -> Vec<Row> {
    let recipe = backlogs::pgbench(lab.scale, 10, lab.scale.of(backlogs::TRANSACTIONS));
    every_way(lab, Recipe { hot_tables: PGBENCH_HOT_TABLES, ..recipe }, 2.5)
}

pub fn order_entry(lab: &Lab) -> Vec<Row> {
    every_way(lab, orders(lab.scale, lab.scale.of(60_000)), 2.0)
}

fn every_way(lab: &Lab, recipe: Recipe, grouped_target: f64) -> Vec<Row> {
    let ours = || Variant::workers(4);
    let variants = [
        Variant::stock(),
        ours(),
        ours().ungrouped(),
        ours().retaining(),
        ours().retaining().grouped(),
        ours().last_update_wins().grouped(),
    ];
    let runs = drain(lab, Recipe { holds_horizon: true, ..recipe }, &variants.map(Variant::alone));
    let [stock, groups, singly, retaining, retaining_groups, resolving_groups] = &runs[..] else {
        unreachable!("each variant has its runs");
    };
    vec![
        time("groups", stock, groups).target(grouped_target),
        time("groups off", stock, singly).target(1.4),
        time("retention", stock, retaining).target(1.1),
        time("retention, groups on", groups, retaining_groups).against("groups").target(0.9),
        time("`last_update_wins`, groups on", groups, resolving_groups)
            .against("groups")
            .target(0.8),
    ]
}

/// A time that grew with the square of the backlog would give a tenth of the rate.
pub fn growth(lab: &Lab) -> Vec<Row> {
    let loads: [(&str, Load, u64); 2] =
        [("pgbench", transfers, 50_000), ("order entry", orders, 20_000)];
    let rows = loads.into_iter().flat_map(|(load, recipe, transactions)| {
        // Largest first: a walsender reads on through the backlogs that follow its own.
        let [large, small] = [10, 1].map(|factor| {
            let recipe = recipe(lab.scale, factor * lab.scale.of(transactions));
            Backlog::new(lab, Recipe { holds_horizon: true, ..recipe })
        });
        let singly = Variant::workers(4).retaining().alone();
        let variants =
            [singly.clone(), singly.grouped()].map(|one| [one.clone(), one.tagged("tenfold")]);
        let runs = lab.alternate(variants.as_flattened(), |variant| {
            if variant.has("tenfold") { large.drain(variant) } else { small.drain(variant) }
        });
        [("", 0), (", groups on", 2)].map(|(how, first)| {
            let case = format!("{load}{how}, rate at ten times the backlog");
            rate(&case, &runs[first], &runs[first + 1]).against("small backlog").target(0.8)
        })
    });
    rows.collect()
}

/// Nothing is written on the subscriber, so its horizon can follow apply.
pub fn bloat(lab: &Lab) -> Vec<Row> {
    let ours = || Variant::workers(4);
    let variants = [ours().ungrouped(), ours().retaining(), ours(), ours().retaining().grouped()];
    let runs = drain(lab, transfers(lab.scale, lab.scale.of(backlogs::TRANSACTIONS)), &variants);
    let size = |drain: &Drain| drain.hot_kilobytes;
    let rows = [("size of the hot tables", 0), ("size of the hot tables, groups on", 2)];
    let row = |(case, first): (&str, usize)| {
        Row::new(case, Unit::Kilobytes, &runs[first], &runs[first + 1], size)
    };
    rows.map(|case| row(case).against("retention off").target(1.25)).into()
}
