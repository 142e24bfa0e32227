//! The rules that every way of changing the options of a subscription or a table must pass.
//!
//! An owner can run `SECURITY LABEL` directly, so syntax and privileges are checked here.
//! Combinations are not: a dump must restore whatever the new server's settings are.

use std::time::Duration;

use options::{Name, Options, TableOptions};

use super::in_force::{Settings, stored};
use crate::pg::error::Report;
use crate::pg::label::Labelled;
use crate::pg::text::Text;
use crate::pg::{SqlState, privilege};

/// Vets a `SECURITY LABEL` statement, of which core has checked the ownership.
pub(super) fn check(object: Labelled, label: Option<&Text>) {
    let label = label.map_or(&b"{}"[..], Text::as_bytes);
    match object {
        Labelled::Subscription(subscription) => {
            let options =
                Options::from_label(label).unwrap_or_else(|error| refuse(&error, "set_option"));
            require_privileges(&stored(subscription), &options);
        }
        Labelled::Table(_) => {
            if let (_, Some(error)) = TableOptions::salvage(label) {
                refuse(&error, "set_table_option");
            }
        }
    }
}

fn refuse(error: &options::Error, function: &str) -> ! {
    Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, "invalid parallel_apply label")
        .detail(error.to_string())
        .hint(format!("Use parallel_apply.{function}(), which writes the label."))
        .raise()
}

/// A change that costs the whole server more than was allowed before takes more than ownership.
pub(super) fn require_privileges(old: &Options, new: &Options) {
    let [server, before, after] = [&Options::default(), old, new].map(Settings::with);
    if new.retain_dead_tuples == Some(true) && old.retain_dead_tuples != Some(true) {
        require_set(Name::RetainDeadTuples, "Retention holds back vacuum in the whole cluster.");
    }
    let limit = |settings: &Settings| settings.max_retention_duration.unwrap_or(Duration::MAX);
    if limit(&after) > limit(&before)
        && (after.retain_dead_tuples || limit(&after) > limit(&server))
    {
        require_set(Name::MaxRetentionDuration, "A longer limit holds back vacuum for longer.");
    }
    if after.memory_limit > before.memory_limit.max(server.memory_limit) {
        require_set(Name::MemoryLimit, "The value is above that of the server's setting.");
    }
}

fn require_set(name: Name, why: &str) {
    let guc = name.guc().expect("each option that needs a privilege has a GUC");
    if !privilege::may_set(&guc) {
        let message = format!("permission denied to set option \"{name}\"");
        Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
            .detail(why)
            .hint(format!("A superuser can allow it with GRANT SET ON PARAMETER {guc}."))
            .raise();
    }
}
