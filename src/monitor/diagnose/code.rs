//! The kinds of finding.

macro_rules! codes {
    ($($code:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Code {
            $($code,)*
        }

        impl Code {
            /// Scripts rely on it. Each is in `docs/findings.md`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)*
                }
            }
        }
    };
}

codes! {
    NotPreloaded = "not_preloaded",
    InvalidLabel = "invalid_label",
    ApplyFailed = "apply_failed",
    ApplyWaiting = "apply_waiting",
    SubscriptionDisabled = "subscription_disabled",
    WorkerNotRunning = "worker_not_running",
    LockWait = "lock_wait",
    WorkerLimitTooLow = "worker_limit_too_low",
    ShortOfWorkers = "short_of_workers",
    GroupingOff = "grouping_off",
    RetentionInactive = "retention_inactive",
    RetentionStalled = "retention_stalled",
    SlowFlush = "slow_flush",
    TransactionsSetAside = "transactions_set_aside",
    SetAsideLimit = "set_aside_limit",
    SetAsideInactive = "set_aside_inactive",
    LogTableUnfit = "log_table_unfit",
    LogTablePublished = "log_table_published",
    CopyFailed = "copy_failed",
    ShortOfCopyWorkers = "short_of_copy_workers",
    ShortOfSyncWorkers = "short_of_sync_workers",
    ShortOfSortMemory = "short_of_sort_memory",
    SerialTable = "serial_table",
    OrderedTable = "ordered_table",
    SharedTable = "shared_table",
    NoUsableIndex = "no_usable_index",
    UnchangedToast = "unchanged_toast",
    InvalidIndex = "invalid_index",
    Drift = "drift",
    LostWrites = "lost_writes",
    SequenceLags = "sequence_lags",
    PublisherUnreachable = "publisher_unreachable",
    MissingPublication = "missing_publication",
    MissingType = "missing_type",
    MissingEnumLabel = "missing_enum_label",
    MissingTable = "missing_table",
    MissingPartition = "missing_partition",
    MissingColumn = "missing_column",
    DroppedColumn = "dropped_column",
    DroppedColumnLeftOver = "dropped_column_left_over",
    GeneratedColumn = "generated_column",
    RequiredColumn = "required_column",
    NarrowerType = "narrower_type",
    BinaryMismatch = "binary_mismatch",
    TableNotSubscribed = "table_not_subscribed",
    TableNotPublished = "table_not_published",
    NoReplicaIdentity = "no_replica_identity",
    KeyNotSent = "key_not_sent",
    NoEquality = "no_equality",
    UnloggedTable = "unlogged_table",
    MaterializedView = "materialized_view",
    LargeObjects = "large_objects",
    UniqueOnlyHere = "unique_only_here",
    ResolutionMismatch = "resolution_mismatch",
    NoSubscriptionBack = "no_subscription_back",
    SubscriptionBackDisabled = "subscription_back_disabled",
    SubscriptionBackWaiting = "subscription_back_waiting",
    SubscriptionBackOrigin = "subscription_back_origin",
    OneWayTable = "one_way_table",
    SameSystemIdentifier = "same_system_identifier",
    ClockSkew = "clock_skew",
    SequenceOverlap = "sequence_overlap",
    SecondUniqueIndex = "second_unique_index",
    TableWithoutKey = "table_without_key",
    OneSidedColumn = "one_sided_column",
}
