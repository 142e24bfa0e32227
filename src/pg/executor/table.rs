//! The executor state for one target table: decoding rows, and routing them to leaves.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr::null_mut;
use std::rc::Rc;

use super::input::{Incoming, Inputs};
use super::leaf::Leaf;
use super::row::{LazySlot, Row, SlotKind};
use super::target::{Target, column_positions};
use crate::pg::error::Report;
use crate::pg::invalidation::{Source, Topic, Validity};
use crate::pg::sys::unguarded;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, compat, sys, xact};

/// Which of a change's two rows. Each has slots of its own, so both can be held at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

pub struct Table {
    pub target: Target,
    pub(super) state: ExecutorState,
    pub(super) changes: Cell<u32>,
    /// Covers the leaves and their indexes, the privileges that have been checked, and the
    /// expressions that have been compiled.
    validity: RefCell<Validity>,
    inputs: Inputs,
    positions: Vec<usize>,
    root: *mut sys::ResultRelInfo,
    permissions: *mut sys::RTEPermissionInfo,
    routing: OnceCell<(*mut sys::ModifyTableState, *mut sys::PartitionTupleRouting)>,
    defaults: OnceCell<Vec<(usize, *mut sys::ExprState)>>,
    /// The publisher's columns that updates have been declared not to set.
    left_out: OnceCell<Vec<usize>>,
    decoded: [LazySlot; 2],
    moved: LazySlot,
    /// Only ever added to, so that references to leaves last as long as the table.
    leaves: RefCell<Vec<Rc<Leaf>>>,
}

#[derive(Clone, Copy)]
pub(super) struct ExecutorState(pub(super) *mut sys::EState);

impl ExecutorState {
    /// Makes current the memory that lasts until the table is closed. The executor expects that.
    #[inline]
    pub(super) fn enter(self) {
        // SAFETY: the state is live.
        unsafe { sys::CurrentMemoryContext = (*self.0).es_query_cxt };
    }

    /// Runs `body` in the memory that lasts until [`Table::end_change`].
    #[inline]
    pub(super) fn per_change<T>(self, body: impl FnOnce(*mut sys::ExprContext) -> T) -> T {
        // SAFETY: the state is live, and was given its expression context when it was made.
        unsafe {
            let context = (*self.0).es_per_tuple_exprcontext;
            sys::CurrentMemoryContext = (*context).ecxt_per_tuple_memory;
            let result = body(context);
            self.enter();
            result
        }
    }
}

/// # Safety
/// `tag` is that of the node type `T`.
unsafe fn new_node<T>(tag: sys::NodeTag) -> *mut T {
    // SAFETY: every node starts with its tag, and is valid when otherwise zero.
    unsafe {
        let node = sys::palloc0(size_of::<T>());
        node.cast::<sys::NodeTag>().write(tag);
        node.cast()
    }
}

impl Table {
    pub fn new(target: Target) -> Self {
        let mut validity = Validity::begin();
        validity.depend_on([Source::Relation(target.relid()), Source::Topic(Topic::Privileges)]);
        // SAFETY: builds a range table of the one open relation, in the state's own memory.
        unsafe {
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let state = ExecutorState(sys::CreateExecutorState());
            let estate = state.0;
            state.enter();
            sys::MakePerTupleExprContext(estate);

            let entry = new_node::<sys::RangeTblEntry>(sys::NodeTag::T_RangeTblEntry);
            (*entry).rtekind = sys::RTEKind::RTE_RELATION;
            (*entry).relid = target.relid();
            (*entry).relkind = (*(*target.relation).rd_rel).relkind;
            (*entry).rellockmode = sys::AccessShareLock as i32;
            let mut all_permissions = null_mut();
            let permissions = sys::addRTEPermissionInfo(&mut all_permissions, entry);
            compat::init_range_table(
                estate,
                sys::lappend(null_mut(), entry.cast()),
                all_permissions,
            );

            let root = new_node::<sys::ResultRelInfo>(sys::NodeTag::T_ResultRelInfo);
            sys::InitResultRelInfo(root, target.relation, 1, null_mut(), 0);
            (*estate).es_opened_result_relations = sys::lappend(null_mut(), root.cast());
            let positions = column_positions(target.entry);
            let table = Self {
                validity: validity.into(),
                inputs: Inputs::new(&target, &positions, (*estate).es_query_cxt),
                positions,
                target,
                state,
                changes: Cell::new(0),
                root,
                permissions,
                routing: OnceCell::new(),
                defaults: OnceCell::new(),
                left_out: OnceCell::new(),
                decoded: Default::default(),
                moved: LazySlot::default(),
                leaves: RefCell::default(),
            };
            table.begin_query();
            table
        }
    }

    /// If not, it should be closed before the next change.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.validity.borrow().is_current()
    }

    pub(super) fn begin_query(&self) {
        // SAFETY: the state is live. Closing or shelving the table ends the query.
        unsafe {
            (*self.state.0).es_output_cid = unguarded::GetCurrentCommandId(true);
            sys::AfterTriggerBeginQuery();
        }
    }

    /// Fires AFTER triggers, and frees the state. Staged rows must have been written.
    pub fn close(self) {
        self.state.enter();
        // SAFETY: `self` is consumed, and with it all that borrows from the state.
        unsafe {
            self.leaves().for_each(|leaf| leaf.end_scans());
            sys::AfterTriggerEndQuery(self.state.0);
            if let Some((modify, routing)) = self.routing.get() {
                sys::ExecCleanupTupleRouting(*modify, *routing);
            }
            sys::ExecCloseResultRelations(self.state.0);
            sys::ExecResetTupleTable((*self.state.0).es_tupleTable, false);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            sys::FreeExecutorState(self.state.0);
        }
        self.target.close();
    }

    /// Frees what one change needed.
    #[inline]
    pub fn end_change(&self) {
        self.changes.update(|changes| changes + 1);
        // SAFETY: virtual rows may point into this memory, but are refilled before they are read.
        unsafe {
            let memory = (*(*self.state.0).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                sys::MemoryContextReset(memory);
            }
        }
    }

    /// Columns that the publisher does not send are NULL, as are values that it left out. While a
    /// column's input function runs, `column` says which.
    pub fn decode(
        &self,
        side: Side,
        incoming: Incoming<'_>,
        column: &Cell<Option<usize>>,
    ) -> Row<'_> {
        let received = incoming.tuple.column_count();
        if received < self.positions.len() {
            let message = text![
                "logical replication column ",
                received + 1,
                " not found in tuple: only ",
                received,
                " column(s) received"
            ];
            Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, message).raise();
        }
        let row = self.slot(&self.decoded[side as usize]).fill(|_| None);
        self.state.per_change(|_| {
            for (index, (position, value)) in
                self.positions.iter().zip(incoming.values()).enumerate()
            {
                column.set(Some(index));
                row.set(*position, self.inputs.read(index, value));
            }
        });
        column.set(None);
        row
    }

    /// Gives a decoded row the defaults of the columns that the publisher does not send.
    pub fn fill_defaults(&self, row: Row<'_>) {
        self.state.enter();
        let defaults = self.defaults.get_or_init(|| {
            let unsent = (0..row.width()).filter(|column| !self.positions.contains(column));
            // SAFETY: the columns are the relation's, and a default has no variables.
            let compile = |column| unsafe {
                let attribute = compat::attribute((*self.target.relation).rd_att, column);
                if attribute.attisdropped || attribute.attgenerated != 0 {
                    return None;
                }
                let default = sys::build_column_default(self.target.relation, column as i32 + 1);
                (!default.is_null()).then(|| {
                    (column, sys::ExecInitExpr(sys::expression_planner(default.cast()), null_mut()))
                })
            };
            unsent.filter_map(compile).collect()
        });
        if !defaults.is_empty() {
            xact::begin_statement();
        }
        for (column, default) in defaults {
            let mut is_null = false;
            // SAFETY: the expression was compiled in this state's memory.
            let value = self.state.per_change(|context| unsafe {
                sys::ExecEvalExpr(*default, context, &mut is_null)
            });
            row.set(*column, (!is_null).then_some(value));
        }
    }

    /// Tells the executor which columns updates set. It reads that once, for generated columns and
    /// `UPDATE OF` triggers, so later calls do nothing. Without `update`, they are all that are sent.
    #[inline]
    pub fn declare_updated_columns(&self, update: Option<Incoming<'_>>) {
        self.left_out.get_or_init(|| {
            let left_out: Vec<usize> = update.into_iter().flat_map(Incoming::left_out).collect();
            self.state.enter();
            for (column, position) in self.positions.iter().enumerate() {
                if !left_out.contains(&column) {
                    let member = *position as i32 + 1 - sys::FirstLowInvalidHeapAttributeNumber;
                    // SAFETY: the permissions belong to this state, as does the set.
                    unsafe {
                        let columns = &raw mut (*self.permissions).updatedCols;
                        *columns = sys::bms_add_member(*columns, member);
                    }
                }
            }
            left_out
        });
    }

    /// Whether the state computes just the generated columns that this update calls for.
    #[inline]
    pub fn suits(&self, update: Incoming<'_>) -> bool {
        // SAFETY: the relation is open.
        let constraints = unsafe { (*(*self.target.relation).rd_att).constr.as_ref() };
        !constraints.is_some_and(|all| all.has_generated_stored)
            || self.left_out.get().is_none_or(|known| update.left_out().eq(known.iter().copied()))
    }

    pub fn is_partitioned(&self) -> bool {
        self.target.is_partitioned()
    }

    /// The leaf that a decoded row belongs in.
    #[inline]
    pub fn route(&self, row: Row<'_>) -> &Leaf {
        self.state.enter();
        let info = if self.is_partitioned() { self.find_partition(row) } else { self.root };
        self.leaves().find(|leaf| leaf.info == info).unwrap_or_else(|| {
            // SAFETY: `info` is the root's, or a partition's that its routing made.
            let leaf = unsafe { Leaf::new(self.state, self.target.entry, info, info != self.root) };
            // SAFETY: the indexes are open.
            let opened =
                leaf.indexes().map(|index| unsafe { (*index).rd_id }).chain([leaf.relid()]);
            self.validity.borrow_mut().depend_on(opened.map(Source::Relation));
            self.leaves.borrow_mut().push(Rc::new(leaf));
            self.leaves().last().expect("a leaf was just added")
        })
    }

    fn find_partition(&self, row: Row<'_>) -> *mut sys::ResultRelInfo {
        let estate = self.state.0;
        // SAFETY: routing needs only these fields of the node, and the row is in the root's format.
        unsafe {
            let (modify, routing) = *self.routing.get_or_init(|| {
                let modify = new_node::<sys::ModifyTableState>(sys::NodeTag::T_ModifyTableState);
                (*modify).ps.state = estate;
                (*modify).operation = sys::CmdType::CMD_INSERT;
                (*modify).resultRelInfo = self.root;
                (modify, sys::ExecSetupPartitionTupleRouting(estate, self.target.relation))
            });
            sys::ExecFindPartition(modify, self.root, routing, row.0, estate)
        }
    }

    /// The leaves that rows have been routed to.
    pub fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        (0..).map_while(|index| {
            // SAFETY: a leaf stays where it is until the table is dropped.
            self.leaves.borrow().get(index).map(|leaf| unsafe { &*Rc::as_ptr(leaf) })
        })
    }

    #[inline]
    pub fn has_staged_rows(&self) -> bool {
        self.leaves.borrow().iter().any(|leaf| leaf.has_staged_rows())
    }

    pub fn leaf_count(&self) -> usize {
        self.leaves.borrow().len()
    }

    /// A copy of a leaf's row in this table's own format, to be routed afresh.
    pub fn lift(&self, leaf: &Leaf, row: Row<'_>) -> Row<'_> {
        let lifted = self.slot(&self.moved).fill(|_| None);
        for column in 0..row.width() {
            if let Some(root_column) = leaf.root_column(column) {
                lifted.set(root_column, row.get(column));
            }
        }
        // SAFETY: the slot is live, and copies the values into its own memory.
        unsafe { sys::ExecMaterializeSlot(lifted.0) };
        lifted
    }

    fn slot<'t>(&'t self, slot: &'t LazySlot) -> Row<'t> {
        // SAFETY: the state and the relation last as long as `self`.
        unsafe { slot.get(self.state.0, self.target.relation, SlotKind::Virtual) }
    }
}

/// The name by which the publisher knows a table.
///
/// # Safety
/// `entry` is defined.
pub(super) unsafe fn remote_name(entry: *const sys::LogicalRepRelMapEntry) -> Text {
    // SAFETY: by the caller's promise.
    unsafe {
        text![
            Text::from_ptr((*entry).remoterel.nspname),
            ".",
            Text::from_ptr((*entry).remoterel.relname)
        ]
    }
}
