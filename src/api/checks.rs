//! What several functions demand before they do anything.

use crate::pg::error::Report;
use crate::pg::{SqlState, xact};
use crate::shared::registry;

pub(super) fn preload_problem() -> Option<Report> {
    (!registry::is_preloaded()).then(|| {
        Report::unfit("parallel_apply must be loaded via \"shared_preload_libraries\"").hint(
            "Add parallel_apply to \"shared_preload_libraries\" in postgresql.conf, and restart \
             the server.",
        )
    })
}

pub(super) fn require_preloaded() {
    if let Some(problem) = preload_problem() {
        problem.raise();
    }
}

pub(super) fn require_primary(function: &str) {
    if xact::is_in_recovery() {
        Report::unfit("recovery is in progress")
            .hint(format!("Call parallel_apply.{function}() on the primary."))
            .raise();
    }
}

pub(super) fn required<T>(argument: Option<T>, name: &str) -> T {
    argument.unwrap_or_else(|| {
        let message = format!("argument \"{name}\" must not be null");
        Report::new(SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED, message).raise()
    })
}
