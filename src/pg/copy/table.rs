//! The local table of a copy.

use crate::pg::catalog::relation_name;
use crate::pg::hold::Hold;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, sys, xact};

/// It is open, under a snapshot.
pub struct Table {
    pub(super) relation: sys::Relation,
    _hold: Hold,
}

impl Table {
    /// Runs `body` with the table open and, if asked, as its owner. Stock's sync worker has a
    /// stronger lock already.
    pub fn open<T>(relid: Oid, as_owner: bool, body: impl FnOnce(&Self) -> T) -> T {
        xact::assert_open();
        let mut saved = std::mem::MaybeUninit::uninit();
        // SAFETY: the switch fills in the context that ends it. The hold keeps the transaction open,
        // and after an error it is the abort that undoes all this.
        unsafe {
            let memory = sys::CurrentMemoryContext;
            let relation = sys::table_open(relid, sys::AccessShareLock as i32);
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
            if as_owner {
                sys::SwitchToUntrustedUser((*(*relation).rd_rel).relowner, saved.as_mut_ptr());
            }
            let result = body(&Self { relation, _hold: Hold::new() });
            if as_owner {
                sys::RestoreUserContext(saved.as_mut_ptr());
            }
            sys::PopActiveSnapshot();
            sys::table_close(relation, sys::NoLock as i32);
            sys::CurrentMemoryContext = memory;
            result
        }
    }

    pub fn relid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_id }
    }

    pub fn name(&self) -> Text {
        // SAFETY: the relation is open.
        unsafe { relation_name(self.relation) }
    }

    pub fn schema(&self) -> Text {
        // SAFETY: the relation is open, and the result is a C string.
        unsafe { Text::from_ptr(sys::get_namespace_name((*(*self.relation).rd_rel).relnamespace)) }
    }

    /// Its schema and name, as messages show them.
    pub fn label(&self) -> Text {
        text![self.schema(), ".", self.name()]
    }

    pub fn is_partitioned(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relkind as u8 == sys::RELKIND_PARTITIONED_TABLE }
    }

    /// Whether COPY would store each row before it evaluates this column's default for the next.
    pub fn has_volatile_default(&self, number: usize) -> bool {
        assert!((1..=self.width()).contains(&number));
        // SAFETY: the relation has that column, and the result is null or an expression.
        unsafe {
            let default = sys::build_column_default(self.relation, number as i32);
            sys::contain_volatile_functions_not_nextval(default)
        }
    }

    /// The position of a column, which must exist.
    pub(super) fn position(&self, column: &Text) -> usize {
        // SAFETY: the name is only read.
        let number = unsafe { sys::get_attnum(self.relid(), column.to_c_string().as_ptr()) };
        usize::try_from(number - 1).expect("stock has found the column, and has locked the table")
    }

    pub(super) fn width(&self) -> usize {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_att).natts as usize }
    }
}
