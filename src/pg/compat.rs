//! What differs between PostgreSQL 16, 17 and 18.
//!
//! Every arm names its versions, here and elsewhere. None is a default, so a new version does not
//! compile until each difference has been looked at.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use schedule::resolution::ConflictKind;

use super::sys::ffi::pg_guard_ffi_boundary as guarded;
use super::text::{Text, text};
use super::{Oid, sys};

/// The index access methods that apply can use under `REPLICA IDENTITY FULL`.
pub const METHODS_THAT_FIND_ROWS: &[&str] = cfg_select! {
    feature = "pg16" => &["btree"],
    any(feature = "pg17", feature = "pg18") => &["btree", "hash"],
};

pub(super) const HAS_INFINITE_INTERVALS: bool = cfg_select! {
    feature = "pg16" => false,
    any(feature = "pg17", feature = "pg18") => true,
};

/// Whether a part of `ALTER TABLE` gives a generated column another expression.
pub(super) fn sets_expression(kind: sys::AlterTableType::Type) -> bool {
    let setting: Option<sys::AlterTableType::Type> = cfg_select! {
        feature = "pg16" => None,
        any(feature = "pg17", feature = "pg18") => Some(sys::AlterTableType::AT_SetExpression),
    };
    setting == Some(kind)
}

/// What `transaction_timeout` does once it has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTimeout {
    /// It ends the process, as it ends stock's.
    Terminate,
    /// It asks the process to [yield](super::signals::ask_to_yield).
    Yield,
}

/// Starts `transaction_timeout` afresh, where there is one. Call it in a transaction.
pub fn time_transaction(action: OnTimeout) {
    cfg_select! {
        feature = "pg16" => _ = action,
        // SAFETY: reads a setting, and passes no pointers.
        any(feature = "pg17", feature = "pg18") => unsafe {
            let (millis, timer) = (sys::TransactionTimeout, sys::TimeoutId::TRANSACTION_TIMEOUT);
            match action {
                _ if millis == 0 => {}
                OnTimeout::Terminate => sys::enable_timeout_after(timer, millis),
                OnTimeout::Yield => {
                    sys::disable_timeout(timer, false);
                    super::signals::yield_after(millis);
                }
            }
        },
    }
}

/// For a process whose transactions stock apply would not have run.
pub fn never_time_transactions() {
    cfg_select! {
        feature = "pg16" => {}
        any(feature = "pg17", feature = "pg18") => {
            super::process::override_setting(c"transaction_timeout", c"0");
        }
    }
}

/// The start of stock's message when the publisher cannot be reached.
pub(super) fn connect_failure(subscription: &Text) -> Text {
    cfg_select! {
        feature = "pg18" => text![
            "apply worker for subscription \"",
            subscription,
            "\" could not connect to the publisher: "
        ],
        any(feature = "pg16", feature = "pg17") => {
            _ = subscription;
            text!["could not connect to the publisher: "]
        }
    }
}

pub(super) fn new_wait_event(name: &CStr) -> u32 {
    cfg_select! {
        feature = "pg16" => {
            let _ = name;
            sys::PG_WAIT_EXTENSION
        }
        any(feature = "pg17", feature = "pg18") => {
            // SAFETY: the name is copied.
            unsafe { sys::WaitEventExtensionNew(name.as_ptr()) }
        }
    }
}

/// Call it in a transaction.
pub(super) fn owner_is_superuser(subscription: &sys::Subscription) -> bool {
    cfg_select! {
        // SAFETY: takes no pointers.
        feature = "pg16" => unsafe { sys::superuser_arg(subscription.owner) },
        any(feature = "pg17", feature = "pg18") => subscription.ownersuperuser,
    }
}

/// # Safety
/// `error` may be written to.
pub(super) unsafe fn connect_for_replication(
    functions: &sys::WalReceiverFunctionsType,
    conninfo: &CStr,
    must_use_password: bool,
    name: &CStr,
    error: *mut *mut c_char,
) -> *mut sys::WalReceiverConn {
    let connect = functions.walrcv_connect.expect("libpqwalreceiver sets them all");
    let (conninfo, name) = (conninfo.as_ptr(), name.as_ptr());
    // SAFETY: the strings outlive the call.
    unsafe {
        guarded(|| {
            cfg_select! {
                feature = "pg16" => connect(conninfo, true, must_use_password, name, error),
                any(feature = "pg17", feature = "pg18") => {
                    connect(conninfo, true, true, must_use_password, name, error)
                }
            }
        })
    }
}

/// # Safety
/// `index` is less than the descriptor's number of attributes, and it lives for `'a`.
pub(super) unsafe fn attribute<'a>(
    descriptor: sys::TupleDesc,
    index: usize,
) -> &'a sys::FormData_pg_attribute {
    // SAFETY: by the caller's promise.
    unsafe { &*attribute_ptr(descriptor, index) }
}

/// # Safety
/// `index` is less than the descriptor's number of attributes.
pub(super) unsafe fn attribute_ptr(
    descriptor: sys::TupleDesc,
    index: usize,
) -> *mut sys::FormData_pg_attribute {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => sys::TupleDescAttr(descriptor, index as c_int),
            any(feature = "pg16", feature = "pg17") => {
                (&raw mut (*descriptor).attrs).cast::<sys::FormData_pg_attribute>().add(index)
            }
        }
    }
}

/// Builds an index anew, as `REINDEX` does. Call it in a transaction, with a snapshot.
pub(super) fn reindex(index: Oid, checks_uniqueness: bool) {
    let options = sys::REINDEXOPT_REPORT_PROGRESS;
    let mut parameters = sys::ReindexParams { options, tablespaceOid: Oid::INVALID };
    let (skips, parameters) = (!checks_uniqueness, &raw mut parameters);
    // SAFETY: the parameters are only read, and the statement is optional.
    unsafe {
        let persistence = sys::get_rel_persistence(index);
        cfg_select! {
            feature = "pg16" => sys::reindex_index(index, skips, persistence, parameters),
            any(feature = "pg17", feature = "pg18") => {
                sys::reindex_index(std::ptr::null(), index, skips, persistence, parameters)
            }
        }
    }
}

/// # Safety
/// The lists describe one relation.
pub(super) unsafe fn init_range_table(
    estate: *mut sys::EState,
    entries: *mut sys::List,
    permissions: *mut sys::List,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                sys::ExecInitRangeTable(estate, entries, permissions, sys::bms_make_singleton(1));
            }
            any(feature = "pg16", feature = "pg17") => {
                sys::ExecInitRangeTable(estate, entries, permissions)
            }
        }
    }
}

/// # Safety
/// The relations are open, and they and the snapshot outlive the scan.
pub(super) unsafe fn begin_index_scan(
    table: sys::Relation,
    index: sys::Relation,
    snapshot: sys::Snapshot,
    keys: usize,
) -> sys::IndexScanDesc {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => sys::index_beginscan(table, index, snapshot, null_mut(), keys as c_int, 0),
            any(feature = "pg16", feature = "pg17") => {
                sys::index_beginscan(table, index, snapshot, keys as c_int, 0)
            }
        }
    }
}

/// Whether an index, if it is valid, can find rows under `REPLICA IDENTITY FULL`.
///
/// # Safety
/// `index` is open, `info` describes it, and `columns` maps its table's columns to the publisher's.
pub(super) unsafe fn finds_whole_rows(
    index: sys::Relation,
    info: *mut sys::IndexInfo,
    columns: *mut sys::AttrMap,
) -> bool {
    let _ = (index, info);
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => sys::IsIndexUsableForReplicaIdentityFull(index, columns),
            any(feature = "pg16", feature = "pg17") => {
                sys::IsIndexUsableForReplicaIdentityFull(info, columns)
            }
        }
    }
}

/// The strategy number of equality, for an index that core has found fit to look rows up in.
pub(super) fn equality_strategy(access_method: Oid, family: Oid) -> sys::StrategyNumber {
    cfg_select! {
        // SAFETY: takes no pointers.
        feature = "pg18" => unsafe {
            sys::IndexAmTranslateCompareType(sys::CompareType::COMPARE_EQ, access_method, family, false)
        },
        any(feature = "pg16", feature = "pg17") => {
            let _ = family;
            let is_hash = access_method == sys::HASH_AM_OID;
            (if is_hash { sys::HTEqualStrategyNumber } else { sys::BTEqualStrategyNumber }) as u16
        }
    }
}

/// # Safety
/// As for `ExecBRUpdateTriggers`.
pub(super) unsafe fn before_update_triggers(
    estate: *mut sys::EState,
    epq: *mut sys::EPQState,
    info: *mut sys::ResultRelInfo,
    tid: sys::ItemPointer,
    new: *mut sys::TupleTableSlot,
) -> bool {
    let (foreign, result, failure) = (null_mut(), null_mut(), null_mut());
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                sys::ExecBRUpdateTriggers(estate, epq, info, tid, foreign, new, result, failure, false)
            }
            any(feature = "pg16", feature = "pg17") => {
                sys::ExecBRUpdateTriggers(estate, epq, info, tid, foreign, new, result, failure)
            }
        }
    }
}

/// # Safety
/// As for `ExecBRDeleteTriggers`.
pub(super) unsafe fn before_delete_triggers(
    estate: *mut sys::EState,
    epq: *mut sys::EPQState,
    info: *mut sys::ResultRelInfo,
    tid: sys::ItemPointer,
) -> bool {
    let (foreign, slot, result, failure) = (null_mut(), null_mut(), null_mut(), null_mut());
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                sys::ExecBRDeleteTriggers(estate, epq, info, tid, foreign, slot, result, failure, false)
            }
            any(feature = "pg16", feature = "pg17") => {
                sys::ExecBRDeleteTriggers(estate, epq, info, tid, foreign, slot, result, failure)
            }
        }
    }
}

/// Whether stock apply detects conflicts, and words its errors as such.
pub const REPORTS_CONFLICTS: bool = cfg_select! {
    feature = "pg18" => true,
    any(feature = "pg16", feature = "pg17") => false,
};

/// Counts a conflict in `pg_stat_subscription_stats`, where that has columns for them.
pub fn count_conflict(subscription: Oid, kind: ConflictKind) {
    cfg_select! {
        feature = "pg18" => {
            use sys::ConflictType as Stock;
            let stock = match kind {
                ConflictKind::InsertExists => Stock::CT_INSERT_EXISTS,
                ConflictKind::UpdateOriginDiffers => Stock::CT_UPDATE_ORIGIN_DIFFERS,
                ConflictKind::UpdateExists => Stock::CT_UPDATE_EXISTS,
                // Stock cannot tell these two apart.
                ConflictKind::UpdateDeleted | ConflictKind::UpdateMissing => Stock::CT_UPDATE_MISSING,
                ConflictKind::DeleteOriginDiffers => Stock::CT_DELETE_ORIGIN_DIFFERS,
                ConflictKind::DeleteMissing => Stock::CT_DELETE_MISSING,
                ConflictKind::MultipleUniqueConflicts => Stock::CT_MULTIPLE_UNIQUE_CONFLICTS,
            };
            // SAFETY: takes no pointers.
            unsafe { sys::pgstat_report_subscription_conflict(subscription, stock) };
        }
        any(feature = "pg16", feature = "pg17") => _ = (subscription, kind),
    }
}

/// A row as PostgreSQL's messages show it, if the current user may see it. Where the function for
/// that is not exported, `fallback` does it.
///
/// # Safety
/// `row` is in the format of the open `relation`.
pub(super) unsafe fn describe_row(
    relation: sys::Relation,
    row: *mut sys::TupleTableSlot,
    value_bytes: usize,
    fallback: impl FnOnce() -> Text,
) -> Option<Text> {
    // SAFETY: by the caller's promise.
    unsafe {
        let relid = (*relation).rd_id;
        cfg_select! {
            feature = "pg18" => {
                _ = fallback;
                let (descriptor, limit) = ((*relation).rd_att, value_bytes as c_int);
                let described = sys::ExecBuildSlotValueDescription(relid, row, descriptor, null_mut(), limit);
                (!described.is_null()).then(|| Text::from_ptr(described))
            }
            any(feature = "pg16", feature = "pg17") => {
                _ = (row, value_bytes);
                let verdict = sys::pg_class_aclcheck(relid, sys::GetUserId(), sys::ACL_SELECT.into());
                (verdict == sys::AclResult::ACLCHECK_OK).then(fallback)
            }
        }
    }
}

/// A set that is never freed.
pub(super) fn new_wait_event_set(events: c_int) -> *mut sys::WaitEventSet {
    // SAFETY: the set belongs to the top memory context, or to no resource owner.
    unsafe {
        cfg_select! {
            feature = "pg16" => sys::CreateWaitEventSet(sys::TopMemoryContext, events),
            any(feature = "pg17", feature = "pg18") => sys::CreateWaitEventSet(null_mut(), events),
        }
    }
}
