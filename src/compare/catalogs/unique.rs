//! The keys and unique indexes with which a conflict cannot be resolved, or only at a loss.

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Match};
use super::fed::FedColumn;
use super::hazard::{Hazard, SecondIndex};
use super::indexes::{Index, Indexes};
use super::side::{Here, Side, any_of};
use super::tables::Table;
use crate::pg::inspection::inspect;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, query};
use crate::publisher::session::{Failure, Session};

pub(super) struct Uniqueness<'b> {
    pub both: &'b Both,
    pub matches: &'b [Match<'b>],
    pub our_indexes: Indexes,
    pub their_indexes: Indexes,
    pub fed: &'b [FedColumn],
}

/// A table that holds rows here.
struct Leaf<'b> {
    each: Match<'b>,
    table: &'b Table,
    /// The indexes that hold for its rows on the publisher.
    theirs: Vec<&'b Index>,
    /// Its unique columns that sequences feed.
    fed: Vec<&'b FedColumn>,
}

/// What an index has besides its columns, as SQL spells it.
#[derive(Clone, Default)]
struct Computed {
    expressions: Text,
    predicate: Text,
}

impl Uniqueness<'_> {
    fn leaves(&self) -> Vec<Leaf<'_>> {
        let (mut leaves, mut fed) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        self.fed.iter().for_each(|column| fed.entry(column.relid).or_default().push(column));
        for &each in self.matches {
            let Some(target) = each.target() else { continue };
            let theirs = self.both.theirs.tables.leaves(each.theirs);
            let namesakes: HashMap<_, _> = theirs.map(|leaf| (&leaf.name, leaf)).collect();
            leaves.extend(self.both.ours.tables.leaves(target).map(|table| {
                let theirs = namesakes.get(&table.name).copied().unwrap_or(each.theirs);
                let theirs = self.their_indexes.of(theirs).iter().collect();
                Leaf { each, table, theirs, fed: fed.get(&target.oid).cloned().unwrap_or_default() }
            }));
        }
        leaves
    }

    /// The table on which an index of `leaf` was made.
    fn owner<'t>(&'t self, leaf: &'t Table, index: &Index) -> &'t Table {
        let has_it =
            |table: &&Table| self.our_indexes.of(table).iter().any(|it| it.oid == index.top);
        self.both.ours.tables.lineage(leaf).find(has_it).unwrap_or(leaf)
    }

    /// A partitioned table stands for its partitions if none of them has a key.
    pub fn keyless(&self) -> Vec<Hazard> {
        let tables = &self.both.ours.tables;
        let keyed = tables.all().filter(|table| self.our_indexes.key_of(table).is_some());
        let keyed: HashSet<_> = keyed.flat_map(|it| tables.lineage(it)).map(|it| it.oid).collect();
        let mut seen = HashSet::new();
        let hazard = |leaf: Leaf<'_>| {
            let lineage = tables.lineage(tables.get(leaf.table.oid)?);
            let top = lineage.take_while(|table| !keyed.contains(&table.oid)).last()?;
            seen.insert(top.oid).then(|| Hazard::NoKey {
                relid: top.oid,
                table: top.name.spelled(),
                has_unfit_key: leaf.table.has_deferrable_key,
            })
        };
        self.leaves().into_iter().filter_map(hazard).collect()
    }

    /// Those in which two rows with different keys can clash, on either node.
    pub fn second_indexes(&self) -> Vec<Hazard> {
        let (mut hazards, mut seen) = (Vec::new(), HashSet::new());
        for Leaf { table, theirs, fed, .. } in self.leaves() {
            let Some(key) = self.our_indexes.key_of(table) else { continue };
            let ours = self.our_indexes.of(table);
            // Whether the values of sequences can clash is told of those.
            let is_fed = |index: &Index| fed.iter().any(|it| index.columns.contains(&it.name));
            let has_twin = |index: &Index| {
                ours.iter().any(|it| it.includes(&index.columns) && index.includes(&it.columns))
            };
            let theirs = theirs.into_iter().filter(|index| !has_twin(index));
            for (index, is_here) in
                ours.iter().map(|it| (it, true)).chain(theirs.map(|it| (it, false)))
            {
                // In a key `WITHOUT OVERLAPS`, rows clash whose periods differ.
                let is_temporal_key = is_here && index.oid == key.oid && key.is_exclusion;
                let can_clash = is_temporal_key || !(index.includes(&key.columns) || is_fed(index));
                if !can_clash || !seen.insert((index.top, is_here)) {
                    continue;
                }
                let owner = if is_here { self.owner(table, index) } else { table };
                hazards.push(Hazard::SecondIndex(SecondIndex {
                    relid: owner.oid,
                    table: owner.name.spelled(),
                    index: index.name.clone(),
                    is_here,
                    is_exclusion: index.is_exclusion,
                    is_deferrable: index.is_deferrable,
                }));
            }
        }
        hazards
    }

    /// Those here in which two rows can clash that the publisher lets stand together.
    pub fn only_here(&self, session: &mut Session) -> Result<Vec<Hazard>, Failure> {
        let leaves = self.leaves();
        let their_computed = computed(session, leaves.iter().flat_map(|it| &it.theirs).copied())?;
        let (mut hazards, mut seen) = (Vec::new(), HashSet::new());
        for Leaf { each, table, theirs, fed } in leaves {
            let ours = self.our_indexes.of(table);
            let Some(our_computed) = computed_here(table, ours)? else { continue };
            let is_unsent = |name: &Text| each.sent().all(|column| column.name != *name);
            for index in ours.iter().filter(|it| !it.is_exclusion && !it.is_deferrable) {
                let more = our_computed.get(&index.oid).cloned().unwrap_or_default();
                let implies = |other: &&Index| {
                    let their_more = their_computed.get(&other.oid).cloned().unwrap_or_default();
                    let is_within = |theirs: &Text, ours| theirs.is_empty() || theirs == ours;
                    !other.is_exclusion
                        && index.includes(&other.columns)
                        && (index.has_distinct_nulls || !other.has_distinct_nulls)
                        && is_within(&their_more.expressions, &more.expressions)
                        && is_within(&their_more.predicate, &more.predicate)
                };
                let is_numbered_here =
                    fed.iter().any(|it| index.columns.contains(&it.name) && is_unsent(&it.name));
                if !theirs.iter().any(implies) && !is_numbered_here && seen.insert(index.top) {
                    let owner = self.owner(table, index);
                    let (table, index) = (owner.name.spelled(), index.name.clone());
                    hazards.push(Hazard::IndexOnlyHere { relid: owner.oid, table, index });
                }
            }
        }
        Ok(hazards)
    }
}

/// It waits for a lock on their tables.
fn computed<'i>(
    side: &mut impl Side,
    indexes: impl Iterator<Item = &'i Index>,
) -> Result<HashMap<Oid, Computed>, Failure> {
    let rows = side.ask(text![
        "SELECT indexrelid, pg_get_expr(indexprs, indrelid), pg_get_expr(indpred, indrelid)
         FROM pg_index WHERE indexrelid = ",
        any_of(indexes.filter(|index| index.is_computed).map(|index| index.oid))
    ])?;
    let read = |[oid, expressions, predicate]: [Text; 3]| {
        (query::oid(&oid), Computed { expressions, predicate })
    };
    Ok(rows.into_iter().map(read).collect())
}

/// `None` if that would take a wait.
fn computed_here(
    table: &Table,
    indexes: &[Index],
) -> Result<Option<HashMap<Oid, Computed>>, Failure> {
    if !indexes.iter().any(|index| index.is_computed) {
        return Ok(Some(HashMap::new()));
    }
    let read = || computed(&mut Here, indexes.iter());
    inspect(|_| catalog::try_lock_for_query(table.oid).then(read))?.transpose()
}
