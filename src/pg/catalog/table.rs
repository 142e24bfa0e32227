//! The facts of a table, with those of all its partitions.

use std::ptr::null_mut;
use std::rc::Rc;

use hashbrown::HashMap;

use super::column::ColumnFacts;
use super::family::ancestors;
use super::hazard::Search;
use super::leaf::LeafFacts;
use super::names::{column_name, is_built_in, name_of};
use super::rows;
use super::spelling::ColumnType;
use super::trigger::{Declared, TriggerFacts};
use crate::pg::invalidation::{Source, Validity};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, context, list, sys, xact};

#[derive(Clone, Debug)]
pub struct TableFacts {
    pub relid: Oid,
    /// The partitioned tables above it, from the nearest.
    pub ancestors: Vec<Oid>,
    /// It and its partitions.
    pub members: Vec<Oid>,
    /// In the order of their numbers.
    pub columns: Vec<ColumnFacts>,
    pub full_identity: bool,
    /// Why applying a row may read or write other tables, apart from triggers.
    pub hazard: Option<Text>,
    /// Of those that fire on its leaves, one that is declared to allow the least.
    pub trigger: Option<TriggerFacts>,
    /// Whether an expression looks at its rows: a check, a generated column, or one that defines an
    /// index or a partition.
    pub evaluates_rows: bool,
    /// Whether a default, or a check of a column's type, calls a function that is not built in.
    pub has_user_code: bool,
    /// The tables that hold the rows: itself, or its leaf partitions.
    pub leaves: Vec<Rc<LeafFacts>>,
    /// What these facts were read from.
    pub sources: Vec<Source>,
}

/// `None` if the table is gone, or locked against readers. Of the `known` leaves, those that are
/// still current are not read again. It leaves no lock behind.
pub fn describe(relid: Oid, known: &[Rc<LeafFacts>]) -> Option<TableFacts> {
    with_lock(relid, || describe_locked(relid, known))?
}

/// Takes the locks that a query on the table would: on it, its partitions and its indexes. The query
/// then waits for none of them. If one cannot be had at once, this takes none.
pub fn try_lock_for_query(relid: Oid) -> bool {
    let Some(facts) = describe(relid, &[]) else { return false };
    let parts = Vec::from_iter(facts.sources.iter().filter_map(|source| match source {
        Source::Relation(part) => Some(*part),
        _ => None,
    }));
    let lock = sys::AccessShareLock as i32;
    // SAFETY: these take no pointers.
    unsafe {
        let busy = parts.iter().position(|part| !sys::ConditionalLockRelationOid(*part, lock));
        parts[..busy.unwrap_or(0)].iter().for_each(|part| sys::UnlockRelationOid(*part, lock));
        busy.is_none()
    }
}

/// Runs `body` with a reader's lock, if that can be had at once.
pub(super) fn with_lock<T>(relid: Oid, body: impl FnOnce() -> T) -> Option<T> {
    xact::assert_open();
    let lock = sys::AccessShareLock as i32;
    // SAFETY: these take no pointers.
    unsafe {
        sys::ConditionalLockRelationOid(relid, lock).then(|| {
            let result = body();
            sys::UnlockRelationOid(relid, lock);
            result
        })
    }
}

/// As [`describe`], for a caller that holds a lock. That keeps the columns' types from going away.
pub fn describe_locked(relid: Oid, known: &[Rc<LeafFacts>]) -> Option<TableFacts> {
    xact::assert_open();
    context::with_scratch_memory(|| {
        let identity = rows::CLASSES.read(relid, |class| class.relreplident as u8)?;
        let mut facts = TableFacts {
            relid,
            ancestors: ancestors(relid),
            members: Vec::new(),
            columns: Vec::new(),
            full_identity: identity == sys::REPLICA_IDENTITY_FULL,
            hazard: None,
            trigger: None,
            evaluates_rows: false,
            has_user_code: false,
            leaves: Vec::new(),
            sources: Vec::new(),
        };
        facts.add_columns();
        let inherited = facts.ancestors.iter().copied().find_map(Declared::on);
        facts.add_member(relid, inherited, &known.iter().map(|leaf| (leaf.relid, leaf)).collect());
        if facts.trigger.is_some() {
            facts.sources.extend(facts.ancestors.iter().copied().map(Source::Relation));
        }
        // Attaching or detaching any of these invalidates all the tables below it.
        for ancestor in facts.ancestors.clone() {
            facts.add_partition_key(ancestor);
        }
        Some(facts)
    })
}

impl TableFacts {
    /// The top of its partition tree, or the table itself.
    pub fn root(&self) -> Oid {
        self.ancestors.last().copied().unwrap_or(self.relid)
    }

    pub fn is_partitioned(&self) -> bool {
        self.leaves.first().is_none_or(|leaf| leaf.relid != self.relid)
    }

    /// Whether some of its rows have a deferrable primary key, and no replica identity index.
    pub fn has_only_deferrable_key(&self) -> bool {
        self.leaves.iter().any(|leaf| leaf.has_deferrable_key && leaf.identity.is_none())
    }

    fn add_columns(&mut self) {
        let mut attributes = Vec::new();
        rows::COLUMNS.scan(self.relid, |rows::Row { form, .. }| {
            attributes.extend((form.attnum > 0 && !form.attisdropped).then_some(*form));
        });
        let mut defaults = HashMap::new();
        if attributes.iter().any(|attribute| attribute.atthasdef) {
            rows::DEFAULTS.scan(self.relid, |row| {
                let number =
                    row.get(sys::Anum_pg_attrdef_adnum).map(|number| number.value() as i16);
                // SAFETY: the column holds an expression.
                defaults.extend(number.zip(unsafe { row.expression(sys::Anum_pg_attrdef_adbin) }));
            });
        }
        let mut search = Search::default();
        for attribute in attributes {
            let (name, generated) = (name_of(&attribute.attname), attribute.attgenerated != 0);
            // SAFETY: either default is null or an expression.
            let default_hazard = unsafe {
                match defaults.get(&attribute.attnum) {
                    _ if generated => None,
                    _ if attribute.attidentity != 0 => Some(text!["nextval"]),
                    Some(default) => search.expression(*default),
                    None if is_built_in(attribute.atttypid) => None,
                    None => search.expression(sys::get_typdefault(attribute.atttypid)),
                }
            };
            if let Some(function) = search.of_type(attribute.atttypid) {
                let reason =
                    text!["a domain check of column \"", name, "\" calls ", function, "()"];
                self.hazard.get_or_insert(reason);
            }
            // A virtual column is computed too, if it must not be NULL.
            self.evaluates_rows |= generated;
            self.columns.push(ColumnFacts {
                default_hazard: default_hazard.map(|function| {
                    text!["the default of column \"", name, "\" calls ", function, "()"]
                }),
                name,
                number: attribute.attnum as usize,
                generated,
                not_null: attribute.attnotnull,
                routes: false,
                column_type: ColumnType::of(attribute.atttypid, attribute.atttypmod),
            });
        }
        self.has_user_code = search.has_user_code;
        self.sources.extend(search.sources);
    }

    /// A partition that is gone is left out. Its parent is then about to be invalidated.
    fn add_member(
        &mut self,
        relid: Oid,
        inherited: Option<Declared>,
        known: &HashMap<Oid, &Rc<LeafFacts>>,
    ) {
        self.members.push(relid);
        if let Some(leaf) = known.get(&relid).filter(|leaf| leaf.validity.is_current()) {
            return self.add_leaf(Rc::clone(leaf), inherited);
        }
        let validity = Validity::begin();
        let Some(class) = rows::CLASSES.read(relid, |class| *class) else { return };
        if class.relkind as u8 != sys::RELKIND_PARTITIONED_TABLE {
            let columns = if relid == self.relid { &self.columns[..] } else { &[] };
            return self.add_leaf(Rc::new(LeafFacts::read(&class, columns, validity)), inherited);
        }
        self.sources.push(Source::Relation(relid));
        self.add_partition_key(relid);
        let (no_lock, omit_detached) = (sys::NoLock as i32, false);
        // SAFETY: the list holds OIDs, and the last two results are optional.
        let children = unsafe {
            list::oids(sys::find_inheritance_children_extended(
                relid,
                omit_detached,
                no_lock,
                null_mut(),
                null_mut(),
            ))
        };
        let declared = Declared::on(relid).or(inherited);
        children.into_iter().for_each(|child| self.add_member(child, declared, known));
    }

    fn add_leaf(&mut self, leaf: Rc<LeafFacts>, inherited: Option<Declared>) {
        if let Some(mut trigger) = leaf.trigger.clone() {
            trigger.declared = trigger.declared.or(inherited);
            if self.trigger.as_ref().is_none_or(|other| other.triggers() < trigger.triggers()) {
                self.trigger = Some(trigger);
            }
        }
        self.hazard = self.hazard.take().or_else(|| leaf.hazard.clone());
        self.evaluates_rows |= leaf.evaluates_rows;
        self.sources.extend(leaf.validity.sources());
        self.leaves.push(leaf);
    }

    fn add_partition_key(&mut self, table: Oid) {
        for number in rows::partition_key(table).unwrap_or_default() {
            match column_name(table, number) {
                Some(name) => {
                    self.columns.iter_mut().for_each(|column| column.routes |= column.name == name)
                }
                None => self.evaluates_rows = true,
            }
        }
    }
}
