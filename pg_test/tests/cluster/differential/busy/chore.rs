//! What a session on the subscriber may do. None of it changes the data that is compared.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    BuildIndex,
    RebuildIndex,
    RebuildKey,
    DropIndex,
    Rewrite,
    VacuumFull,
    Vacuum,
    Analyze,
    AlterColumns,
    AlterCheck,
    AlterStorage,
    Rename,
    Reattach,
    Grant,
    DeclareTriggers,
    TemporaryTable,
    HoldSnapshot,
    HoldRows,
}

impl Chore {
    /// The chores that build or discard indexes, each as often as it must succeed in a round.
    pub const ON_INDEXES: &[(Self, usize)] = &[
        (Self::BuildIndex, 6),
        (Self::RebuildIndex, 2),
        (Self::RebuildKey, 4),
        (Self::DropIndex, 2),
        (Self::Rewrite, 1),
        (Self::VacuumFull, 1),
    ];

    /// The same for the rest.
    pub const OTHERS: &[(Self, usize)] = &[
        (Self::Vacuum, 1),
        (Self::Analyze, 1),
        (Self::AlterColumns, 1),
        (Self::AlterCheck, 1),
        (Self::AlterStorage, 1),
        (Self::Rename, 1),
        (Self::Reattach, 1),
        (Self::Grant, 1),
        (Self::DeclareTriggers, 2),
        (Self::TemporaryTable, 1),
        (Self::HoldSnapshot, 2),
        (Self::HoldRows, 2),
    ];
}
