//! The names of the options.

use std::fmt;

const PREFIX: &str = "parallel_apply.";

/// In lower case, and without the prefix of the GUCs.
pub(crate) fn normalize(spelling: &[u8]) -> Vec<u8> {
    let spelling = spelling.to_ascii_lowercase();
    spelling.strip_prefix(PREFIX.as_bytes()).unwrap_or(&spelling).to_vec()
}

/// A setting that a subscription may have a value of its own for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Workers,
    GroupTransactions,
    MemoryLimit,
    RetainDeadTuples,
    MaxRetentionDuration,
    ConflictResolution,
    PaceReads,
    ParallelCopy,
    ReadAhead,
    LogTable,
    OnError,
    MaxSetAside,
}

impl Name {
    pub const ALL: [Self; 12] = [
        Self::Workers,
        Self::GroupTransactions,
        Self::MemoryLimit,
        Self::RetainDeadTuples,
        Self::MaxRetentionDuration,
        Self::ConflictResolution,
        Self::PaceReads,
        Self::ParallelCopy,
        Self::ReadAhead,
        Self::LogTable,
        Self::OnError,
        Self::MaxSetAside,
    ];

    /// Takes any case, with or without the prefix of the GUCs.
    pub fn parse(spelling: &[u8]) -> Option<Self> {
        match normalize(spelling).as_slice() {
            b"max_conflict_retention_duration" => Some(Self::MaxRetentionDuration),
            bare => Self::ALL.into_iter().find(|name| name.as_str().as_bytes() == bare),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::GroupTransactions => "group_transactions",
            Self::MemoryLimit => "memory_limit",
            Self::RetainDeadTuples => "retain_dead_tuples",
            Self::MaxRetentionDuration => "max_retention_duration",
            Self::ConflictResolution => "conflict_resolution",
            Self::PaceReads => "pace_reads",
            Self::ParallelCopy => "parallel_copy",
            Self::ReadAhead => "read_ahead",
            Self::LogTable => "log_table",
            Self::OnError => "on_error",
            Self::MaxSetAside => "max_set_aside",
        }
    }

    pub fn is_duration(self) -> bool {
        self == Self::MaxRetentionDuration
    }

    /// The GUC that the option overrides, if there is one.
    pub fn guc(self) -> Option<String> {
        let own_only = [Self::ConflictResolution, Self::LogTable, Self::OnError, Self::MaxSetAside];
        (!own_only.contains(&self)).then(|| format!("{PREFIX}{self}"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
