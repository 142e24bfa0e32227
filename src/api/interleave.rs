//! `interleave_sequences`.

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::compare::interleave::{self, Interleaved};
use crate::compare::sequences::Share;
use crate::pg::error::Report;
use crate::pg::function::{Call, sql_function};
use crate::pg::{SqlState, privilege};

sql_function!(parallel_apply_interleave_sequences, interleave_sequences);

fn interleave_sequences(call: &mut Call) {
    require_preloaded();
    privilege::require_writable(c"interleave_sequences()");
    let (node, nodes) = (required(call.integer(0), "node"), required(call.integer(1), "nodes"));
    if nodes < 2 {
        let message = "argument \"nodes\" must be at least 2";
        Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message).raise();
    }
    if !(1..=nodes).contains(&node) {
        let message = format!("argument \"node\" must be between 1 and {nodes}");
        Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message).raise();
    }
    let subscriptions = subscriptions::all();
    if subscriptions.is_empty() {
        Report::unfit("the current database has no subscription")
            .hint("Subscribe to the other node first. The subscription may be disabled.")
            .raise();
    }
    subscriptions.iter().for_each(|each| privilege::require_ownership(each.oid, &each.name));

    let mut rows = call.rows();
    let done = interleave::run(&subscriptions, Share { node, nodes });
    for Interleaved { sequence, increment_by, next_value } in done.unwrap_or_else(|it| it.raise()) {
        rows.push(&[
            ("sequence", &sequence),
            ("increment_by", &increment_by),
            ("next_value", &next_value),
        ]);
    }
}
