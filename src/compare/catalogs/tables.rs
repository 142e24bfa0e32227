//! Tables with their columns, keys and partitions, read in the same way on both sides.
//!
//! No query joins large catalogs, whose statistics may be far out, and none locks a table.

use hashbrown::{HashMap, HashSet};

use super::side::{Name, Side, any_of, letter};
use super::types::TypeId;
use crate::pg::Oid;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};
use crate::publisher::session::Failure;

pub(super) struct Column {
    pub name: Text,
    pub number: i16,
    pub type_id: TypeId,
    pub not_null: bool,
    pub is_generated: bool,
    /// Whether it has a default or an identity.
    pub has_default: bool,
    /// The value of the rows that are older than the column, unless they have been written anew.
    pub first_value: Option<Text>,
}

/// What an update or a delete sends of the old row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity<'t> {
    Nothing,
    Key(&'t [i16]),
    Full,
}

pub(super) struct Table {
    pub oid: Oid,
    pub name: Name,
    kind: u8,
    replica_identity: u8,
    pub is_partition: bool,
    pub has_toast: bool,
    /// By partitioning or by inheritance.
    pub parent: Option<Oid>,
    pub children: Vec<Oid>,
    /// `None` unless it is partitioned.
    pub partitioning: Option<Partitioning>,
    pub columns: Vec<Column>,
    /// Empty if it has none, or one that is deferrable.
    pub primary_key: Vec<i16>,
    pub has_deferrable_key: bool,
    /// The columns of that, if `last_update_wins` can find rows by it.
    pub deferrable_key: Vec<i16>,
    identity_index: Vec<i16>,
}

pub(super) struct Partitioning {
    pub strategy: u8,
    /// Zero stands for an expression.
    pub key: Vec<i16>,
    pub has_default: bool,
}

impl Table {
    pub fn holds_rows(&self) -> bool {
        self.kind == b'r'
    }

    pub fn is_table(&self) -> bool {
        self.holds_rows() || self.partitioning.is_some()
    }

    pub fn column(&self, name: &Text) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == *name)
    }

    pub fn numbered<'t>(&'t self, numbers: &'t [i16]) -> impl Iterator<Item = &'t Column> {
        numbers.iter().filter_map(|number| self.columns.iter().find(|each| each.number == *number))
    }

    /// Those columns, as SQL lists them.
    pub fn list(&self, numbers: &[i16]) -> Text {
        Text::join(self.numbered(numbers).map(|column| query::identifier(&column.name)), ", ")
    }

    pub fn identity(&self) -> Identity<'_> {
        match self.replica_identity {
            b'f' => Identity::Full,
            b'd' if !self.primary_key.is_empty() => Identity::Key(&self.primary_key),
            b'i' if !self.identity_index.is_empty() => Identity::Key(&self.identity_index),
            _ => Identity::Nothing,
        }
    }

    /// The columns by which apply finds its rows. Empty if it compares whole rows.
    pub fn search_key(&self) -> &[i16] {
        match self.identity() {
            Identity::Key(key) => key,
            Identity::Nothing | Identity::Full => &self.primary_key,
        }
    }
}

pub(super) struct Tables(HashMap<Oid, Table>);

impl Tables {
    /// Those that are `wanted`, with all above and below them.
    pub fn read(side: &mut impl Side, wanted: Vec<Oid>) -> Result<Self, Failure> {
        let links = side.ask(text![
            "SELECT inhrelid, inhparent FROM pg_inherits WHERE inhseqno = 1 ORDER BY inhrelid"
        ])?;
        let (mut parents, mut children) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for [child, parent] in links.iter().map(|link| link.each_ref().map(query::oid)) {
            parents.insert(child, parent);
            children.entry(parent).or_default().push(child);
        }
        let (mut family, mut unseen) = (HashSet::new(), wanted);
        while let Some(oid) = unseen.pop() {
            if family.insert(oid) {
                unseen.extend(children.get(&oid).into_iter().flatten().chain(parents.get(&oid)));
            }
        }
        let mut family = Vec::from_iter(family);
        family.sort_by_key(|oid| oid.to_u32());
        let family = any_of(family);

        let rows = side.ask(text![
            "SELECT c.oid, (SELECT nspname FROM pg_namespace n WHERE n.oid = relnamespace), relname,
                    relkind, relreplident, relispartition, partstrat, partattrs, partdefid <> 0,
                    reltoastrelid <> 0
             FROM pg_class c LEFT JOIN LATERAL (
                 SELECT * FROM pg_partitioned_table WHERE relkind = 'p' AND partrelid = c.oid OFFSET 0
             ) p ON true WHERE c.oid = ",
            family
        ])?;
        let tables = rows.into_iter().map(|row| {
            let [
                oid,
                schema,
                name,
                kind,
                identity,
                is_partition,
                strategy,
                key,
                has_default,
                has_toast,
            ] = row;
            let oid = query::oid(&oid);
            let table = Table {
                oid,
                name: Name { schema, name },
                kind: letter(&kind),
                replica_identity: letter(&identity),
                is_partition: is_true(&is_partition),
                has_toast: is_true(&has_toast),
                parent: parents.get(&oid).copied(),
                children: children.remove(&oid).unwrap_or_default(),
                partitioning: (!strategy.is_empty()).then(|| Partitioning {
                    strategy: letter(&strategy),
                    key: query::numbers(&key).collect(),
                    has_default: is_true(&has_default),
                }),
                columns: Vec::new(),
                primary_key: Vec::new(),
                has_deferrable_key: false,
                deferrable_key: Vec::new(),
                identity_index: Vec::new(),
            };
            (oid, table)
        });
        let mut tables = Self(tables.collect());
        tables.read_columns(side, &family)?;
        tables.read_keys(side, &family)?;
        Ok(tables)
    }

    fn read_columns(&mut self, side: &mut impl Side, family: &Text) -> Result<(), Failure> {
        // There may be a hundred thousand rows, and each value of each has its cost.
        let rows = side.ask(text![
            "SELECT attrelid, attname, attnum, atttypid, atttypmod,
                    attnotnull::int + 2 * (attgenerated <> '')::int
                        + 4 * (atthasdef OR attidentity <> '')::int + 8 * atthasmissing::int,
                    array_to_string(attmissingval, '')
             FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
            family
        ])?;
        for [table, name, number, type_oid, modifier, flags, first_value] in rows {
            let Some(table) = self.0.get_mut(&query::oid(&table)) else { continue };
            let flags: u8 = query::number(&flags).unwrap_or_default();
            table.columns.push(Column {
                name,
                number: query::number(&number).unwrap_or_default(),
                type_id: TypeId::parse(&type_oid, &modifier),
                not_null: flags & 1 != 0,
                is_generated: flags & 2 != 0,
                has_default: flags & 4 != 0,
                first_value: (flags & 8 != 0).then_some(first_value),
            });
        }
        self.0.values_mut().for_each(|table| table.columns.sort_by_key(|column| column.number));
        Ok(())
    }

    fn read_keys(&mut self, side: &mut impl Side, family: &Text) -> Result<(), Failure> {
        let rows = side.ask(text![
            "SELECT indrelid, indkey, indnkeyatts, indisprimary, indisreplident, indimmediate,
                    indisexclusion
             FROM pg_index WHERE (indisprimary OR indisreplident) AND indisvalid AND indrelid = ",
            family
        ])?;
        for [table, columns, count, is_primary, is_identity, is_immediate, is_temporal] in rows {
            let Some(table) = self.0.get_mut(&query::oid(&table)) else { continue };
            let key = query::numbers(&columns).take(query::number(&count).unwrap_or_default());
            let key: Vec<i16> = key.collect();
            if is_true(&is_identity) {
                table.identity_index.clone_from(&key);
            }
            match (is_true(&is_primary), is_true(&is_immediate)) {
                (true, true) => table.primary_key = key,
                (true, false) => {
                    table.has_deferrable_key = true;
                    table.deferrable_key = if is_true(&is_temporal) { Vec::new() } else { key };
                }
                (false, _) => {}
            }
        }
        Ok(())
    }

    pub fn get(&self, oid: Oid) -> Option<&Table> {
        self.0.get(&oid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Table> {
        self.0.values()
    }

    /// `table` and those of which it is a partition, from the nearest.
    pub fn lineage<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = &'t Table> {
        std::iter::successors(Some(table), |table| {
            self.get(table.parent.filter(|_| table.is_partition)?)
        })
    }

    /// The last in a row that `has` something, from `table` up, by inheritance too.
    pub fn highest<'t>(
        &'t self,
        table: &'t Table,
        has: impl Fn(&Table) -> bool,
    ) -> Option<&'t Table> {
        let ancestors = std::iter::successors(Some(table), |table| self.get(table.parent?));
        ancestors.take_while(|table| has(table)).last()
    }

    /// `table` and its partitions at all levels, each after its parent.
    pub fn tree<'t>(&'t self, table: &'t Table) -> Vec<&'t Table> {
        let (mut tree, mut next) = (vec![table], 0);
        while let Some(&table) = tree.get(next) {
            let children = table.children.iter().filter_map(|child| self.get(*child));
            tree.extend(children.filter(|child| child.is_partition));
            next += 1;
        }
        tree
    }

    pub fn leaves<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = &'t Table> {
        self.tree(table).into_iter().filter(|table| table.holds_rows())
    }
}
