//! The published tables and partitions that are not here, and the statements that create them.

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Match};
use super::difference::{Difference, MissingTable};
use super::keys::identity_index_name;
use super::needs::Needs;
use super::side::{Side, any_of};
use super::tables::{Identity, Table};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};
use crate::publisher::session::{Failure, Session};

/// How a table of the publisher's takes part in partitioning, in SQL. Either may be empty.
struct Place {
    bound: Text,
    key: Text,
}

pub(super) fn find(
    session: &mut Session,
    both: &Both,
    matches: &[Match<'_>],
    needs: &mut Needs<'_>,
) -> Result<Vec<Difference>, Failure> {
    let mut missing = Vec::new();
    for &each in matches {
        match each.ours {
            None => missing.push((each, each.theirs)),
            Some(_) => missing.extend(partitions(both, each).into_iter().map(|leaf| (each, leaf))),
        }
    }
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    let lineages = missing.iter().flat_map(|(_, table)| both.theirs.tables.lineage(table));
    let rows = session.ask(text![
        "SELECT oid, pg_get_expr(relpartbound, 0), pg_get_partkeydef(oid) FROM pg_class WHERE oid = ",
        any_of(lineages.map(|table| table.oid))
    ])?;
    let places = rows.into_iter().map(|[oid, bound, key]| (query::oid(&oid), Place { bound, key }));
    let places = places.collect();

    let describe = |(each, table): (Match<'_>, &Table)| {
        // All are asked for, so that all missing types are reported at once.
        let types = each.sent().filter(|_| each.ours.is_none());
        let awaited = Vec::from_iter(types.filter_map(|column| needs.declare(column.type_id)));
        Some(Difference::MissingTable(MissingTable {
            table: table.name.clone(),
            root: each.ours.map(|root| (root.oid, root.name.clone())),
            create: create(both, each, table, &places)?,
            awaits: awaited.into_iter().next(),
        }))
    };
    Ok(missing.into_iter().filter_map(describe).collect())
}

/// Of a table whose rows are sent under its own name, the partitions whose rows have no place here.
///
/// The two sides may be divided differently. So this looks only at a parent whose partitions here
/// all have the names of the publisher's.
fn partitions<'b>(both: &'b Both, each: Match<'b>) -> Vec<&'b Table> {
    let tables = &both.theirs.tables;
    let mut missing = Vec::new();
    if each.published.filter.is_some() {
        return missing;
    }
    for theirs in tables.tree(each.theirs) {
        let Some(ours) = both.here(theirs).filter(|ours| is_divided_alike(theirs, ours)) else {
            continue;
        };
        let children = || theirs.children.iter().filter_map(|child| tables.get(*child));
        let namesakes: HashSet<_> = children().filter_map(|it| Some(both.here(it)?.oid)).collect();
        let takes_all = ours.partitioning.as_ref().is_some_and(|how| {
            how.has_default || how.strategy == b'h' && !ours.children.is_empty()
        });
        if !takes_all && ours.children.iter().all(|child| namesakes.contains(child)) {
            let absent = children().filter(|child| both.here(child).is_none());
            missing.extend(absent.flat_map(|child| tables.leaves(child)));
        }
    }
    missing
}

fn is_divided_alike(theirs: &Table, ours: &Table) -> bool {
    let key = |table: &Table| {
        table.partitioning.as_ref().map(|how| (how.strategy, how.key.len(), table.list(&how.key)))
    };
    theirs.partitioning.is_some() && key(theirs) == key(ours)
}

/// A partition is put below the same tables as on the publisher, which are created too if need be.
/// Where that cannot be done it stands alone. All of it can be run twice.
fn create(
    both: &Both,
    each: Match<'_>,
    table: &Table,
    places: &HashMap<Oid, Place>,
) -> Option<Text> {
    let lineage = Vec::from_iter(both.theirs.tables.lineage(table));
    let absent = lineage.iter().take_while(|table| both.here(table).is_none()).count();
    let fits = match lineage.get(absent) {
        Some(theirs) => is_divided_alike(theirs, both.here(theirs)?),
        None => each.theirs.columns.iter().all(|it| each.sends(it) || it.is_generated),
    };
    let (lineage, absent) = if fits { (&lineage[..], absent) } else { (&lineage[..1], 1) };

    let mut statements = Vec::new();
    for (height, theirs) in lineage[..absent].iter().enumerate().rev() {
        let (name, place) = (theirs.name.spelled(), places.get(&theirs.oid)?);
        let mut create = text![theirs.name.prelude(), "CREATE TABLE IF NOT EXISTS ", name];
        let mut identity = (theirs.identity() == Identity::Full).then(|| text!["FULL"]);
        if let Some(parent) = lineage.get(height + 1) {
            create.push(&text![" PARTITION OF ", parent.name.spelled(), " ", place.bound]);
        } else {
            let (elements, index) = elements(both, each, theirs)?;
            create.push(&text![" (", Text::join(elements, ", "), ")"]);
            identity = identity.or(index.map(|index| text!["USING INDEX ", index]));
        }
        if height > 0 {
            create.push(&text![" PARTITION BY ", place.key]);
        }
        statements.push(create);
        statements.extend(identity.map(|it| text!["ALTER TABLE ", name, " REPLICA IDENTITY ", it]));
    }
    Some(Text::join(statements, "; "))
}

/// The columns that are sent and the keys among them, with the name of an index that is to be the
/// replica identity.
fn elements(both: &Both, each: Match<'_>, table: &Table) -> Option<(Vec<Text>, Option<Text>)> {
    let sent: HashSet<_> = each.sent().map(|column| &column.name).collect();
    let mut elements = Vec::new();
    for column in table.columns.iter().filter(|column| sent.contains(&column.name)) {
        let type_name = &both.theirs.types.get(column.type_id)?.spelled;
        let not_null = if column.not_null { " NOT NULL" } else { "" };
        elements.push(text![query::identifier(&column.name), " ", type_name, not_null]);
    }
    let is_sent = |key| table.numbered(key).all(|column| sent.contains(&column.name));
    if !table.primary_key.is_empty() && is_sent(&table.primary_key) {
        elements.push(text!["PRIMARY KEY (", table.list(&table.primary_key), ")"]);
    }
    let index = match table.identity() {
        Identity::Key(key) if key != table.primary_key && is_sent(key) => {
            let index = identity_index_name(table);
            elements.push(text!["CONSTRAINT ", index, " UNIQUE (", table.list(key), ")"]);
            Some(index)
        }
        _ => None,
    };
    Some((elements, index))
}
