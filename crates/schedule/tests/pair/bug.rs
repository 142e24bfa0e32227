//! Bugs that are planted between the real rules and the model.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    RemoteAlwaysWins,
    BothWinTies,
    FirstHalfOfAMoveWins,
    SecondHalfOfAMoveWins,
    ComparesWithTheGroupsTime,
    FoldHasTheTimeOfTheFirst,
    ReportsTheGroupsPosition,
    IgnoresTheClock,
    StartsLevelWithTheClock,
    WaitsForTheLastTime,
    HandWaitsForTheClockOnce,
    GroupsASharedTable,
    AutoGroups,
    GroupQueues,
    GroupNeverGivesWay,
    TrustsThePlacesKey,
    TrustsThePlacesLiveness,
    HorizonPassesLocalWrites,
    HorizonPassesPeers,
    HorizonWaitsForRounds,
    VacuumIgnoresHorizons,
    VacuumFollowsTheFirstHorizon,
}
