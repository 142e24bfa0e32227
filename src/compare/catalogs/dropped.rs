//! The names in the option `dropped_columns`, and what each still does.

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Match};
use super::difference::{Difference, ListedColumns, Listing};
use super::side::{Side, any_of};
use super::tables::{Column, Identity};
use crate::pg::catalog::{self, DroppedColumns};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query, signals};
use crate::publisher::session::{Failure, Session};

/// Whether the publisher identifies rows by it, other than by sending them whole.
pub(super) fn is_in_key(each: Match<'_>, column: &Column) -> bool {
    matches!(each.theirs.identity(), Identity::Key(key) if key.contains(&column.number))
}

/// Whether workers pass over a published column that `table` lacks.
pub(super) fn is_covered(each: Match<'_>, table: Oid, column: &Column) -> bool {
    DroppedColumns::listed(table).covers(column.name.as_bytes(), is_in_key(each, column))
}

pub(super) fn find(
    session: &mut Session,
    subscription: &Subscription,
    both: &Both,
    matches: &[Match<'_>],
) -> Result<Vec<Difference>, Failure> {
    // Each table that has the option, with the published tables that it holds for.
    let (mut lists, mut served) = (HashMap::new(), HashMap::<Oid, Vec<_>>::new());
    for &each in matches {
        signals::check_for_interrupts();
        for table in each.target().into_iter().flat_map(|it| both.ours.tables.lineage(it)) {
            if !lists
                .entry(table.oid)
                .or_insert_with(|| catalog::listed_as_dropped(table.oid))
                .is_empty()
            {
                served.entry(table.oid).or_default().push(each);
            }
        }
    }
    if served.is_empty() {
        return Ok(Vec::new());
    }
    let theirs = served.values().flatten().map(|each| each.theirs.oid);
    let recent = with_recent_drops(session, subscription, theirs)?;

    let mut served = Vec::from_iter(served);
    served.sort_by_key(|(relid, _)| relid.to_u32());
    let mut differences = Vec::new();
    for (relid, matches) in served {
        for wanted in [Listing::Kept, Listing::Sent, Listing::Draining, Listing::LeftOver] {
            let names = lists[&relid]
                .iter()
                .filter(|name| listing(name, &matches, &recent) == Some(wanted));
            let columns = Vec::from_iter(names.cloned());
            if !columns.is_empty() {
                differences.push(Difference::Listed(ListedColumns {
                    relid,
                    columns,
                    listing: wanted,
                }));
            }
        }
    }
    Ok(differences)
}

/// `None` for a column of the publisher's key, which is reported as missing.
fn listing(name: &Text, matches: &[Match<'_>], recent: &HashSet<Oid>) -> Option<Listing> {
    if matches.iter().any(|each| each.target().is_some_and(|ours| ours.column(name).is_some())) {
        return Some(Listing::Kept);
    }
    let theirs = || matches.iter().filter_map(|each| Some((*each, each.theirs.column(name)?)));
    if theirs().any(|(each, column)| each.sends(column)) {
        return (!theirs().any(|(each, column)| is_in_key(each, column))).then_some(Listing::Sent);
    }
    // Nothing tells when a column was taken out of a column list.
    let may_come =
        theirs().next().is_some() || matches.iter().any(|it| recent.contains(&it.theirs.oid));
    Some(if may_come { Listing::Draining } else { Listing::LeftOver })
}

/// Those of the publisher's tables that have lost a column which the slot may still send. It keeps the
/// catalogs as they were for as long as it may have to decode with them.
fn with_recent_drops(
    session: &mut Session,
    subscription: &Subscription,
    tables: impl Iterator<Item = Oid>,
) -> Result<HashSet<Oid>, Failure> {
    let rows = session.ask(text![
        "SELECT attrelid FROM pg_attribute WHERE attisdropped AND attrelid = ",
        any_of(tables),
        " AND age(xmin) BETWEEN 0 AND (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = ",
        query::literal(&subscription.slot()),
        ")"
    ])?;
    Ok(rows.iter().map(|[table]| query::oid(table)).collect())
}
