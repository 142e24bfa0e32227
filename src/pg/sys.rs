//! PostgreSQL's C interface: pgrx's bindings, and those that `build.rs` adds.

/// pgrx has it as an opaque type.
pub use generated::PartitionKeyData;
pub use generated::*;
pub use pgrx::pg_sys::*;

/// Functions without pgrx's guard: they are called for each row or transaction, or while unwinding.
pub mod unguarded {
    use super::{
        CommandId, LOCKMODE, MemoryContext, Relation, Snapshot, TransactionId, TupleDesc,
        TupleTableSlot,
    };

    // These raise no error.
    unsafe extern "C-unwind" {
        pub fn AfterTriggerBeginQuery();
        pub fn ReleaseExternalFD();
        pub fn MemoryContextSetParent(context: MemoryContext, parent: MemoryContext);
        pub fn ExecStoreVirtualTuple(slot: *mut TupleTableSlot) -> *mut TupleTableSlot;
        pub fn GetActiveSnapshot() -> Snapshot;
        /// It raises one only in a worker of a parallel query.
        pub fn GetCurrentCommandId(used: bool) -> CommandId;
        pub fn TransactionIdIsCurrentTransactionId(xid: TransactionId) -> bool;
    }

    // Its caller passes any error on untouched.
    unsafe extern "C-unwind" {
        pub fn standard_ProcessUtility(
            plan: *mut super::PlannedStmt,
            sql: *const std::ffi::c_char,
            is_read_only_tree: bool,
            context: super::ProcessUtilityContext::Type,
            parameters: super::ParamListInfo,
            environment: *mut super::QueryEnvironment,
            receiver: *mut super::DestReceiver,
            completion: *mut super::QueryCompletion,
        );
    }

    // Their caller has one guard around several.
    unsafe extern "C-unwind" {
        pub fn DecrTupleDescRefCount(descriptor: TupleDesc);
        pub fn index_close(index: Relation, lock: LOCKMODE);
    }
}

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, unused_imports)]
mod generated {
    use pgrx::pg_sys::*;

    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}
