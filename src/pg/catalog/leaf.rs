//! The facts of a table that holds rows: its triggers, checks and indexes.

use super::column::ColumnFacts;
use super::hazard::Search;
use super::names::{column_name, name_of};
use super::rows;
use super::trigger::TriggerFacts;
use crate::pg::invalidation::{Source, Validity};
use crate::pg::text::Text;
use crate::pg::{Oid, sys, xact};

#[derive(Clone, Debug)]
pub struct LeafFacts {
    pub relid: Oid,
    pub(super) validity: Validity,
    pub(super) hazard: Option<Text>,
    pub(super) trigger: Option<TriggerFacts>,
    /// Whether it has a check, or an index with an expression or a predicate.
    pub(super) evaluates_rows: bool,
    /// Whether it may have TOAST values, and an index that takes a value apart or computes from it.
    pub digests_large_values: bool,
    /// The heavyweight locks that writing to it may take.
    pub locks: u32,
    /// The index by which rows are found: the replica identity or the primary key.
    pub identity: Option<IndexFacts>,
    /// Whether its primary key is deferrable, and so does not count as that.
    pub has_deferrable_key: bool,
    /// Other unique indexes, and exclusion constraints.
    pub constraints: Vec<IndexFacts>,
    /// The names of the plain key columns of all its indexes.
    pub indexed: Vec<Text>,
}

#[derive(Clone, Debug)]
pub struct IndexFacts {
    oid: Oid,
    pub unique: bool,
    /// The plain key columns.
    pub columns: Vec<KeyColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyColumn {
    pub name: Vec<u8>,
    /// Whether the index compares it as its type does by default, and byte by byte if it is text.
    pub plain_equality: bool,
}

type IndexRow<'a> = rows::Row<'a, sys::FormData_pg_index>;

impl LeafFacts {
    /// `validity` was begun before `class` was read. `known` has any of its columns that the caller
    /// has read already.
    pub(super) fn read(
        class: &sys::FormData_pg_class,
        known: &[ColumnFacts],
        mut validity: Validity,
    ) -> Self {
        let mut search = Search::default();
        let hazard = search.table(class);
        validity.depend_on(search.sources.into_iter().chain([Source::Relation(class.oid)]));
        let mut leaf = Self {
            relid: class.oid,
            validity,
            hazard,
            trigger: TriggerFacts::read(class),
            evaluates_rows: class.relchecks > 0,
            digests_large_values: false,
            // A TOAST table has an index of its own.
            locks: if class.reltoastrelid == Oid::INVALID { 1 } else { 3 },
            identity: None,
            has_deferrable_key: false,
            constraints: Vec::new(),
            indexed: Vec::new(),
        };
        let mut indexes = Vec::new();
        rows::INDEXES.scan(class.oid, |row| {
            // An index that is built concurrently becomes ready by its own invalidation alone.
            leaf.validity.depend_on([Source::Relation(row.form.indexrelid)]);
            if row.form.indislive {
                leaf.locks += 1;
                leaf.has_deferrable_key |= row.form.indisprimary && !row.form.indimmediate;
                leaf.evaluates_rows |= [sys::Anum_pg_index_indexprs, sys::Anum_pg_index_indpred]
                    .into_iter()
                    .any(|column| row.get(column).is_some());
                leaf.digests_large_values |= class.reltoastrelid != Oid::INVALID && digests(&row);
                leaf.indexed.extend(key_names(&row, known).into_iter().flatten());
                let rank = (rank_as_identity(class, row.form), row.form.indexrelid.to_u32());
                indexes.extend(IndexFacts::read(&row, known).map(|index| (rank, index)));
            }
        });
        indexes.sort_by_key(|(rank, _)| *rank);
        leaf.identity = indexes.pop_if(|((rank, _), _)| *rank > 0).map(|(_, index)| index);
        leaf.constraints = indexes.into_iter().map(|(_, index)| index).collect();
        leaf
    }
}

/// For each key of an index, its column's name, unless it is an expression.
fn key_names(index: &IndexRow<'_>, known: &[ColumnFacts]) -> Vec<Option<Text>> {
    let name = |number: &i16| match known.iter().find(|column| column.number as i16 == *number) {
        Some(column) => Some(column.name.clone()),
        None => column_name(index.form.indrelid, *number),
    };
    key_numbers(index).iter().map(name).collect()
}

fn key_numbers<'a>(index: &IndexRow<'a>) -> &'a [i16] {
    // SAFETY: the vector is stored plain, and has an element for each key column.
    index.get(sys::Anum_pg_index_indkey).map_or(&[], |all| unsafe {
        (*all.cast_mut_ptr::<sys::int2vector>()).values.as_slice(index.form.indnkeyatts as usize)
    })
}

/// Those of a table's replica identity index or else of its primary key, counted from 0.
pub fn key_columns(table: Oid) -> Vec<usize> {
    xact::assert_open();
    let mut key = Vec::new();
    rows::INDEXES.scan(table, |index| {
        if index.form.indisreplident || (index.form.indisprimary && key.is_empty()) {
            key = key_numbers(&index).iter().map(|number| *number as usize - 1).collect();
        }
    });
    key
}

/// Whether the key of [`key_columns`] is deferrable.
pub fn is_key_deferrable(table: Oid) -> bool {
    xact::assert_open();
    let (mut is_deferrable, mut has_identity) = (false, false);
    rows::INDEXES.scan(table, |index| {
        is_deferrable |= index.form.indisprimary && !index.form.indimmediate;
        has_identity |= index.form.indisreplident;
    });
    is_deferrable && !has_identity
}

fn digests(index: &IndexRow<'_>) -> bool {
    // SAFETY: the vector is stored plain, and an index has at least one key column.
    let class = index
        .get(sys::Anum_pg_index_indclass)
        .map(|all| unsafe { (*all.cast_mut_ptr::<sys::oidvector>()).values.as_slice(1)[0] });
    index.get(sys::Anum_pg_index_indexprs).is_some()
        || class.and_then(|class| rows::OPERATOR_CLASSES.read(class, |class| class.opcmethod))
            != Some(sys::BTREE_AM_OID)
}

/// Apply finds rows by the replica identity, failing that by the primary key, and by no other.
fn rank_as_identity(class: &sys::FormData_pg_class, index: &sys::FormData_pg_index) -> u8 {
    if !(index.indisvalid && index.indimmediate) {
        0
    } else if index.indisreplident && class.relreplident as u8 == sys::REPLICA_IDENTITY_INDEX {
        2
    } else {
        index.indisprimary.into()
    }
}

impl IndexFacts {
    /// Empty if the index is gone.
    pub fn name(&self) -> Text {
        xact::assert_open();
        rows::CLASSES.read(self.oid, |class| name_of(&class.relname)).unwrap_or_default()
    }

    /// `None` if the index constrains nothing.
    fn read(row: &IndexRow<'_>, known: &[ColumnFacts]) -> Option<Self> {
        let form = row.form;
        if !form.indisunique && !form.indisexclusion {
            return None;
        }
        let keys = form.indnkeyatts as usize;
        // SAFETY: these vectors are stored plain, and have an element for each key column.
        let oids = |column| unsafe {
            Some((*row.get(column)?.cast_mut_ptr::<sys::oidvector>()).values.as_slice(keys))
        };
        let classes = oids(sys::Anum_pg_index_indclass)?;
        let collations = oids(sys::Anum_pg_index_indcollation)?;
        let columns = key_names(row, known).into_iter().enumerate().filter_map(|(key, name)| {
            let name = name?;
            let is_built_in_btree = rows::OPERATOR_CLASSES.read(classes[key], |class| {
                class.opcmethod == sys::BTREE_AM_OID
                    && class.opcfamily.to_u32() < sys::FirstNormalObjectId
            })?;
            let plain_equality = is_built_in_btree
                && (collations[key] == Oid::INVALID
                    || rows::COLLATIONS.read(collations[key], |form| form.collisdeterministic)?);
            Some(KeyColumn { name: name.as_bytes().to_vec(), plain_equality })
        });
        let mut columns: Vec<KeyColumn> = columns.collect();
        columns.sort();
        Some(Self { oid: form.indexrelid, unique: form.indisunique, columns })
    }
}
