//! `replay` and `discard`.

use pgoutput::Lsn;

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::log_table::LogTable;
use crate::pg::error::Report;
use crate::pg::function::{Call, sql_function};
use crate::pg::text::text;
use crate::pg::{SqlState, privilege, stand_in, xact};
use crate::replay;
use crate::settings::Settings;

sql_function!(parallel_apply_replay, replay);

fn replay(call: &mut Call) {
    let overwrite = required(call.boolean(2), "overwrite");
    let (log, finish_lsn) = begin(call, "replay()");
    replay::replay(&log, finish_lsn, overwrite);
}

sql_function!(parallel_apply_discard, discard);

fn discard(call: &mut Call) {
    let (log, finish_lsn) = begin(call, "discard()");
    replay::discard(&log, finish_lsn);
}

/// Returns once no other transaction is settling any of the subscription's.
fn begin(call: &Call, function: &str) -> (LogTable, Lsn) {
    require_preloaded();
    privilege::require_writable(&text![function].to_c_string());
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    let finish_lsn = required(call.lsn(1), "finish_lsn");
    if stand_in::is_applying() {
        let message = text![function, " cannot be called while changes are being applied"];
        Report::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
    }
    if !xact::sees_each_commit() {
        let message = text![function, " must be called at isolation level READ COMMITTED"];
        Report::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("It has to see what has been applied since the transaction began.")
            .raise();
    }
    stand_in::lock(subscription.oid);
    let subscription = subscriptions::reread(&subscription);
    privilege::require_ownership(subscription.oid, &subscription.name);
    let Some(option) = Settings::load(subscription.oid).log_table else {
        Report::unfit(text!["subscription \"", subscription.name, "\" has no log table"])
            .hint("Set the option \"log_table\" to the table that holds the transaction.")
            .raise();
    };
    (LogTable::open(&subscription, &option), finish_lsn)
}
