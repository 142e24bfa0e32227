//! What the current user may do.

use std::ffi::CStr;

use super::error::Report;
use super::text::{Text, text};
use super::{Oid, SqlState, catalog, guc, label, list, sys, xact};

pub fn is_superuser() -> bool {
    xact::assert_open();
    // SAFETY: takes no pointers.
    unsafe { sys::superuser() }
}

pub fn owns_subscription(subscription: Oid) -> bool {
    xact::assert_open();
    // SAFETY: neither takes a pointer.
    unsafe {
        sys::object_ownercheck(sys::SubscriptionRelationId.into(), subscription, sys::GetUserId())
    }
}

pub fn require_ownership(subscription: Oid, name: &Text) {
    if !owns_subscription(subscription) {
        let kind = sys::ObjectType::OBJECT_SUBSCRIPTION;
        refuse(sys::AclResult::ACLCHECK_NOT_OWNER, kind, &name.to_c_string());
    }
}

/// Raises an error unless the relation exists and is a table. Returns its name.
fn require_table(relation: Oid) -> Text {
    xact::assert_open();
    // SAFETY: the name is null or a C string.
    let name = unsafe { Text::from_ptr(sys::get_rel_name(relation)) };
    if name.is_empty() {
        let message = text!["relation with OID ", relation.to_u32(), " does not exist"];
        Report::new(SqlState::ERRCODE_UNDEFINED_TABLE, message).raise();
    }
    if !label::is_table(relation) {
        let message = text!["\"", name, "\" is not a table"];
        Report::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message).raise();
    }
    name
}

/// Raises an error unless the relation is a table that the user may truncate. Returns its name.
pub fn require_truncate(relation: Oid) -> Text {
    let name = require_table(relation);
    // SAFETY: neither takes a pointer.
    let result =
        unsafe { sys::pg_class_aclcheck(relation, sys::GetUserId(), sys::ACL_TRUNCATE.into()) };
    if result != sys::AclResult::ACLCHECK_OK {
        refuse(result, sys::ObjectType::OBJECT_TABLE, &name.to_c_string());
    }
    name
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Right {
    Insert = sys::ACL_INSERT,
    Update = sys::ACL_UPDATE,
    Delete = sys::ACL_DELETE,
    Truncate = sys::ACL_TRUNCATE,
}

/// Raises an error unless `role` may do that to any row of the table.
pub fn require_right(role: Oid, table: Oid, right: Right) {
    xact::assert_open();
    // SAFETY: neither takes a pointer.
    let (result, security) = unsafe {
        (
            sys::pg_class_aclcheck(table, role, (right as u32).into()),
            sys::check_enable_rls(table, role, true),
        )
    };
    if result != sys::AclResult::ACLCHECK_OK {
        refuse(result, sys::ObjectType::OBJECT_TABLE, &require_table(table).to_c_string());
    }
    if security == sys::CheckEnableRlsResult::RLS_ENABLED as i32 {
        refuse_row_security(role, &require_table(table));
    }
}

/// Raises stock's error for a table whose row security applies to `role`.
pub(super) fn refuse_row_security(role: Oid, table: &Text) -> ! {
    let message = text![
        "user \"",
        role_name(role),
        "\" cannot replicate into relation with row-level security enabled: \"",
        table,
        "\""
    ];
    Report::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise()
}

/// Runs `body` as the owner of a locked table, and gives it a FROM item for the table's rows. A query
/// fails rather than miss any for row security.
pub fn as_reader_of<T>(table: Oid, body: impl FnOnce(Text) -> T) -> T {
    let (owner, is_partitioned) = catalog::owner_and_kind(table).expect("the table is locked");
    as_role(owner, || {
        guc::set_for_level(c"row_security", Some(c"off"));
        body(text![if is_partitioned { "" } else { "ONLY " }, catalog::spelled(table)])
    })
}

pub fn current_user() -> Oid {
    // SAFETY: takes no pointers.
    unsafe { sys::GetUserId() }
}

/// Raises an error unless the relation exists, is a table, and is the user's.
pub fn require_own_table(relation: Oid) {
    let name = require_table(relation);
    // SAFETY: neither takes a pointer.
    if !unsafe { sys::object_ownercheck(sys::RelationRelationId, relation, sys::GetUserId()) } {
        let kind = sys::ObjectType::OBJECT_TABLE;
        refuse(sys::AclResult::ACLCHECK_NOT_OWNER, kind, &name.to_c_string());
    }
}

/// Raises an error unless the user may select from this view of the extension.
pub fn require_view(view: &CStr) {
    let schema = catalog::find_namespace(c"parallel_apply");
    if !schema.and_then(|schema| catalog::find_table(schema, view)).is_some_and(has_select) {
        refuse(sys::AclResult::ACLCHECK_NO_PRIV, sys::ObjectType::OBJECT_VIEW, view);
    }
}

fn refuse(result: sys::AclResult::Type, kind: sys::ObjectType::Type, name: &CStr) {
    // SAFETY: the name is only read.
    unsafe { sys::aclcheck_error(result, kind, name.as_ptr()) };
}

/// Whether the user is a superuser, or has been granted `SET` on the GUC.
pub fn may_set(guc: &str) -> bool {
    xact::assert_open();
    let guc = text![guc].to_c_string();
    // SAFETY: the name is only read.
    let result =
        unsafe { sys::pg_parameter_aclcheck(guc.as_ptr(), sys::GetUserId(), sys::ACL_SET.into()) };
    result == sys::AclResult::ACLCHECK_OK
}

/// Whether the user can see every column of every row of the table, in it or through a partitioned
/// table above it.
pub fn may_read_all_of(table: Oid) -> bool {
    xact::assert_open();
    // SAFETY: the list holds OIDs, and the other functions take no pointers.
    unsafe {
        let mut ways = vec![table];
        if sys::get_rel_relispartition(table) {
            ways.extend(list::oids(sys::get_partition_ancestors(table)));
        }
        ways.into_iter().any(|table| {
            has_select(table)
                && sys::check_enable_rls(table, Oid::INVALID, true)
                    != sys::CheckEnableRlsResult::RLS_ENABLED as i32
        })
    }
}

/// False if the relation is gone.
fn has_select(relation: Oid) -> bool {
    let (mode, mut is_missing) = (sys::ACL_SELECT.into(), false);
    // SAFETY: the function writes only the flag.
    let result =
        unsafe { sys::pg_class_aclcheck_ext(relation, sys::GetUserId(), mode, &mut is_missing) };
    result == sys::AclResult::ACLCHECK_OK
}

/// Whether `role` inherits the privileges of `other`.
pub fn has_privileges_of(role: Oid, other: Oid) -> bool {
    xact::assert_open();
    // SAFETY: takes no pointers.
    unsafe { sys::has_privs_of_role(role, other) }
}

/// Whether `role` may read, insert and update any row of a table.
pub fn may_keep_rows_in(table: Oid, role: Oid) -> bool {
    xact::assert_open();
    // SAFETY: the first function writes only the flag, and the second takes no pointers.
    unsafe {
        [sys::ACL_SELECT, sys::ACL_INSERT, sys::ACL_UPDATE].into_iter().all(|mode| {
            sys::pg_class_aclcheck_ext(table, role, mode.into(), &mut false)
                == sys::AclResult::ACLCHECK_OK
        }) && sys::check_enable_rls(table, role, true)
            != sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}

/// Runs `body` as `role`, whoever the user is. No code that it runs can leave that role, or leave a
/// setting behind, and no `search_path` that another role's code has set decides what it runs.
pub fn as_role<T>(role: Oid, body: impl FnOnce() -> T) -> T {
    xact::assert_open();
    let (mut user, mut flags) = (Oid::INVALID, 0);
    // SAFETY: the first function writes only its results. After an error the abort puts all back.
    unsafe {
        sys::GetUserIdAndSecContext(&mut user, &mut flags);
        sys::SetUserIdAndSecContext(role, flags | sys::SECURITY_RESTRICTED_OPERATION as i32);
        let result = guc::with_safe_search_path(body);
        sys::SetUserIdAndSecContext(user, flags);
        result
    }
}

pub fn role_name(role: Oid) -> Text {
    xact::assert_open();
    // SAFETY: the result is null or a C string.
    unsafe { Text::from_ptr(sys::GetUserNameFromId(role, true)) }
}

/// Raises an error in a read-only transaction, and so on a standby.
pub fn require_writable(command: &CStr) {
    // SAFETY: the name is only read.
    unsafe { sys::PreventCommandIfReadOnly(command.as_ptr()) };
}
