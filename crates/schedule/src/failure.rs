//! What each kind of error leads to, in any process of the extension.

const CONNECTION_FAILURE: &str = "08006";
const EXCLUSION_VIOLATION: &str = "23P01";
const DEADLOCK_DETECTED: &str = "40P01";
const QUERY_CANCELED: &str = "57014";
const ADMIN_SHUTDOWN: &str = "57P01";

/// The classes of SQLSTATE that PostgreSQL defines, less those of [`ErrorKind::Data`].
const OTHER_CLASSES: &str = "00 01 02 03 08 09 0A 0B 0F 0L 0P 0Z 10 20 21 24 25 26 27 28 2B 2D 2F \
    34 38 39 3B 3D 3F 40 42 44 53 54 55 57 58 72 F0 HV XX";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A cancel or a shutdown. A request to yield arrives as a cancel too.
    Interrupt,
    Deadlock,
    /// The violation of an exclusion constraint, which no key shows.
    Exclusion,
    /// An invalid value (class 22), a violated constraint (23), or a trigger's own exception: one of
    /// PL/pgSQL (P0), or with a state of its author's choosing.
    Data,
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
            _ if OTHER_CLASSES.split(' ').any(|class| sql_state.starts_with(class)) => Self::Other,
            _ => Self::Data,
        }
    }

    /// Whether it is the transaction that is at fault, and not the set-up or the moment.
    pub fn is_about_data(self) -> bool {
        matches!(self, Self::Data | Self::Exclusion)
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
    /// Applying as stock would, with a bad transaction that may be set aside.
    Lenient,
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
    /// Roll back, and store the transaction in place of applying it.
    SetAside,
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
        (Data | Exclusion, Lenient) => SetAside,
        (Exclusion, Tentative) => RedoAndBlame,
        (_, Tentative) => Redo,
        // The host's walsender may hold the publisher's last slot for one for a moment yet.
        (Connection, Connecting) => RedoAfterPause,
        (Interrupt, _) => Restart,
        (_, Upkeep) => TryLater,
        (Deadlock | Exclusion | Data | Connection | Other, _) => Raise,
    }
}
