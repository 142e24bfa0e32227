//! Steps into `ALTER TABLE`, where that may rewrite a table.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use schedule::retention::LocalXid;

use super::error::{Report, boundary};
use super::object_access::{self, Access};
use super::sys::AlterTableType as Kind;
use super::text::{Text, text};
use super::{Oid, compat, fresh, guc, list, query, subtransaction, sys};

const EXCLUSIVE: c_int = sys::AccessExclusiveLock as c_int;

#[derive(Clone, Copy)]
pub struct Hooks {
    /// Called in place of a statement that may rewrite tables. Says whether it has run that.
    pub alter: fn(Alter<'_>) -> bool,
    /// Called before a table's rows are copied to a new file, by any statement. The catalog already
    /// describes the new rows.
    pub before_rewrite: fn(Oid),
}

thread_local! {
    static HOOKS: Cell<Option<Hooks>> = const { Cell::new(None) };
    static NEXT_UTILITY_HOOK: Cell<sys::ProcessUtility_hook_type> = const { Cell::new(None) };
}

/// Call it while preloading.
pub fn install(hooks: Hooks) {
    HOOKS.set(Some(hooks));
    // SAFETY: the global is there for libraries to chain into.
    unsafe {
        NEXT_UTILITY_HOOK.set(sys::ProcessUtility_hook);
        sys::ProcessUtility_hook = Some(on_utility);
    }
    object_access::listen(on_access);
}

/// A statement that has yet to run.
pub struct Alter<'a> {
    statement: &'a sys::AlterTableStmt,
    commands: Vec<&'a sys::AlterTableCmd>,
    run: &'a dyn Fn(),
}

impl Alter<'_> {
    /// Takes the locks that the statement is about to, after the same checks, and returns the tables
    /// that it may rewrite.
    pub fn lock_tables(&self) -> Vec<Oid> {
        let statement = std::ptr::from_ref(self.statement).cast_mut();
        // SAFETY: the statement is only read, and each list holds OIDs.
        unsafe {
            let named = sys::AlterTableLookupRelation(statement, EXCLUSIVE);
            let tables = match self.statement.objtype {
                _ if named == Oid::INVALID => Vec::new(),
                sys::ObjectType::OBJECT_TYPE => tables_of_type(named),
                _ => vec![named],
            };
            let descends = (*self.statement.relation).inh
                && self.commands.iter().any(|command| changes_rows(command.subtype));
            let lock = |table| {
                sys::LockRelationOid(table, EXCLUSIVE);
                match descends {
                    true => list::oids(sys::find_all_inheritors(table, EXCLUSIVE, null_mut())),
                    false => vec![table],
                }
            };
            let is_plain =
                |table: &Oid| sys::get_rel_relkind(*table) as u8 == sys::RELKIND_RELATION;
            tables.into_iter().flat_map(lock).filter(is_plain).collect()
        }
    }

    /// Whether any part of the statement is about a column that exists and has this name.
    pub fn names_column(&self, name: &Text) -> bool {
        // SAFETY: a command's name is null or a C string.
        self.commands.iter().any(|command| unsafe { Text::from_ptr(command.name) } == *name)
    }

    /// Runs the statement in a subtransaction, so that the rows which it rewrites have a transaction
    /// ID to themselves. `finish` is given that ID, which no crash can hand out again, and may still
    /// undo all by raising an error.
    pub fn run_apart(self, finish: impl FnOnce(&dyn Fn() -> LocalXid)) -> Result<(), Box<Report>> {
        // SAFETY: neither takes a pointer.
        let durable_id = || unsafe {
            sys::XLogFlush(sys::XactLastRecEnd);
            LocalXid(sys::GetCurrentTransactionId().into_inner())
        };
        subtransaction::nested(|| {
            (self.run)();
            // SAFETY: takes no pointers.
            unsafe { sys::CommandCounterIncrement() };
            finish(&durable_id);
        })
    }
}

fn tables_of_type(composite: Oid) -> Vec<Oid> {
    let rows = guc::with_safe_search_path(|| {
        fresh::rows(text![
            "SELECT t.oid FROM pg_class t JOIN pg_class c ON t.reloftype = c.reltype WHERE c.oid = ",
            composite.to_u32()
        ])
    });
    rows.iter().map(|[table]| query::oid(table)).collect()
}

fn changes_rows(kind: Kind::Type) -> bool {
    matches!(kind, Kind::AT_AddColumn | Kind::AT_AlterColumnType) || compat::sets_expression(kind)
}

fn may_rewrite(kind: Kind::Type) -> bool {
    changes_rows(kind)
        || matches!(kind, Kind::AT_SetLogged | Kind::AT_SetUnLogged | Kind::AT_SetAccessMethod)
}

unsafe extern "C-unwind" fn on_utility(
    plan: *mut sys::PlannedStmt,
    sql: *const c_char,
    is_read_only_tree: bool,
    context: sys::ProcessUtilityContext::Type,
    parameters: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    receiver: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    let next = NEXT_UTILITY_HOOK.get().unwrap_or(sys::unguarded::standard_ProcessUtility);
    // SAFETY: the arguments are passed on as they came, and the tag tells the kind of node. This frame
    // owns nothing, so an error may leave it by `longjmp`.
    unsafe {
        let run = || {
            next(
                plan,
                sql,
                is_read_only_tree,
                context,
                parameters,
                environment,
                receiver,
                completion,
            )
        };
        let offer = || {
            let statement = &*(*plan).utilityStmt.cast::<sys::AlterTableStmt>();
            let commands = list::pointers::<sys::AlterTableCmd>(statement.cmds);
            let commands = Vec::from_iter(commands.into_iter().map(|command| &*command));
            let run = &|| sys::ffi::pg_guard_ffi_boundary(run);
            let hooks = HOOKS.get().expect("they are set before this is installed");
            commands.iter().any(|command| may_rewrite(command.subtype))
                && (hooks.alter)(Alter { statement, commands, run })
        };
        // Core refuses these before it takes any lock.
        let may_run = || !sys::XactReadOnly && !sys::IsInParallelMode();
        let is_alter = (*(*plan).utilityStmt).type_ == sys::NodeTag::T_AlterTableStmt;
        if !(is_alter && boundary(|| may_run() && offer())) {
            run();
        }
    }
}

fn on_access(access: Access) {
    if !access.is_new_and_internal || (access.class, access.part) != (sys::RelationRelationId, 0) {
        return;
    }
    // SAFETY: a new relation is in the cache, though not yet visible in the catalog. It is read only
    // while it is open.
    let replaced = unsafe {
        let Some(relation) = sys::RelationIdGetRelation(access.object).as_mut() else { return };
        let replaced = (*relation.rd_rel).relrewrite;
        sys::RelationClose(relation);
        replaced
    };
    if let Some(hooks) = HOOKS.get().filter(|_| replaced != Oid::INVALID) {
        (hooks.before_rewrite)(replaced);
    }
}
