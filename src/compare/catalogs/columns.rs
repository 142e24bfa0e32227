//! The columns of the tables that both sides have.

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Match};
use super::difference::{Difference, MissingColumn, NarrowerType, OldRows};
use super::needs::Needs;
use super::side::any_of;
use super::tables::{Column, Table};
use super::{dropped, width};
use crate::pg::query::{self, identifier};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, signals};

/// A column is altered in the highest table that has it, so it is reported once for all partitions.
///
/// `is_copied` says whether a table here has rows that no copy will replace.
pub(super) fn compare(
    both: &Both,
    matches: &[Match<'_>],
    is_copied: impl Fn(Oid) -> bool,
    is_binary: bool,
    needs: &mut Needs<'_>,
) -> Vec<Difference> {
    let (mut differences, mut narrower) = (Vec::new(), Vec::new());
    let (mut missing, mut seen) = (Vec::new(), HashSet::new());
    let (mut copied, mut misread) = (HashSet::new(), HashSet::new());
    for &each in matches {
        signals::check_for_interrupts();
        let Some(table) = each.target() else { continue };
        let root = both.ours.tables.lineage(table).last().unwrap_or(table);
        copied.extend(is_copied(table.oid).then_some(root.oid));
        let columns: HashMap<_, _> = table.columns.iter().map(|ours| (&ours.name, ours)).collect();
        for theirs in each.sent() {
            let Some(ours) = columns.get(&theirs.name) else {
                if !dropped::is_covered(each, table.oid, theirs)
                    && seen.insert((root.oid, &theirs.name))
                {
                    missing.push((each, root, theirs));
                }
                continue;
            };
            if ours.is_generated && seen.insert((root.oid, &theirs.name)) {
                let (table, column) = (root.name.spelled(), ours.name.clone());
                differences.push(Difference::GeneratedColumn { relid: root.oid, table, column });
            }
            if is_binary
                && let Some(found) = compare_forms(both, root, theirs, ours)
                && misread.insert((root.oid, &theirs.name))
            {
                differences.push(found);
            }
            let found = compare_types(both, table, theirs, ours, needs);
            narrower.extend(found.filter(|found| seen.insert((found.relid, &theirs.name))));
        }
    }
    differences.extend(missing.into_iter().filter_map(|(each, root, column)| {
        let missing = add(both, each, root, column, copied.contains(&root.oid), needs)?;
        Some(Difference::MissingColumn(missing))
    }));
    mark_pinned(both, &mut narrower);
    differences.extend(narrower.into_iter().map(Difference::NarrowerType));
    differences
}

fn add(
    both: &Both,
    each: Match<'_>,
    root: &Table,
    column: &Column,
    is_copied: bool,
    needs: &mut Needs<'_>,
) -> Option<MissingColumn> {
    let (table, name) = (root.name.spelled(), identifier(&column.name));
    let type_name = &both.theirs.types.get(column.type_id)?.spelled;
    let mut add = text!["ALTER TABLE ", table, " ADD COLUMN IF NOT EXISTS ", name, " ", type_name];

    // Only the partitions that are older than the column have the value.
    let their_root = both.theirs.tables.lineage(each.theirs).last()?;
    let first_value = (both.theirs.tables.leaves(their_root))
        .find_map(|leaf| leaf.column(&column.name)?.first_value.as_ref());
    if let Some(value) = first_value {
        let not_null = if column.not_null { " NOT NULL" } else { "" };
        add.push(&text![not_null, " DEFAULT ", query::literal(value)]);
    }
    // A column that has been kept out of the publication has had values all along.
    let was_withheld = each.theirs.columns.iter().any(|it| !each.sends(it) && !it.is_generated);
    let old_rows = match former_self(both, each, column).filter(|_| is_copied) {
        Some(old) => {
            let old = identifier(&old.name);
            OldRows::Renamed(text!["ALTER TABLE ", table, " RENAME COLUMN ", old, " TO ", name])
        }
        None if is_copied && was_withheld => OldRows::Unknown,
        None if first_value.is_some() => OldRows::Default,
        None if is_copied && (column.has_default || column.not_null) => OldRows::Unknown,
        None => OldRows::Nothing,
    };
    let awaits = needs.declare(column.type_id);
    Some(MissingColumn {
        relid: root.oid,
        table,
        column: column.name.clone(),
        add,
        awaits,
        old_rows,
        is_in_key: dropped::is_in_key(each, column),
    })
}

/// A column that only this side has, in the place and of the type of the missing one.
fn former_self<'b>(both: &Both, each: Match<'b>, missing: &Column) -> Option<&'b Column> {
    let (theirs, ours) = (each.theirs, each.target()?);
    let position = theirs.columns.iter().position(|column| column.number == missing.number)?;
    let type_name = &both.theirs.types.get(missing.type_id)?.name;
    let in_place = ours.columns.iter().filter(|column| column.number == missing.number);
    in_place.chain(ours.columns.get(position)).find(|column| {
        theirs.column(&column.name).is_none()
            && both.ours.types.get(column.type_id).is_some_and(|it| it.name == *type_name)
    })
}

fn compare_forms(both: &Both, root: &Table, theirs: &Column, ours: &Column) -> Option<Difference> {
    let (their_type, arrays) = both.theirs.types.core(theirs.type_id)?;
    let (our_type, our_arrays) = both.ours.types.core(ours.type_id)?;
    if arrays == our_arrays && !width::differ_in_binary(their_type, our_type, arrays > 0) {
        return None;
    }
    Some(Difference::BinaryMismatch {
        relid: root.oid,
        table: root.name.spelled(),
        column: ours.name.clone(),
        ours: both.ours.types.get(ours.type_id)?.spelled.clone(),
        theirs: both.theirs.types.get(theirs.type_id)?.spelled.clone(),
    })
}

fn compare_types(
    both: &Both,
    table: &Table,
    theirs: &Column,
    ours: &Column,
    needs: &mut Needs<'_>,
) -> Option<NarrowerType> {
    let (their_type, arrays) = both.theirs.types.core(theirs.type_id)?;
    let (our_type, _) = both.ours.types.core(ours.type_id).filter(|(_, ours)| *ours == arrays)?;
    needs.labels(their_type, our_type, Some(table.oid));
    let loss = width::loss(their_type, our_type)?;

    let owner = both.ours.tables.highest(table, |it| it.column(&ours.name).is_some())?;
    let (table, name) = (owner.name.spelled(), identifier(&ours.name));
    let brackets = if arrays > 0 { "[]" } else { "" };
    let wider = text![their_type.spelled, brackets];
    let mut alter = text!["ALTER TABLE ", table, " ALTER COLUMN ", name, " TYPE ", wider];
    if their_type.is_string {
        alter.push(&collation(owner, ours));
    }
    // No other cast changes the length of such a string.
    if their_type.name.name.as_bytes() == b"bit" {
        alter.push(&text![" USING ", name, "::", wider]);
    }
    Some(NarrowerType {
        relid: owner.oid,
        table,
        column: ours.name.clone(),
        ours: text![our_type.spelled, brackets],
        theirs: wider,
        loss,
        alter,
        is_pinned: arrays > 1,
    })
}

/// The clause without which a change of its type would give a column the default collation.
fn collation(table: &Table, column: &Column) -> Text {
    let mut rows = query::rows(text![
        "SELECT ' COLLATE ' || attcollation::regcollation FROM pg_attribute
         WHERE attcollation NOT IN (0, 'default'::regcollation) AND attrelid = ",
        table.oid.to_u32(),
        " AND attname = ",
        query::literal(&column.name)
    ]);
    rows.pop().map(|[clause]| clause).unwrap_or_default()
}

/// Views, triggers, policies, row filters, generated columns and partition keys hold on to a type.
fn mark_pinned(both: &Both, narrower: &mut [NarrowerType]) {
    let tables = &both.ours.tables;
    let tree = |found: &NarrowerType| tables.get(found.relid).map_or(vec![], |it| tables.tree(it));
    let members = any_of(narrower.iter().flat_map(tree).map(|table| table.oid));
    let rows = query::rows(text![
        "SELECT refobjid, refobjsubid FROM pg_depend
         WHERE refclassid = 'pg_class'::regclass AND refobjsubid > 0 AND refobjid = ",
        members,
        " AND deptype = 'n' AND classid NOT IN ('pg_constraint'::regclass, 'pg_class'::regclass)
         UNION ALL SELECT objid, objsubid FROM pg_depend
         WHERE classid = 'pg_class'::regclass AND objsubid > 0 AND deptype = 'i' AND objid = ",
        members
    ]);
    let pinned: HashSet<(Oid, Option<i16>)> = rows
        .iter()
        .map(|[table, number]: &[Text; 2]| (query::oid(table), query::number(number)))
        .collect();
    for found in narrower {
        found.is_pinned |= tree(found).iter().any(|table| {
            pinned.contains(&(table.oid, table.column(&found.column).map(|column| column.number)))
        });
    }
}
