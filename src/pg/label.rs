//! The security labels in which the options of a subscription or a table are stored.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use options::TableOptions;

use super::error::{self, Report};
use super::object_access::{self, Access};
use super::text::{Text, text};
use super::{Oid, SqlState, context, sys, xact};

const PROVIDER: &CStr = c"parallel_apply";

#[derive(Clone, Copy)]
pub enum Labelled {
    Subscription(Oid),
    Table(Oid),
}

/// Raises an error unless the object may get this label, or lose the one that it has.
pub type Check = fn(Labelled, Option<&Text>);

thread_local! {
    static CHECK: Cell<Option<Check>> = const { Cell::new(None) };
}

/// Registers the provider, and has `DROP SUBSCRIPTION` take the label along.
pub fn install(check: Check) {
    CHECK.set(Some(check));
    // SAFETY: the name is copied.
    unsafe { sys::register_label_provider(PROVIDER.as_ptr(), Some(on_relabel)) };
    object_access::listen(on_access);
}

/// It needs no database, and so gives a label that is stored out of line
/// as empty text, where `GetSecurityLabel` would end the process.
pub fn read(subscription: Oid) -> Option<Text> {
    xact::assert_open();
    const LOCK: c_int = sys::AccessShareLock as c_int;
    // SAFETY: a plain catalog scan; `label` is text that is never NULL, and is copied before the
    // scan ends.
    context::with_scratch_memory(|| unsafe {
        let provider = sys::Datum::from(sys::cstring_to_text(PROVIDER.as_ptr()));
        let mut keys = [
            (sys::Anum_pg_shseclabel_objoid, sys::F_OIDEQ, subscription.into()),
            (sys::Anum_pg_shseclabel_classoid, sys::F_OIDEQ, subscriptions().into()),
            (sys::Anum_pg_shseclabel_provider, sys::F_TEXTEQ, provider),
        ]
        .map(|(column, operator, value)| {
            let (mut key, equal) = (sys::ScanKeyData::default(), sys::BTEqualStrategyNumber as u16);
            sys::ScanKeyInit(&mut key, column as i16, equal, operator.into(), value);
            key
        });
        let catalog = sys::table_open(sys::SharedSecLabelRelationId.into(), LOCK);
        let scan = sys::systable_beginscan(
            catalog,
            sys::SharedSecLabelObjectIndexId.into(),
            sys::criticalSharedRelcachesBuilt,
            null_mut(),
            keys.len() as c_int,
            keys.as_mut_ptr(),
        );
        let label = sys::systable_getnext(scan).as_mut().map(|tuple| {
            let column = sys::Anum_pg_shseclabel_label as c_int;
            let label = sys::heap_getattr(tuple, column, (*catalog).rd_att, &mut false);
            if pgrx::varatt_is_1b_e(label.cast_mut_ptr()) {
                return Text::default();
            }
            Text::from_ptr(sys::text_to_cstring(label.cast_mut_ptr()))
        });
        sys::systable_endscan(scan);
        sys::table_close(catalog, LOCK);
        label
    })
}

/// A table's own options, less any that are not valid.
pub fn table_options(table: Oid) -> TableOptions {
    xact::assert_open();
    // SAFETY: the result is null or a C string, which is copied.
    let label = context::with_scratch_memory(|| unsafe {
        Text::from_ptr(sys::GetSecurityLabel(&Labelled::Table(table).address(), PROVIDER.as_ptr()))
    });
    TableOptions::salvage(label.as_bytes()).0
}

/// Keeps others from changing the label, or altering the object, until the transaction ends. It is
/// the lock that `SECURITY LABEL` takes.
pub fn lock(object: Labelled) {
    xact::assert_open();
    let mode = sys::ShareUpdateExclusiveLock as c_int;
    // SAFETY: neither takes a pointer.
    unsafe {
        match object {
            Labelled::Subscription(oid) => sys::LockSharedObject(subscriptions(), oid, 0, mode),
            Labelled::Table(oid) => sys::LockRelationOid(oid, mode),
        }
    }
}

/// Sets or deletes the label, without any check. The caller holds the [`lock`].
pub fn write(object: Labelled, label: Option<&str>) {
    xact::assert_open();
    let label = label.map(|label| text![label].to_c_string());
    announce(object);
    // SAFETY: the label is null or a C string, which is copied.
    unsafe {
        let label = label.as_deref().map_or(null(), CStr::as_ptr);
        sys::SetSecurityLabel(&object.address(), PROVIDER.as_ptr(), label);
        // One statement may set several options.
        sys::CommandCounterIncrement();
    }
}

/// Has the commit tell every process that options have changed, which core does not do for labels.
fn announce(object: Labelled) {
    // SAFETY: none takes a pointer.
    unsafe {
        match object {
            Labelled::Subscription(subscription) => {
                sys::CacheInvalidateRelcacheByRelid(sys::SharedSecLabelRelationId.into());
                sys::LogicalRepWorkersWakeupAtCommit(subscription);
            }
            Labelled::Table(table) => sys::CacheInvalidateRelcacheByRelid(table),
        }
    }
}

impl Labelled {
    fn at(sys::ObjectAddress { classId, objectId, objectSubId }: sys::ObjectAddress) -> Self {
        if classId == subscriptions() {
            return Self::Subscription(objectId);
        }
        if (classId, objectSubId) == (sys::RelationRelationId, 0) && is_table(objectId) {
            return Self::Table(objectId);
        }
        let message = "only subscriptions and tables can have a parallel_apply security label";
        Report::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message).raise()
    }

    fn address(self) -> sys::ObjectAddress {
        let (class, object) = match self {
            Self::Subscription(oid) => (subscriptions(), oid),
            Self::Table(oid) => (sys::RelationRelationId, oid),
        };
        sys::ObjectAddress { classId: class, objectId: object, objectSubId: 0 }
    }
}

pub(super) fn is_table(relation: Oid) -> bool {
    xact::assert_open();
    // SAFETY: takes no pointers.
    let kind = unsafe { sys::get_rel_relkind(relation) };
    matches!(kind as u8, sys::RELKIND_RELATION | sys::RELKIND_PARTITIONED_TABLE)
}

fn subscriptions() -> Oid {
    sys::SubscriptionRelationId.into()
}

unsafe extern "C-unwind" fn on_relabel(object: *const sys::ObjectAddress, label: *const c_char) {
    // SAFETY: core passes an address, and null or a C string. This frame owns nothing.
    unsafe {
        error::boundary(|| {
            let object = Labelled::at(*object);
            let label = (!label.is_null()).then(|| Text::from_ptr(label));
            let check = CHECK.get().expect("it is set before the provider is registered");
            check(object, label.as_ref());
            announce(object);
        });
    }
}

fn on_access(Access { kind, class, object, .. }: Access) {
    if kind == sys::ObjectAccessType::OAT_DROP && class == subscriptions() {
        // Core takes this lock only after the hook, when a label may have come since.
        // SAFETY: takes no pointers.
        unsafe { sys::LockSharedObject(class, object, 0, sys::AccessExclusiveLock as c_int) };
        if read(object).is_some() {
            write(Labelled::Subscription(object), None);
        }
    }
}
