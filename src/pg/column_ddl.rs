//! Tells of the columns that a statement has added, dropped or renamed, once it has run.
//!
//! The hook for object access hears of each column, also where a statement reaches it by `CASCADE` or
//! by inheritance, but too early to see its default or its new name. So it only takes notes, which the
//! hook for utility statements reads.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};

use super::label::is_table;
use super::object_access::{self, Access};
use super::text::Text;
use super::{Oid, catalog, compat, context, error, sys};

pub struct ColumnChange {
    pub table: Oid,
    /// The one that it had before, unless it is new.
    pub name: Text,
    pub kind: ColumnChangeKind,
}

pub enum ColumnChangeKind {
    /// With whether its default gives the same value whenever and wherever it is evaluated.
    Added {
        is_constant: bool,
    },
    Dropped,
    Renamed,
}

/// Generated columns are left out, since each server computes its own.
pub type Listener = fn(&[ColumnChange]);

struct Note {
    table: Oid,
    number: i16,
    /// `None` for a new column.
    former_name: Option<Text>,
}

thread_local! {
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
    static NEXT_UTILITY_HOOK: Cell<sys::ProcessUtility_hook_type> = const { Cell::new(None) };
    /// Each statement takes those that were added while it ran. One that fails leaves them behind.
    static NOTES: RefCell<Vec<Note>> = const { RefCell::new(Vec::new()) };
}

pub fn install(listener: Listener) {
    LISTENER.set(Some(listener));
    // SAFETY: the global is there for libraries to chain into.
    unsafe {
        NEXT_UTILITY_HOOK.set(sys::ProcessUtility_hook);
        sys::ProcessUtility_hook = Some(on_utility);
    }
    object_access::listen(on_access);
}

impl Note {
    /// Call it before the change is visible.
    fn take(access: sys::ObjectAccessType::Type, table: Oid, number: i16) -> Option<Self> {
        let former_name = match access {
            sys::ObjectAccessType::OAT_POST_CREATE => None,
            sys::ObjectAccessType::OAT_POST_ALTER | sys::ObjectAccessType::OAT_DROP => {
                Some(replicable_name(table, number)?)
            }
            _ => return None,
        };
        is_table(table).then_some(Self { table, number, former_name })
    }

    fn change(self) -> Option<ColumnChange> {
        let Self { table, number, former_name } = self;
        let (name, kind) = match (former_name, replicable_name(table, number)) {
            (None, Some(name)) => {
                (name, ColumnChangeKind::Added { is_constant: has_constant_default(table, number) })
            }
            (Some(former), None) => (former, ColumnChangeKind::Dropped),
            (Some(former), Some(name)) if former != name => (former, ColumnChangeKind::Renamed),
            _ => return None,
        };
        Some(ColumnChange { table, name, kind })
    }
}

/// `None` if the column is gone or generated.
fn replicable_name(table: Oid, number: i16) -> Option<Text> {
    catalog::read_column(table, number, |column| {
        // SAFETY: a name is a C string.
        (column.attgenerated == 0).then(|| unsafe { Text::from_ptr(column.attname.data.as_ptr()) })
    })?
}

fn has_constant_default(table: Oid, number: i16) -> bool {
    let lock = sys::AccessShareLock as c_int;
    // SAFETY: the table has that column. Null stands for no default.
    unsafe {
        let relation = sys::relation_open(table, lock);
        let is_constant = compat::attribute((*relation).rd_att, number as usize - 1).attidentity
            == 0
            && !sys::contain_mutable_functions(sys::build_column_default(relation, number.into()));
        sys::relation_close(relation, lock);
        is_constant
    }
}

/// Hands the listener the changes that the notes from `first` on stand for.
fn tell(first: usize) {
    let notes = NOTES.with_borrow_mut(|notes| notes.split_off(first));
    // SAFETY: a statement that has changed a column leaves its transaction open.
    unsafe { sys::CommandCounterIncrement() };
    context::with_scratch_memory(|| {
        let changes = Vec::from_iter(notes.into_iter().filter_map(Note::change));
        if !changes.is_empty() {
            LISTENER.get().expect("it is set before the hooks")(&changes);
        }
    });
}

fn on_access(Access { kind, class, object, part, .. }: Access) {
    if class == sys::RelationRelationId && part > 0 {
        let note = context::with_scratch_memory(|| Note::take(kind, object, part as i16));
        NOTES.with_borrow_mut(|notes| notes.extend(note));
    }
}

unsafe extern "C-unwind" fn on_utility(
    statement: *mut sys::PlannedStmt,
    source: *const c_char,
    is_read_only: bool,
    place: sys::ProcessUtilityContext::Type,
    parameters: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    receiver: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    let count = || NOTES.with_borrow(Vec::len);
    if place == sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL {
        NOTES.with_borrow_mut(Vec::clear);
    }
    let (first, run) =
        (count(), NEXT_UTILITY_HOOK.get().unwrap_or(sys::unguarded::standard_ProcessUtility));
    // SAFETY: the arguments are passed on as they came, and this frame owns nothing.
    unsafe {
        let may_change_columns = matches!(
            (*(*statement).utilityStmt).type_,
            sys::NodeTag::T_AlterTableStmt | sys::NodeTag::T_RenameStmt | sys::NodeTag::T_DropStmt
        );
        run(statement, source, is_read_only, place, parameters, environment, receiver, completion);
        if may_change_columns && count() > first {
            error::boundary(|| tell(first));
        }
    }
}
