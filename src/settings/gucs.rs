//! The GUCs. A reload changes each of them.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use options::{Grouping, OnError, Options};
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use schedule::resolution::Resolution;

use crate::pg::guc::EnumGuc;

/// The most that `max_worker_processes` can be.
const PROCESS_LIMIT: u32 = 262_143;

pub(super) static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub(super) static TOTAL_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(128);
pub(super) static BATCH_SENDS: GucSetting<bool> = GucSetting::<bool>::new(false);
static WORKERS: GucSetting<i32> = GucSetting::<i32>::new(0);
static GROUP_TRANSACTIONS: EnumGuc<Grouping> = EnumGuc::new(Grouping::SPELLINGS);
static MEMORY_LIMIT_KB: GucSetting<i32> = GucSetting::<i32>::new(256 * 1024);
static RETAIN_DEAD_TUPLES: GucSetting<bool> = GucSetting::<bool>::new(false);
static MAX_RETENTION_DURATION_MS: GucSetting<i32> = GucSetting::<i32>::new(0);
static PACE_READS: GucSetting<bool> = GucSetting::<bool>::new(true);
static PARALLEL_COPY: GucSetting<bool> = GucSetting::<bool>::new(true);
static READ_AHEAD: GucSetting<bool> = GucSetting::<bool>::new(true);
pub(super) static MIN_PARALLEL_COPY_KB: GucSetting<i32> = GucSetting::<i32>::new(8 * 1024);

pub fn define() {
    define_boolean(
        c"parallel_apply.enabled",
        c"Lets parallel_apply apply subscriptions.",
        c"Off hands them back to the stock apply worker.",
        &ENABLED,
    );
    define_integer(
        c"parallel_apply.max_workers",
        c"Sets the maximum number of workers of all subscriptions together.",
        c"Each takes one of max_worker_processes.",
        &TOTAL_WORKERS,
        0..=PROCESS_LIMIT,
        GucFlags::default(),
    );
    define_integer(
        c"parallel_apply.workers",
        c"Sets the number of workers for each subscription.",
        c"0 leaves a subscription to the stock apply worker.",
        &WORKERS,
        options::WORKERS,
        GucFlags::default(),
    );
    GROUP_TRANSACTIONS.define(
        c"parallel_apply.group_transactions",
        c"Commits consecutive publisher transactions as one local transaction.",
        c"Auto does so unless track_commit_timestamp is on or the database has a logical slot.",
    );
    define_integer(
        c"parallel_apply.memory_limit",
        c"Sets the maximum memory that a subscription holds.",
        c"It covers queues, buffers and dependency tracking.",
        &MEMORY_LIMIT_KB,
        options::MEMORY_LIMIT_KB,
        GucFlags::UNIT_KB,
    );
    define_boolean(
        c"parallel_apply.retain_dead_tuples",
        c"Keeps deleted rows until update_deleted can be told from update_missing.",
        c"This holds back vacuum in the whole cluster.",
        &RETAIN_DEAD_TUPLES,
    );
    define_integer(
        c"parallel_apply.max_retention_duration",
        c"Stops retaining deleted rows when the horizon is older than this.",
        c"0 means no limit.",
        &MAX_RETENTION_DURATION_MS,
        options::RETENTION_DURATION_MS,
        GucFlags::UNIT_MS,
    );
    define_boolean(
        c"parallel_apply.pace_reads",
        c"Pauses between reads of a backlog, so that the publisher sends it in fewer packets.",
        c"Off reads each message as soon as it arrives.",
        &PACE_READS,
    );
    define_boolean(
        c"parallel_apply.read_ahead",
        c"Has idle workers read the pages that a busy one is about to need.",
        c"They do so only while it has to wait for storage.",
        &READ_AHEAD,
    );
    define_boolean(
        c"parallel_apply.parallel_copy",
        c"Copies a subscription's tables over several connections, and builds their indexes last.",
        c"It takes effect for a subscription that has workers.",
        &PARALLEL_COPY,
    );
    define_integer(
        c"parallel_apply.min_parallel_copy_size",
        c"Sets the size on the publisher from which a table is copied in parallel.",
        c"A smaller table keeps the stock copy.",
        &MIN_PARALLEL_COPY_KB,
        0..=i32::MAX.cast_unsigned(),
        GucFlags::UNIT_KB,
    );
    define_boolean(
        c"parallel_apply.batch_sends",
        c"Has logical walsenders send many messages in one system call.",
        c"It takes effect on a publisher.",
        &BATCH_SENDS,
    );
}

/// `options`, with a value for each that is not set and has a default.
pub fn fill(options: &Options) -> Options {
    let number = |guc: &GucSetting<i32>| Some(guc.get().cast_unsigned());
    Options {
        workers: options.workers.or(number(&WORKERS)),
        group_transactions: options.group_transactions.or(Some(GROUP_TRANSACTIONS.get())),
        memory_limit_kb: options.memory_limit_kb.or(number(&MEMORY_LIMIT_KB)),
        retain_dead_tuples: options.retain_dead_tuples.or(Some(RETAIN_DEAD_TUPLES.get())),
        max_retention_duration_ms: options
            .max_retention_duration_ms
            .or(number(&MAX_RETENTION_DURATION_MS)),
        conflict_resolution: options.conflict_resolution.or(Some(Resolution::Stock)),
        pace_reads: options.pace_reads.or(Some(PACE_READS.get())),
        parallel_copy: options.parallel_copy.or(Some(PARALLEL_COPY.get())),
        read_ahead: options.read_ahead.or(Some(READ_AHEAD.get())),
        log_table: options.log_table.clone(),
        on_error: options.on_error.or(Some(OnError::Stop)),
        max_set_aside: options.max_set_aside.or(Some(1000)),
    }
}

fn define_boolean(
    name: &'static CStr,
    summary: &'static CStr,
    more: &'static CStr,
    guc: &'static GucSetting<bool>,
) {
    GucRegistry::define_bool_guc(name, summary, more, guc, GucContext::Sighup, GucFlags::default());
}

fn define_integer(
    name: &'static CStr,
    summary: &'static CStr,
    more: &'static CStr,
    guc: &'static GucSetting<i32>,
    range: RangeInclusive<u32>,
    unit: GucFlags,
) {
    let (least, most) = (range.start().cast_signed(), range.end().cast_signed());
    GucRegistry::define_int_guc(name, summary, more, guc, least, most, GucContext::Sighup, unit);
}
