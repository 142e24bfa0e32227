//! Findings about the initial copy: the tables that fail, and the settings that hold it back.

use super::finding::{Finding, Severity, Subject};
use crate::monitor::sync::{self, Listed, SyncState};
use crate::pg::text::{Piece, Text, text};
use crate::pg::{guc, query, subscription, xact};
use crate::shared::copies::Limit;

/// One cause, such as a missing privilege, can make thousands of tables fail.
const FAILURES_NAMED: usize = 5;

const MEGABYTE: u64 = 1 << 20;

/// Each copy that runs may take this much, and a sort gains little from more.
const MOST_SORT_BYTES: u64 = 1024 * MEGABYTE;

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    let tables = sync::tables(&subject.subscription);
    let tables = Vec::from_iter(tables.filter(|table| table.sync.state != SyncState::Ready));
    let mut findings = failures(subject, &tables);
    if subject.subscription.enabled && !xact::is_in_recovery() {
        findings.extend(tables.iter().filter_map(short_of_copy_workers));
        findings.extend(short_of_sync_workers(subject, &tables));
        findings.extend(short_of_memory(&tables));
    }
    findings
}

fn failures(subject: &Subject, tables: &[Listed]) -> Vec<Finding> {
    let next = match subject.subscription.enabled {
        true => text!["The copy is tried again by itself."],
        false => text!["Then run ", subject.alter(), " ENABLE."],
    };
    let mut failing = tables.iter().filter_map(|table| {
        let error = table.sync.error(&subject.subscription)?;
        let times = match table.sync.failure()?.attempts {
            1 => text![""],
            attempts => text![" ", attempts, " times in a row"],
        };
        Some(text!["the copy of table ", table.name, " has failed", times, ": ", error])
    });
    let hint = text!["See the server log, and remove the cause. ", next];
    let named = failing.by_ref().take(FAILURES_NAMED);
    let mut findings =
        Vec::from_iter(named.map(|problem| Finding::new(Severity::Error, problem, &hint)));
    let others = failing.count();
    findings.extend((others > 0).then(|| {
        Finding::new(
            Severity::Error,
            text!["the copy has failed for ", counted(others, "more table")],
            "Run SELECT relid, sync_error FROM parallel_apply.tables WHERE sync_error IS NOT NULL.",
        )
    }));
    findings
}

fn short_of_copy_workers(table: &Listed) -> Option<Finding> {
    let limit = table.sync.record?.limit.filter(|_| table.sync.state == SyncState::Copying)?;
    let effect = text!["table ", table.name, " has fewer copy workers than it could use"];
    let restart = "which makes unfinished copies start again.";
    let (problem, hint) = match limit {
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
            )
        }
        Limit::Publisher => (
            text![effect, ", because one could not connect to the publisher or lock it there"],
            text!["See the logs of both servers. The copy goes on with the workers that it has."],
        ),
    };
    Some(Finding::new(Severity::Warning, problem, hint))
}

fn short_of_sync_workers(subject: &Subject, tables: &[Listed]) -> Option<Finding> {
    const OWN_LIMIT: &str = "max_sync_workers_per_subscription";
    const POOL: &str = "max_logical_replication_workers";
    // One that fails is waiting for its next attempt.
    let is_waiting =
        |table: &&Listed| table.sync.state == SyncState::Waiting && table.sync.failure().is_none();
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
    Some(Finding::new(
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
    ))
}

fn short_of_memory(tables: &[Listed]) -> Option<Finding> {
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
        Finding::new(
            Severity::Info,
            held_back("maintenance_work_mem", effect),
            text![
                "Run ",
                set("maintenance_work_mem", value),
                ", and reload the configuration. That reaches each copy that has not begun to ",
                "build its indexes."
            ],
        )
    })
}

/// The collector in `monitoring/` takes the name of the setting from this wording.
fn held_back(setting: &str, effect: Text) -> Text {
    text!["\"", setting, "\" holds back the copy: ", effect]
}

fn set(setting: &str, value: impl Piece) -> Text {
    text!["ALTER SYSTEM SET ", setting, " = ", value]
}

fn counted(count: usize, noun: &str) -> Text {
    text![count, " ", noun, if count == 1 { "" } else { "s" }]
}
