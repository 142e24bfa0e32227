//! The columns here that need a value, which an insert from the publisher does not have.

use hashbrown::HashSet;

use super::both::{Both, Match};
use super::difference::Difference;
use super::tables::{Column, Table};
use super::types::Kind;
use crate::pg::query;

pub(super) fn find(both: &Both, matches: &[Match<'_>]) -> Vec<Difference> {
    let tables = &both.ours.tables;
    let triggers = query::rows("SELECT tgrelid FROM pg_trigger WHERE tgenabled IN ('A', 'R')");
    let has_trigger: HashSet<_> = triggers.iter().map(|[table]| query::oid(table)).collect();
    // A domain may have a default.
    let is_domain = |column: &Column| {
        both.ours.types.get(column.type_id).is_some_and(|it| matches!(it.kind, Kind::Domain(_)))
    };
    let (mut differences, mut seen) = (Vec::new(), HashSet::new());
    for &each in matches.iter().filter(|each| each.published.operations.insert) {
        let Some(table) = each.target() else { continue };
        let sent: HashSet<_> = each.sent().map(|column| &column.name).collect();
        let unsent = Vec::from_iter(table.columns.iter().filter(|it| !sent.contains(&it.name)));
        // While a column is missing, one of these may be that under its old name.
        if table.columns.len() - unsent.len() < sent.len()
            || tables.leaves(table).any(|leaf| has_trigger.contains(&leaf.oid))
        {
            continue;
        }
        for Column { name, .. } in unsent.into_iter().filter(|it| !it.has_default && !is_domain(it))
        {
            let requires = |table: &Table| table.column(name).is_some_and(|it| it.not_null);
            let Some(owner) = tables.highest(table, requires) else { continue };
            let key = [&table.primary_key, table.search_key()].concat();
            differences.extend(seen.insert((owner.oid, name)).then(|| {
                Difference::RequiredColumn {
                    relid: owner.oid,
                    table: owner.name.spelled(),
                    column: name.clone(),
                    is_in_key: table.has_deferrable_key
                        || table.numbered(&key).any(|it| it.name == *name),
                }
            }));
        }
    }
    differences
}
