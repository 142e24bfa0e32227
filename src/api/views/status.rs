//! The `status` view.

use crate::api::subscriptions;
use crate::monitor::culprit::Culprit;
use crate::monitor::lag::Lag;
use crate::monitor::progress::{Progress, State, error_message};
use crate::monitor::survey::Survey;
use crate::monitor::sync;
use crate::pg::function::{Call, Rows, Value, sql_function};
use crate::pg::process;
use crate::pg::subscription::Subscription;
use crate::settings::Settings;
use crate::shared::conflicts::ConflictKind;
use crate::shared::stats::{Bottleneck, Counters};

sql_function!(parallel_apply_status, status);

fn status(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in subscriptions::shown_in(c"status") {
        push(&mut rows, &subscription);
    }
}

fn push(rows: &mut Rows<'_>, subscription: &Subscription) {
    let settings = Settings::load(subscription.oid);
    let progress = Progress::of(subscription, &settings);
    let lag = Lag::of(&progress, process::now());
    let Progress { slot, state, reason, last_error, status, .. } = progress;
    // A failed copy trips `disable_on_error` too.
    let failed_copy =
        || sync::tables(subscription).find_map(|table| table.sync.error(subscription));
    let is_unexplained = state == State::Disabled && reason.is_empty();
    let reason = is_unexplained.then(failed_copy).flatten().unwrap_or(reason);
    let retention = slot.map(|slot| slot.retention.status()).unwrap_or_default();
    let leader = slot.and_then(|slot| slot.leader()).map(|leader| leader.pid);
    let workers = slot.map_or(&[][..], |slot| slot.pool.slots());
    let running = workers.iter().filter(|worker| worker.process().is_some()).count();
    let is_applying = state == State::Applying;
    let error = last_error.map(|error| error.report.get());
    let culprit = error.as_ref().and_then(Culprit::of);
    let counts = counts(slot.map_or(&Counters::default(), |slot| &slot.counters));
    let (tables_ready, tables_total) = sync::ready_and_total(subscription);
    let log = Survey::of(subscription, settings.log_table.as_deref());

    let columns: &[(&str, &dyn Value)] = &[
        ("subid", &subscription.oid),
        ("subname", &subscription.name),
        ("state", &state.name()),
        ("state_reason", &reason),
        ("leader_pid", &leader),
        ("workers_wanted", &settings.workers),
        ("workers_running", &running),
        ("grouping_active", &(leader.is_some() && status.grouping)),
        ("bottleneck", &is_applying.then(|| bottleneck_name(status.bottleneck))),
        ("last_progress_time", &status.last_progress),
        ("publisher_lsn", &lag.publisher),
        ("received_lsn", &status.received),
        ("applied_lsn", &status.applied),
        ("flushed_lsn", &status.flushed),
        ("lag_bytes", &lag.bytes),
        ("lag", &lag.time),
        ("retention_active", &retention.active),
        ("retention_xmin", &retention.xmin),
        ("retention_age", &retention.age),
        ("retention_waiting_for", &retention.waiting_for.map(|cause| cause.name())),
        ("last_error", &error.as_ref().map(|error| error_message(subscription, error))),
        ("last_error_sqlstate", &error.as_ref().map(|error| error.sql_state())),
        ("last_error_time", &last_error.map(|error| error.time)),
        ("last_error_lsn", &last_error.map(|error| error.lsn)),
        ("tables_ready", &tables_ready),
        ("tables_total", &tables_total),
        ("last_message_time", &status.last_message),
        ("last_error_relid", &culprit.as_ref().map(Culprit::relid)),
        ("last_error_column", &culprit.as_ref().and_then(Culprit::column)),
        ("transactions_set_aside", &log.count()),
    ];
    let counts = counts.iter().map(|(name, count)| (name.as_str(), count as &dyn Value));
    rows.push(&Vec::from_iter(columns.iter().copied().chain(counts)));
}

fn counts(counters: &Counters) -> Vec<(String, u64)> {
    let work = [
        ("transactions", &counters.transactions),
        ("commits", &counters.commits),
        ("changes", &counters.changes),
        ("changes_folded", &counters.changes_folded),
        ("retries", &counters.retries),
        ("streams_applied_early", &counters.streams_applied_early),
        ("lost_writes", &counters.lost_writes),
    ];
    let work = work.map(|(name, counter)| (name.to_owned(), counter.get()));
    let conflicts = ConflictKind::ALL
        .map(|kind| (format!("confl_{}", kind.name()), counters.conflicts(kind).get()));
    work.into_iter().chain(conflicts).collect()
}

fn bottleneck_name(bottleneck: Bottleneck) -> &'static str {
    match bottleneck {
        Bottleneck::Publisher => "publisher",
        Bottleneck::Workers => "workers",
        Bottleneck::Dependencies => "dependencies",
        Bottleneck::SerialTable => "serial table",
        Bottleneck::Lock => "lock",
        Bottleneck::Flush => "flush",
    }
}
