//! An `EState`, and its two kinds of memory.

use std::ptr::null_mut;

use crate::pg::{compat, sys};

pub(in crate::pg) type Routing = (*mut sys::ModifyTableState, *mut sys::PartitionTupleRouting);

/// Whatever holds one is reached only through the executor that owns it, while that is open.
#[derive(Clone, Copy)]
pub(in crate::pg) struct State(pub(in crate::pg) *mut sys::EState);

impl State {
    /// A state for writing to one table, with its result relation and the permissions of that. Its
    /// memory is current afterwards.
    ///
    /// # Safety
    /// `relation` stays open until the state is ended.
    pub(in crate::pg) unsafe fn begin(
        relation: sys::Relation,
    ) -> (Self, *mut sys::ResultRelInfo, *mut sys::RTEPermissionInfo) {
        // SAFETY: builds a range table of the one open relation, in the state's own memory.
        unsafe {
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            let state = Self(sys::CreateExecutorState());
            state.enter();
            sys::MakePerTupleExprContext(state.0);

            let entry = new_node::<sys::RangeTblEntry>(sys::NodeTag::T_RangeTblEntry);
            (*entry).rtekind = sys::RTEKind::RTE_RELATION;
            (*entry).relid = (*relation).rd_id;
            (*entry).relkind = (*(*relation).rd_rel).relkind;
            (*entry).rellockmode = sys::AccessShareLock as i32;
            let mut all_permissions = null_mut();
            let permissions = sys::addRTEPermissionInfo(&mut all_permissions, entry);
            let entries = sys::lappend(null_mut(), entry.cast());
            compat::init_range_table(state.0, entries, all_permissions);

            let root = new_node::<sys::ResultRelInfo>(sys::NodeTag::T_ResultRelInfo);
            sys::InitResultRelInfo(root, relation, 1, null_mut(), 0);
            (*state.0).es_opened_result_relations = sys::lappend(null_mut(), root.cast());
            (state, root, permissions)
        }
    }

    /// # Safety
    /// `root` is the state's result relation, and is partitioned. The state's memory is current.
    pub(in crate::pg) unsafe fn begin_routing(self, root: *mut sys::ResultRelInfo) -> Routing {
        // SAFETY: routing needs only these fields of the node.
        unsafe {
            let modify = new_node::<sys::ModifyTableState>(sys::NodeTag::T_ModifyTableState);
            (*modify).ps.state = self.0;
            (*modify).operation = sys::CmdType::CMD_INSERT;
            (*modify).resultRelInfo = root;
            (modify, sys::ExecSetupPartitionTupleRouting(self.0, (*root).ri_RelationDesc))
        }
    }

    /// The defaults of the columns that are not `sent`, each with its column.
    ///
    /// # Safety
    /// `relation` is the state's.
    pub(in crate::pg) unsafe fn compile_defaults(
        self,
        relation: sys::Relation,
        sent: &[usize],
    ) -> Vec<(usize, *mut sys::ExprState)> {
        self.enter();
        // SAFETY: the columns are the relation's, and a default has no variables.
        unsafe {
            let columns = 0..(*(*relation).rd_att).natts as usize;
            let compile = |column| {
                let attribute = compat::attribute((*relation).rd_att, column);
                if attribute.attisdropped || attribute.attgenerated != 0 {
                    return None;
                }
                let default = sys::build_column_default(relation, column as i32 + 1);
                (!default.is_null()).then(|| {
                    (column, sys::ExecInitExpr(sys::expression_planner(default.cast()), null_mut()))
                })
            };
            columns.filter(|column| !sent.contains(column)).filter_map(compile).collect()
        }
    }

    /// Closes the partitions and the indexes, and frees the state.
    ///
    /// # Safety
    /// `routing` is the state's, if it has any, and nothing of either is used again.
    pub(in crate::pg) unsafe fn end(self, routing: Option<Routing>) {
        // SAFETY: by the caller's promise.
        unsafe {
            if let Some((modify, routing)) = routing {
                sys::ExecCleanupTupleRouting(modify, routing);
            }
            sys::ExecCloseResultRelations(self.0);
            sys::ExecResetTupleTable((*self.0).es_tupleTable, false);
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            sys::FreeExecutorState(self.0);
        }
    }

    /// Frees what [`per_change`](Self::per_change) has allocated.
    ///
    /// # Safety
    /// None of that is used again.
    #[inline]
    pub(in crate::pg) unsafe fn end_change(self) {
        // SAFETY: the state is live, and was given its expression context when it was made.
        unsafe {
            let memory = (*(*self.0).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                sys::MemoryContextReset(memory);
            }
        }
    }

    /// Makes current the memory that lasts until the executor is closed, as its functions expect.
    #[inline]
    pub(in crate::pg) fn enter(self) {
        // SAFETY: the state is live.
        unsafe { sys::CurrentMemoryContext = (*self.0).es_query_cxt };
    }

    /// Runs `body` in the memory that lasts until the change ends.
    #[inline]
    pub(in crate::pg) fn per_change<T>(self, body: impl FnOnce(*mut sys::ExprContext) -> T) -> T {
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
