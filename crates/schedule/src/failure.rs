//! What each kind of error leads to, in any process of the extension.

const CONNECTION_FAILURE: &str = "08006";
const EXCLUSION_VIOLATION: &str = "23P01";
const DEADLOCK_DETECTED: &str = "40P01";
const QUERY_CANCELED: &str = "57014";
const ADMIN_SHUTDOWN: &str = "57P01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A cancel or a shutdown. A request to yield arrives as a cancel too.
    Interrupt,
    Deadlock,
    /// The violation of an exclusion constraint, which no key shows.
    Exclusion,
    /// The publisher could not be reached.
    Connection,
    Other,
}

impl ErrorKind {
    pub fn of(sql_state: &str) -> Self {
        match sql_state {
            QUERY_CANCELED | ADMIN_SHUTDOWN => Self::Interrupt,
            DEADLOCK_DETECTED => Self::Deadlock,
            EXCLUSION_VIOLATION => Self::Exclusion,
            CONNECTION_FAILURE => Self::Connection,
            _ => Self::Other,
        }
    }
}

/// What a process was doing when it met an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Applying otherwise than stock would, which may itself be the cause.
    Tentative,
    /// The same, when the work is on its way back to the leader.
    Recalled,
    /// Looking up rows that are to be changed later.
    ReadingAhead,
    /// Applying as stock would, with the means to try again.
    InOrder,
    /// Making the leader's first try to connect.
    Connecting,
    /// Keeping the conflict slot, in the launcher, which has leaders to start whatever happens.
    Upkeep,
    /// Anything that cannot be done again, such as a commit.
    Final,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Roll back, and say nothing.
    Discard,
    /// Roll back, and do the work again in commit order.
    Redo,
    /// The same, and count it against the table, so that its changes come to be run in order.
    RedoAndBlame,
    /// The same, after a pause in which another process can get out of the way.
    RedoAfterPause,
    /// Roll back, say what is wrong, and go on with other work until it is time to try again.
    TryLater,
    /// Stop and start afresh. It is no fault of the subscription, so it is not counted as one and
    /// does not trip `disable_on_error`.
    Restart,
    /// Stop, and have the host raise the error as stock apply would. If it is the stream that has
    /// failed, all that came before the fault is applied first.
    Raise,
}

pub fn respond(kind: ErrorKind, stage: Stage) -> Response {
    use {ErrorKind::*, Response::*, Stage::*};
    match (kind, stage) {
        (_, Recalled | ReadingAhead) => Discard,
        // The other party may be a later worker, if `deadlock_timeout` is too short for that to
        // have yielded. Without a pause, the redo would take its locks back before that has woken.
        (Deadlock, Tentative | InOrder) => RedoAfterPause,
        (Exclusion, Tentative) => RedoAndBlame,
        (_, Tentative) => Redo,
        // The host's walsender may hold the publisher's last slot for one for a moment yet.
        (Connection, Connecting) => RedoAfterPause,
        (Interrupt, _) => Restart,
        (_, Upkeep) => TryLater,
        (Deadlock | Exclusion | Connection | Other, _) => Raise,
    }
}
