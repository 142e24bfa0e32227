//! What keeps a pair from converging, or has a resolution delete good rows.
//!
//! Names are as SQL must spell them, unless it says otherwise.

use std::time::Duration;

use schedule::resolution::Resolution;

use crate::pg::Oid;
use crate::pg::text::Text;

pub enum Hazard {
    NoWayBack,
    /// The other node's subscription resolves conflicts in a way that does not go with this one's.
    Resolutions {
        ours: Setup,
        theirs: Setup,
    },
    /// It has `last_update_wins`, but not all that this takes.
    BackWaits(Setup),
    BackDisabled(Setup),
    /// It has `origin = any`.
    Echo(Setup),
    /// Their changes here do not reach the other node.
    OneWay(Vec<(Oid, Text)>),
    SameSystem,
    /// The least by which the other node's clock is off.
    Clock {
        offset: Duration,
        is_ahead: bool,
    },
    SharedValues(SharedValues),
    SecondIndex(SecondIndex),
    NoKey {
        relid: Oid,
        table: Text,
        /// Whether it has a primary key all the same, which is deferrable and `WITHOUT OVERLAPS`.
        has_unfit_key: bool,
    },
    LoneColumn(LoneColumn),
    /// The publisher has no index that keeps rows from clashing in this one.
    IndexOnlyHere {
        relid: Oid,
        table: Text,
        index: Text,
    },
}

/// A subscription on either node, with what `last_update_wins` takes of it and of its server.
#[derive(Clone)]
pub struct Setup {
    /// Not quoted.
    pub name: Text,
    /// The one in force.
    pub resolution: Resolution,
    pub is_enabled: bool,
    pub origin_none: bool,
    pub two_phase: bool,
    pub has_workers: bool,
    pub retains: bool,
    pub is_preloaded: bool,
    /// Whether `parallel_apply.enabled` is on.
    pub is_switched_on: bool,
    pub tracks_commits: bool,
    /// Whether its database has the extension's functions.
    pub has_functions: bool,
}

pub struct SharedValues {
    pub relid: Oid,
    pub table: Text,
    /// Not quoted.
    pub column: Text,
    pub sequence: Text,
    pub is_distant: bool,
    /// Whether the other node's sequence was judged by its start, since it may not be read.
    pub is_unread: bool,
    /// The number that this node should have, of two.
    pub node: Option<i32>,
    /// Whether the sequence here keeps to the share of that number.
    pub has_share: bool,
}

pub struct SecondIndex {
    pub relid: Oid,
    pub table: Text,
    pub index: Text,
    pub is_here: bool,
    pub is_exclusion: bool,
    pub is_deferrable: bool,
}

pub struct LoneColumn {
    pub relid: Oid,
    pub table: Text,
    /// Not quoted.
    pub column: Text,
    pub is_here: bool,
    /// Whether it is sent to the node that lacks it.
    pub is_sent: bool,
}
