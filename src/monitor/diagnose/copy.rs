//! Findings about the initial copy: the tables that fail, and the settings that hold it back.

use super::code::Code;
use super::finding::{Finding, RunOn, Severity, Subject, contains, counted};
use crate::monitor::sync::{Listed, SyncState};
use crate::pg::text::{Piece, Text, text};
use crate::pg::{SqlState, guc, query, subscription, xact};
use crate::shared::copies::Limit;

/// One cause, such as a missing privilege, can make thousands of tables fail.
const FAILURES_NAMED: usize = 5;

const MEGABYTE: u64 = 1 << 20;

/// Each copy that runs may take this much, and a sort gains little from more.
const MOST_SORT_BYTES: u64 = 1024 * MEGABYTE;

pub(super) fn findings(subject: &Subject, tables: &[Listed]) -> Vec<Finding> {
    let tables = Vec::from_iter(tables.iter().filter(|table| table.sync.state != SyncState::Ready));
    let mut findings = failures(subject, &tables);
    if subject.subscription.enabled && !xact::is_in_recovery() {
        findings.extend(tables.iter().copied().filter_map(short_of_copy_workers));
        findings.extend(short_of_sync_workers(subject, &tables));
        findings.extend(short_of_memory(&tables));
    }
    findings
}

fn failures(subject: &Subject, tables: &[&Listed]) -> Vec<Finding> {
    let mut failing = tables.iter().filter_map(|table| failure(subject, table));
    let mut findings = Vec::from_iter(failing.by_ref().take(FAILURES_NAMED));
    let others = failing.count();
    findings.extend((others > 0).then(|| {
        Finding::new(
            Code::CopyFailed,
            Severity::Error,
            text!["the copy has failed for ", counted(others, "more table")],
            "Run SELECT relid, sync_error FROM parallel_apply.tables WHERE sync_error IS NOT NULL.",
        )
    }));
    findings
}

pub(super) fn failure(subject: &Subject, table: &Listed) -> Option<Finding> {
    let (error, failure) = (table.sync.error(&subject.subscription)?, table.sync.failure()?);
    let times = match failure.attempts {
        1 => text![""],
        attempts => text![" ", attempts, " times in a row"],
    };
    let problem = text!["the copy of table ", table.name, " has failed", times, ": ", error];
    let (report, resync) = (failure.report(), subject.resync(&table.name));
    let next = match subject.subscription.enabled {
        true => text!["The copy is tried again by itself."],
        false => text!["Then run ", subject.alter(), " ENABLE."],
    };
    // A crash has come between the drop of the slot and the commit that records it.
    let has_lost_slot = table.sync.state == SyncState::CatchingUp
        && report.is(SqlState::ERRCODE_UNDEFINED_OBJECT)
        && contains(&error, b"_sync_");
    let is_in_the_way = report.is(SqlState::ERRCODE_UNIQUE_VIOLATION)
        || report.is(SqlState::ERRCODE_EXCLUSION_VIOLATION);
    let is_pair = subject.settings.can_pair(&subject.subscription);
    let hint = if has_lost_slot {
        text!["It cannot go on. To start it again, run ", resync, "."]
    } else if is_in_the_way && is_pair {
        text![
            "The server log names the value. Change or delete the row that has it here, in a session \
             with session_replication_role = replica, or drop the constraint if the publisher lacks it. ",
            next
        ]
    } else if is_in_the_way && table.sync.state != SyncState::CatchingUp {
        text![
            "The server log names the value. If the table has rows of its own, delete those that are \
             in the way, or give them all up with ",
            resync,
            ". Otherwise drop the constraint. ",
            next
        ]
    } else if is_pair && !report.hint.is_empty() && error == report.message {
        text![report.hint, " ", next]
    } else {
        text!["See the server log, and remove the cause. ", next]
    };
    Some(Finding::new(Code::CopyFailed, Severity::Error, problem, hint).about(table.relid))
}

fn short_of_copy_workers(table: &Listed) -> Option<Finding> {
    let limit = table.sync.record?.limit.filter(|_| table.sync.state == SyncState::Copying)?;
    let effect = text!["table ", table.name, " has fewer copy workers than it could use"];
    let restart = "which makes unfinished copies start again.";
    let (problem, hint, statement) = match limit {
        Limit::WalSenders { setting, needed } => (
            held_back(
                "max_wal_senders",
                text![effect, "; the publisher has ", setting, ", but ", needed, " are needed"],
            ),
            text![
                "On the publisher, run ",
                set("max_wal_senders", needed),
                ", and restart it, ",
                restart
            ],
            Some((RunOn::Publisher, set("max_wal_senders", needed))),
        ),
        Limit::ProcessSlots { needed } => {
            let setting = guc::max_worker_processes();
            let shortage = text!["; it is ", setting, ", but ", needed, " are needed"];
            (
                held_back("max_worker_processes", text![effect, shortage]),
                text![
                    "Run ",
                    set("max_worker_processes", needed),
                    ", and restart the server, ",
                    restart
                ],
                Some((RunOn::Subscriber, set("max_worker_processes", needed))),
            )
        }
        Limit::Publisher => (
            text![effect, ", because one could not connect to the publisher or lock it there"],
            text!["See the logs of both servers. The copy goes on with the workers that it has."],
            None,
        ),
    };
    let finding = Finding::new(Code::ShortOfCopyWorkers, Severity::Warning, problem, hint);
    Some(Finding { statement, ..finding.about(table.relid) })
}

fn short_of_sync_workers(subject: &Subject, tables: &[&Listed]) -> Option<Finding> {
    const OWN_LIMIT: &str = "max_sync_workers_per_subscription";
    const POOL: &str = "max_logical_replication_workers";
    // One that fails is waiting for its next attempt.
    let is_waiting =
        |table: &&&Listed| table.sync.state == SyncState::Waiting && table.sync.failure().is_none();
    let waiting = Some(tables.iter().filter(is_waiting).count()).filter(|count| *count > 0)?;
    let [running, all] = query::rows(text![
        "SELECT count(relid) FILTER (WHERE subid = ",
        subject.subscription.oid.to_u32(),
        "), count(*) FROM pg_stat_get_subscription(NULL)"
    ])
    .pop()?
    .map(|count| query::number::<usize>(&count).unwrap_or_default());
    let (limit, pool) = (subscription::max_sync_workers(), subscription::max_replication_workers());

    // Each takes a share of both servers, so advise no more than a doubling.
    let (name, value, most) = match (running >= limit, all >= pool) {
        (true, _) => (OWN_LIMIT, limit, 2 * running.max(1)),
        (false, true) => (POOL, pool, limit),
        (false, false) => return None,
    };
    let wanted = most.min(running + waiting);
    let needed = all - running + wanted;
    let statements = match (wanted > limit, needed > pool) {
        (true, true) => text![set(OWN_LIMIT, wanted), "; ", set(POOL, needed)],
        (true, false) => set(OWN_LIMIT, wanted),
        (false, _) => set(POOL, needed),
    };
    let then = if needed > pool { "restart the server" } else { "reload the configuration" };
    let effect = text!["it is ", value, ", with ", counted(waiting, "table"), " waiting"];
    // Two cannot share a string. The other limit is found once this one is raised.
    let statement = if name == OWN_LIMIT { set(OWN_LIMIT, wanted) } else { set(POOL, needed) };
    Some(Finding::new(
        Code::ShortOfSyncWorkers,
        if running == 0 { Severity::Warning } else { Severity::Info },
        held_back(name, effect),
        text![
            "Run ",
            statements,
            ", and ",
            then,
            ". Each sync worker takes a process slot here, and a walsender and a replication slot ",
            "on the publisher."
        ],
    ).here(statement))
}

fn short_of_memory(tables: &[&Listed]) -> Option<Finding> {
    let running = tables
        .iter()
        .filter(|table| matches!(table.sync.state, SyncState::Copying | SyncState::Indexing));
    let sorts = running.filter_map(|table| Some((table, table.sync.record?.sort_bytes)));
    let (table, bytes) = sorts.max_by_key(|(_, bytes)| *bytes)?;
    // The caller's own `SET` does not reach a sync worker.
    let [kilobytes] =
        query::rows("SELECT reset_val FROM pg_settings WHERE name = 'maintenance_work_mem'")
            .pop()?;
    let wanted = bytes.min(MOST_SORT_BYTES);
    (wanted > query::number::<u64>(&kilobytes)? * 1024).then(|| {
        let effect = text![
            "sorting the indexes of table ",
            table.name,
            " in memory would take about ",
            bytes.div_ceil(MEGABYTE),
            " MB"
        ];
        let value = text!["'", wanted.div_ceil(MEGABYTE).next_power_of_two(), "MB'"];
        let statement = set("maintenance_work_mem", value);
        Finding::new(
            Code::ShortOfSortMemory,
            Severity::Info,
            held_back("maintenance_work_mem", effect),
            text![
                "Run ",
                statement,
                ", and reload the configuration. That reaches each copy that has not begun to ",
                "build its indexes."
            ],
        )
        .about(table.relid)
        .here(statement)
    })
}

/// The collector in `monitoring/` takes the name of the setting from this wording.
fn held_back(setting: &str, effect: Text) -> Text {
    text!["\"", setting, "\" holds back the copy: ", effect]
}

fn set(setting: &str, value: impl Piece) -> Text {
    text!["ALTER SYSTEM SET ", setting, " = ", value]
}
