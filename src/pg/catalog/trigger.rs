//! The triggers that fire when a row is applied, and what their table's owner has declared of them.

use std::ffi::c_char;

use schedule::Triggers;

use super::names::name_of;
use super::rows;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, label, sys};

/// The option `triggers`, and the table that has it.
#[derive(Clone, Copy, Debug)]
pub struct Declared {
    pub triggers: Triggers,
    pub table: Oid,
}

impl Declared {
    pub(super) fn on(table: Oid) -> Option<Self> {
        label::table_options(table).triggers.map(|triggers| Self { triggers, table })
    }
}

/// One trigger, which stands for all of its table's.
#[derive(Clone, Debug)]
pub struct TriggerFacts {
    pub name: Text,
    /// The leaf table that has it.
    pub table: Oid,
    /// `trigger "name" on "table"`.
    pub description: Text,
    /// No declaration covers such a one: it is known to touch another table, and psql hides it.
    pub is_foreign_key: bool,
    pub declared: Option<Declared>,
}

impl TriggerFacts {
    /// With what is declared on the leaf table itself.
    pub(super) fn read(class: &sys::FormData_pg_class) -> Option<Self> {
        let mut firing = Vec::new();
        if class.relhastriggers {
            rows::TRIGGERS.scan(class.oid, |rows::Row { form, .. }| {
                if fires_on_replica(form.tgtype, form.tgenabled) {
                    let is_foreign_key = form.tgisinternal && form.tgconstrrelid != Oid::INVALID;
                    firing.push((name_of(&form.tgname), is_foreign_key));
                }
            });
        }
        let (name, is_foreign_key) =
            firing.into_iter().min_by_key(|(_, is_foreign_key)| !is_foreign_key)?;
        let description = text!["trigger \"", name, "\" on \"", name_of(&class.relname), "\""];
        Some(Self {
            name,
            table: class.oid,
            description,
            is_foreign_key,
            declared: Declared::on(class.oid),
        })
    }

    pub fn triggers(&self) -> Triggers {
        let declared = self.declared.filter(|_| !self.is_foreign_key);
        declared.map(|declared| declared.triggers).unwrap_or_default()
    }
}

/// Whether a trigger with these `pg_trigger` columns fires for each row that is applied.
pub(in crate::pg) fn fires_on_replica(tgtype: i16, tgenabled: c_char) -> bool {
    tgtype as u32 & sys::TRIGGER_TYPE_ROW != 0 && is_enabled_on_replica(tgenabled)
}

pub(in crate::pg) fn is_enabled_on_replica(tgenabled: c_char) -> bool {
    matches!(tgenabled as u8, sys::TRIGGER_FIRES_ALWAYS | sys::TRIGGER_FIRES_ON_REPLICA)
}
