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
    /// `trigger "name" on "table"`.
    pub description: Text,
    pub declared: Option<Declared>,
}

impl TriggerFacts {
    /// With what is declared on the leaf table itself.
    pub(super) fn read(class: &sys::FormData_pg_class) -> Option<Self> {
        let mut first = None;
        if class.relhastriggers {
            rows::TRIGGERS.scan(class.oid, |rows::Row { form, .. }| {
                if first.is_none() && fires_on_replica(form.tgtype, form.tgenabled) {
                    first = Some(name_of(&form.tgname));
                }
            });
        }
        let description = text!["trigger \"", first?, "\" on \"", name_of(&class.relname), "\""];
        Some(Self { description, declared: Declared::on(class.oid) })
    }

    pub fn triggers(&self) -> Triggers {
        self.declared.map(|declared| declared.triggers).unwrap_or_default()
    }
}

/// Whether a trigger with these `pg_trigger` columns fires for each row that is applied.
pub(in crate::pg) fn fires_on_replica(tgtype: i16, tgenabled: c_char) -> bool {
    tgtype as u32 & sys::TRIGGER_TYPE_ROW != 0 && is_enabled_on_replica(tgenabled)
}

pub(in crate::pg) fn is_enabled_on_replica(tgenabled: c_char) -> bool {
    matches!(tgenabled as u8, sys::TRIGGER_FIRES_ALWAYS | sys::TRIGGER_FIRES_ON_REPLICA)
}
