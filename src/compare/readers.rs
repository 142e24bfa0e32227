//! The publisher's own subscriptions to this database, and how far each has got with one table.
//!
//! They are known by their slots here, so the slot of a third server is never waited for.

use pgoutput::Lsn;

use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Piece, Text, text};
use crate::pg::{Oid, catalog, fresh};

/// The first version with `origin = none`.
const FIRST_TO_PAIR: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unsubscribed,
    /// The copy has yet to commit.
    Copying,
    CatchingUp,
    /// Apply has the table.
    Copied,
}

/// A subscription comes once for each table of the partition tree that it has, and at least once.
pub struct Reader {
    /// On the publisher.
    pub subscription: Oid,
    pub name: Text,
    pub slot: Text,
    pub is_enabled: bool,
    pub origin_none: bool,
    /// Whether an open transaction is altering it, as `resync()` does.
    pub is_locked: bool,
    pub stage: Stage,
    pub has_sync_worker: bool,
    /// Changes from here on may have yet to take effect there. `None` if no change is on its way.
    awaits_from: Option<Lsn>,
}

impl Reader {
    /// `ask` runs a query on the publisher, which is of that version.
    pub fn list<E>(
        table: Oid,
        major_version: i32,
        ask: impl FnOnce(Text) -> Result<Vec<[Text; 9]>, E>,
    ) -> Result<Vec<Self>, E> {
        // These come first: a copy that had no slot, and then has not committed, starts after now.
        let slots = fresh::rows::<2>(
            "SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots
             WHERE database = current_database()",
        );
        if slots.is_empty() || major_version < FIRST_TO_PAIR {
            return Ok(Vec::new());
        }
        let confirmed = |is_wanted: &dyn Fn(&Text) -> bool| {
            let [_, position] = slots.iter().find(|[name, _]| is_wanted(name))?;
            Some(query::number(position).map_or(Lsn::INVALID, Lsn))
        };
        let rows = ask(text![
            with_family(text!["to_regclass(", query::literal(&catalog::spelled(table)), ")"]),
            " SELECT s.oid, subname, subslotname, subenabled, lower(suborigin) = 'none',
                 s.oid IN (SELECT objid FROM pg_locks WHERE classid = 'pg_subscription'::regclass
                           AND mode = 'AccessExclusiveLock' AND granted),
                 srrelid, srsubstate,
                 EXISTS (SELECT FROM pg_stat_get_subscription(s.oid) w WHERE w.relid = srrelid)
             FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
             LEFT JOIN pg_subscription_rel ON srsubid = s.oid AND srrelid IN (TABLE family)
             WHERE datname = current_database()"
        ])?;
        let readers = rows.into_iter().filter_map(|row| {
            let [oid, name, slot, enabled, origin_none, locked, relid, state, has_worker] = row;
            let main = confirmed(&|name| *name == slot)?;
            let subscription = query::oid(&oid);
            let prefix = text![sync_slot_prefix(subscription), relid, "_"];
            let sync = confirmed(&|name| name.as_bytes().starts_with(prefix.as_bytes()));
            let (stage, awaits_from) = match state.as_bytes() {
                b"" => (Stage::Unsubscribed, None),
                b"i" | b"d" => (Stage::Copying, sync),
                // The slot is dropped before the next state is committed.
                b"f" => (Stage::CatchingUp, sync.or(Some(Lsn::INVALID))),
                _ => (Stage::Copied, Some(main)),
            };
            Some(Self {
                subscription,
                name,
                slot,
                is_enabled: is_true(&enabled),
                origin_none: is_true(&origin_none),
                is_locked: is_true(&locked),
                stage,
                has_sync_worker: is_true(&has_worker),
                awaits_from,
            })
        });
        Ok(readers.collect())
    }

    /// Whether a change to the table from before `position` may still reach the publisher's rows.
    pub fn is_behind(&self, position: Lsn) -> bool {
        self.awaits_from.is_some_and(|from| from < position)
    }

    /// Whether table sync has the table there.
    pub fn is_syncing(&self) -> bool {
        matches!(self.stage, Stage::Copying | Stage::CatchingUp)
    }

    /// A condition on `slot_name` that picks its slots here.
    pub fn slots(&self) -> Text {
        let prefix = query::literal(&sync_slot_prefix(self.subscription));
        text![
            "slot_name = ",
            query::literal(&self.slot),
            " OR starts_with(slot_name, ",
            prefix,
            ")"
        ]
    }

    /// The report of one that [stays behind](Self::is_behind). The message is a lower-case clause.
    pub fn lag(&self) -> Report {
        let subscription = text!["subscription \"", self.name, "\" on the publisher"];
        let hint = match self.is_enabled {
            true => {
                text!["Run parallel_apply.diagnose() on the publisher, and mend what it finds."]
            }
            false => text!["Enable ", subscription, "."],
        };
        Report::unfit(text![subscription, " has not applied the changes of this node"]).hint(hint)
    }
}

fn sync_slot_prefix(subscription: Oid) -> Text {
    text!["pg_", subscription.to_u32(), "_sync_"]
}

/// A `WITH` clause, which takes no lock. `members` has the table and its partitions, and `family` also
/// the tables above.
pub fn with_family(table: impl Piece) -> Text {
    let table = text![table, "::oid"];
    text![
        "WITH RECURSIVE members (relid) AS (
            SELECT ",
        table,
        " UNION
            SELECT c.oid FROM members JOIN pg_inherits ON inhparent = relid
            JOIN pg_class c ON c.oid = inhrelid AND c.relispartition),
         family AS (TABLE members UNION SELECT relid::oid FROM pg_partition_ancestors(",
        table,
        "))"
    ]
}
