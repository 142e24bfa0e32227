//! Backlogs that fire a replica trigger.

use super::backlogs::{drain, rate, time, transfers};
use crate::backlog::{Backlog, Drain, Recipe};
use crate::lab::Lab;
use crate::report::Row;
use crate::schema::{self, ACCOUNTS, Bank, Ledger, TELLERS};
use crate::variant::Variant;

const ORDERED: &str = "ordered";
const INDEPENDENT: &str = "independent";

/// Nothing is declared about the trigger, so it may do anything.
pub fn undeclared(lab: &Lab) -> Vec<Row> {
    let recipe = Recipe {
        subscriber_script: schema::audit(ACCOUNTS),
        ..transfers(Bank::wide(lab.scale), lab.scale.of(40_000))
    };
    let pair = [Variant::stock(), Variant::workers(4)];
    let runs = drain(lab, recipe, &[pair.clone(), pair.map(Variant::alone)].concat());
    vec![
        time("4 workers", &runs[0], &runs[1]).target(1.0),
        time("4 workers, apply alone", &runs[2], &runs[3]),
    ]
}

/// The trigger is on one table, and the rows of another are slow.
pub fn slow_rows(lab: &Lab) -> Vec<Row> {
    let rows = trigger_last(lab).into_iter().chain(trigger_first(lab));
    rows.map(Row::simulated).collect()
}

fn trigger_last(lab: &Lab) -> Vec<Row> {
    let variants = [
        Variant::stock(),
        declared(TELLERS, ORDERED),
        declared(TELLERS, INDEPENDENT),
        declared(TELLERS, ORDERED).ungrouped(),
        Variant::workers(8),
    ];
    let runs = drain_audited(lab, Bank::wide(lab.scale), TELLERS, ACCOUNTS, &variants);
    vec![
        rate("trigger last, `ordered`", &runs[0], &runs[1]).target(6.0),
        rate("trigger last, `independent`", &runs[0], &runs[2]).target(6.0),
        rate("trigger last, `ordered`, groups off", &runs[0], &runs[3]),
        rate("trigger last, undeclared", &runs[0], &runs[4]),
    ]
}

fn trigger_first(lab: &Lab) -> Vec<Row> {
    // Two slow changes of one teller cannot overlap, so there are enough for that to be rare.
    let bank = Bank { branches: 6000, accounts_per_branch: lab.scale.at_most(20) };
    let variants = [Variant::stock(), declared(ACCOUNTS, ORDERED), declared(ACCOUNTS, INDEPENDENT)];
    let variants = variants.map(|variant| variant.tagged("first"));
    let runs = drain_audited(lab, bank, ACCOUNTS, TELLERS, &variants);
    vec![
        rate("trigger first, `ordered`", &runs[0], &runs[1]).target(6.0),
        rate("trigger first, `independent`", &runs[0], &runs[2]).target(6.0),
    ]
}

fn declared(audited: Ledger, triggers: &'static str) -> Variant {
    Variant::workers(8).table_option(audited.table, "triggers", triggers).tagged(triggers)
}

/// Each run must fire the trigger once for each transaction, and all but those with `independent`
/// in one order, which is therefore stock's.
fn drain_audited(
    lab: &Lab,
    bank: Bank,
    audited: Ledger,
    slow: Ledger,
    variants: &[Variant],
) -> Vec<Vec<Drain>> {
    let transactions = lab.scale.of(600);
    let script = [&schema::audit(audited), schema::NUMBER_AUDIT, &schema::slow_rows(slow)];
    let recipe = Recipe { subscriber_script: script.join("; "), ..transfers(bank, transactions) };
    let backlog = Backlog::new(lab, recipe);
    let variants: Vec<_> = variants.iter().cloned().map(Variant::alone).collect();
    let mut first = None;
    lab.alternate(&variants, |variant| {
        backlog.drain_and_check(variant, |target| {
            // The ids are left out, since an attempt that is rolled back uses some up.
            let audit = target.rows("SELECT key, delta FROM audit.change ORDER BY id");
            let name = variant.name();
            assert_eq!(audit.len() as u64, transactions, "rows in the audit of {name}");
            if !variant.has(INDEPENDENT) {
                let (other, expected) = first.get_or_insert_with(|| (name.clone(), audit.clone()));
                assert_eq!(audit, *expected, "the audits of {name} and {other} differ");
            }
        })
    })
}
