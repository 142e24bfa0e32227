//! Unique indexes and exclusion constraints, read in the same way on both sides.

use hashbrown::HashMap;

use super::side::{Side, any_of};
use super::tables::{Table, Tables};
use crate::pg::Oid;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};
use crate::publisher::session::Failure;

pub(super) struct Index {
    pub oid: Oid,
    /// The index of a partitioned table that it is a part of, or else itself.
    pub top: Oid,
    /// That of `top`, as SQL must spell it.
    pub name: Text,
    /// The columns in which two rows must be equal to clash.
    pub columns: Vec<Text>,
    /// Whether it has an expression or a predicate.
    pub is_computed: bool,
    pub is_exclusion: bool,
    pub is_deferrable: bool,
    pub has_distinct_nulls: bool,
    is_primary: bool,
    is_identity: bool,
}

impl Index {
    /// Whether two rows can clash only if they are equal in all of `columns`.
    pub fn includes(&self, columns: &[Text]) -> bool {
        columns.iter().all(|column| self.columns.contains(column))
    }
}

pub(super) struct Indexes(HashMap<Oid, Vec<Index>>);

impl Indexes {
    /// The valid ones. It locks no table.
    pub fn read(side: &mut impl Side, tables: &Tables) -> Result<Self, Failure> {
        // Not every version has `indnullsnotdistinct`.
        let rows = side.ask::<11>(text![
            "SELECT indrelid, indexrelid, top, top::regclass, array_to_string(ARRAY(
                        SELECT indkey[place] FROM generate_series(0, indnkeyatts - 1) AS place
                        WHERE NOT indisexclusion OR (
                            SELECT oprcanmerge FROM pg_operator WHERE oid = (
                                SELECT conexclop[place + 1] FROM pg_constraint
                                WHERE conrelid = indrelid AND conindid = indexrelid
                                  AND conexclop IS NOT NULL))), ' '),
                    indexprs IS NOT NULL OR indpred IS NOT NULL, indisexclusion, NOT indimmediate,
                    NOT to_jsonb(i) @> '{\"indnullsnotdistinct\": true}', indisprimary, indisreplident
             FROM pg_index i, coalesce(pg_partition_root(indexrelid)::oid, indexrelid) AS top
             WHERE (indisunique OR indisexclusion) AND indisvalid AND indrelid = ",
            any_of(tables.all().map(|table| table.oid)),
            " ORDER BY indexrelid"
        ])?;
        let mut indexes = HashMap::<_, Vec<_>>::new();
        for [table, oid, top, name, numbers, flags @ ..] in rows {
            let Some(table) = tables.get(query::oid(&table)) else { continue };
            let numbers = Vec::from_iter(query::numbers(&numbers));
            let [
                is_computed,
                is_exclusion,
                is_deferrable,
                has_distinct_nulls,
                is_primary,
                is_identity,
            ] = flags.each_ref().map(is_true);
            indexes.entry(table.oid).or_default().push(Index {
                oid: query::oid(&oid),
                top: query::oid(&top),
                name,
                columns: table.numbered(&numbers).map(|column| column.name.clone()).collect(),
                is_computed,
                is_exclusion,
                is_deferrable,
                has_distinct_nulls,
                is_primary,
                is_identity,
            });
        }
        Ok(Self(indexes))
    }

    pub fn of(&self, table: &Table) -> &[Index] {
        self.0.get(&table.oid).map_or(&[], Vec::as_slice)
    }

    /// The one by which apply tells the table's rows apart. A deferrable one has to be a B-tree.
    pub fn key_of(&self, table: &Table) -> Option<&Index> {
        let all = self.of(table).iter().filter(|it| !(it.is_deferrable && it.is_exclusion));
        all.clone().find(|it| it.is_identity).or_else(|| all.clone().find(|it| it.is_primary))
    }
}
