//! The executor's state for one target table.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use pgoutput::Value;

use super::held::Held;
use super::input::Inputs;
use super::relation::ResultRelation;
use super::row::{Format, Row, Slot};
use super::state::{Routing, State};
use super::target::Target;
use crate::pg::hold::Hold;
use crate::pg::invalidation::{Source, Topic, Validity};
use crate::pg::sys;
use crate::pg::sys::unguarded;

/// One query, for part of a transaction. With each relation that it opens it keeps a `T` for its
/// user. It needs a snapshot, and is [closed](Self::close) or else left to the abort.
pub struct Executor<'x, T> {
    pub(super) target: Target<'x>,
    /// It changes hands several times in each transaction.
    pub(super) parts: Box<Parts<T>>,
}

/// All that can outlast the transaction.
pub(super) struct Parts<T> {
    pub(super) format: Format,
    /// Covers the relations and their indexes, the privileges that have been checked, and the
    /// expressions that have been compiled.
    pub(super) validity: RefCell<Validity>,
    /// Set from when it is first suspended.
    pub(super) held: Option<Held>,
    sent_columns: Vec<usize>,
    inputs: Inputs,
    root: *mut sys::ResultRelInfo,
    permissions: *mut sys::RTEPermissionInfo,
    routing: OnceCell<Routing>,
    defaults: OnceCell<Vec<(usize, *mut sys::ExprState)>>,
    /// Only ever added to, so that references to them last as long as the executor.
    relations: RefCell<Vec<Rc<(ResultRelation, T)>>>,
}

impl<'x, T: Default> Executor<'x, T> {
    pub fn new(target: Target<'x>) -> Self {
        let mut validity = Validity::begin();
        validity.depend_on([Source::Relation(target.relid()), Source::Topic(Topic::Privileges)]);
        let (relation, sent_columns) = (target.relation, target.entry.local_columns());
        // SAFETY: the relation is open, and the state's memory is current.
        let parts = unsafe {
            let (state, root, permissions) = State::begin(relation);
            Parts {
                format: Format::new(state, relation, None),
                validity: validity.into(),
                inputs: Inputs::new(relation, &sent_columns, (*state.0).es_query_cxt),
                held: None,
                sent_columns,
                root,
                permissions,
                routing: OnceCell::new(),
                defaults: OnceCell::new(),
                relations: RefCell::default(),
            }
        };
        Self::begin_query(target, parts.into())
    }

    pub(super) fn begin_query(target: Target<'x>, parts: Box<Parts<T>>) -> Self {
        target.open.begin_query();
        // SAFETY: the state is live. Closing or suspending the executor ends the query.
        unsafe {
            (*parts.format.state.0).es_output_cid = unguarded::GetCurrentCommandId(true);
            unguarded::AfterTriggerBeginQuery();
        }
        Self { target, parts }
    }

    /// Fires AFTER triggers.
    ///
    /// # Safety
    /// The executor is then [freed](Self::free) or suspended.
    #[inline]
    pub(super) unsafe fn end_query(&self) {
        // Scratch memory could be below this state's, or make that current again.
        Hold::assert_none();
        self.relations().filter_map(|(each, _)| each.search()).for_each(|search| search.unpin());
        self.parts.format.state.enter();
        // SAFETY: the query was begun, and has a snapshot yet.
        unsafe { sys::AfterTriggerEndQuery(self.parts.format.state.0) };
        self.target.open.end_query();
    }

    pub(super) fn restore_held(&mut self) {
        // SAFETY: an executor that is not suspended holds its references.
        self.parts.held.take().into_iter().for_each(|held| unsafe { held.restore() });
    }

    /// Fires AFTER triggers, and frees the state.
    pub fn close(self) {
        // SAFETY: each is called once, in this order.
        unsafe {
            self.end_query();
            self.free();
        }
    }

    /// # Safety
    /// The query has [ended](Self::end_query).
    pub(super) unsafe fn free(mut self) {
        self.restore_held();
        let state = self.parts.format.state;
        state.enter();
        // SAFETY: `self` is consumed, and with it all that borrows from the state.
        unsafe {
            self.relations().filter_map(|(each, _)| each.search()).for_each(|search| search.end());
            state.end(self.parts.routing.get().copied());
        }
        self.target.close();
    }

    #[inline]
    pub fn target(&self) -> &Target<'x> {
        &self.target
    }

    /// Whether nothing that the state was made from has changed.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.parts.validity.borrow().is_current()
    }

    /// Frees what one change needed.
    #[inline]
    pub fn end_change(&mut self) {
        // SAFETY: no row is borrowed. Slots that point into this memory yield one only when filled.
        unsafe { self.parts.format.state.end_change() };
    }

    /// For each of the publisher's columns, the table's.
    #[inline]
    pub fn sent_columns(&self) -> &[usize] {
        &self.parts.sent_columns
    }

    /// Makes a row of the values of the publisher's columns. All others are NULL.
    #[inline]
    pub fn read<'v>(&self, values: impl Iterator<Item = Value<'v>>, slot: &Slot) -> Row<'_> {
        let Parts { format, sent_columns, inputs, .. } = &*self.parts;
        // SAFETY: each value is made by the input function of its column, in memory that lasts at
        // least as long as the change.
        unsafe {
            let row = format.fill(slot, [None; 2], |_| None);
            for (sent, (column, value)) in sent_columns.iter().zip(values).enumerate() {
                row.set(*column, format.state.per_change(|_| inputs.read(sent, value)));
            }
            row
        }
    }

    /// Whether any column that the publisher does not send has a default.
    #[inline]
    pub fn has_defaults(&self) -> bool {
        !self.defaults().is_empty()
    }

    /// Gives those columns of a row their defaults.
    pub fn fill_defaults(&self, row: Row<'_>) {
        self.parts.format.values(row);
        for (column, default) in self.defaults() {
            let mut is_null = false;
            // SAFETY: the expression was compiled in this state's memory, for that column.
            self.parts.format.state.per_change(|context| unsafe {
                let value = sys::ExecEvalExpr(*default, context, &mut is_null);
                row.set(*column, (!is_null).then_some(value));
            });
        }
    }

    #[inline]
    fn defaults(&self) -> &[(usize, *mut sys::ExprState)] {
        let Format { state, relation, .. } = self.parts.format;
        // SAFETY: the relation is the state's.
        self.parts
            .defaults
            .get_or_init(|| unsafe { state.compile_defaults(relation, self.sent_columns()) })
    }

    /// Says that updates set one of the publisher's columns, for the sake of generated columns and
    /// `UPDATE OF` triggers. The executor reads that once.
    pub fn declare_updated(&self, sent: usize) {
        let member = self.sent_columns()[sent] as i32 + 1 - sys::FirstLowInvalidHeapAttributeNumber;
        self.parts.format.state.enter();
        // SAFETY: the permissions belong to this state, as does the set.
        unsafe {
            let columns = &raw mut (*self.parts.permissions).updatedCols;
            *columns = sys::bms_add_member(*columns, member);
        }
    }

    /// The relation that a row belongs in. It is opened when its first row comes.
    #[inline]
    pub fn route(&self, row: Row<'_>) -> &(ResultRelation, T) {
        let Parts { format, root, validity, relations, .. } = &*self.parts;
        format.state.enter();
        let info = if self.target.is_partitioned() { self.find_partition(row) } else { *root };
        self.relations().find(|(relation, _)| relation.info == info).unwrap_or_else(|| {
            // SAFETY: `info` is the root's, or a partition's that its routing made.
            let relation = unsafe { ResultRelation::new(format, self.target.entry, info) };
            let opened = relation.indexes().map(|index| index.oid()).chain([relation.relid()]);
            validity.borrow_mut().depend_on(opened.map(Source::Relation));
            let entry = Rc::new((relation, T::default()));
            relations.borrow_mut().push(entry);
            self.relations().last().expect("one was just added")
        })
    }

    fn find_partition(&self, row: Row<'_>) -> *mut sys::ResultRelInfo {
        let Parts { format, root, routing, .. } = &*self.parts;
        let (estate, row) = (format.state.0, format.values(row));
        // SAFETY: the table is partitioned, and the row has its format.
        unsafe {
            let (modify, routing) = *routing.get_or_init(|| format.state.begin_routing(*root));
            sys::ExecFindPartition(modify, *root, routing, row, estate)
        }
    }

    /// Those that rows have been routed to.
    #[inline]
    pub fn relations(&self) -> impl Iterator<Item = &(ResultRelation, T)> {
        (0..).map_while(|index| {
            // SAFETY: each stays where it is until the executor is dropped.
            self.parts.relations.borrow().get(index).map(|each| unsafe { &*Rc::as_ptr(each) })
        })
    }

    #[inline]
    pub fn relation_count(&self) -> usize {
        self.parts.relations.borrow().len()
    }
}
