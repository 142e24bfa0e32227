//! Has one table copied again, if its rows can all come back and their loss reaches nobody else.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use super::published::Published;
use super::readers::{Reader, with_family};
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::resync::{self, Locked};
use crate::pg::subscription::{Readiness, Subscription, TableSync};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, fresh, privilege, xact};
use crate::publisher::session::{Failure, Session, invalid_answer};
use crate::settings::Settings;

/// The subscription is locked meanwhile, so a silent publisher must not be waited for.
const PUBLISHER_TIMEOUT: Duration = Duration::from_secs(30);

const NAP: Duration = Duration::from_millis(50);

const APPLICATION_NAME: &CStr = c"parallel_apply resync";

/// The subscription must have been read after [`resync::begin`].
pub fn run(subscription: &Subscription, table: Oid) {
    let name = privilege::require_truncate(table);
    if let Some(obstacle) = obstacle_here(subscription, table) {
        refuse(&name, &obstacle);
    }
    let peers = match Settings::load(subscription.oid).can_pair(subscription) {
        true => {
            await_peers(subscription, table).unwrap_or_else(|obstacle| refuse(&name, &obstacle))
        }
        false => Vec::new(),
    };
    let check_here = || {
        let name = privilege::require_truncate(table);
        let hazard = || HAZARDS.iter().find_map(|it| it.find(subscription.oid, table, &peers));
        if let Some(obstacle) = obstacle_here(subscription, table).or_else(hazard) {
            refuse(&name, &obstacle);
        }
    };
    // A refusal should not disturb apply, but only the lock makes the answer last.
    check_here();
    if let Err(obstacle) = check_publisher(subscription, table) {
        refuse(&name, &obstacle);
    }
    // With the workers gone first, none of them can be in a deadlock with this session.
    resync::stop_workers(subscription.oid, table);
    let locked = Locked::acquire(table);
    check_here();
    locked.empty();
    locked.start_over(subscription.oid);
}

fn refuse(name: &Text, obstacle: &Report) -> ! {
    let message = text!["cannot resync table \"", name, "\": ", obstacle.message];
    Report { message, ..obstacle.clone() }.raise()
}

fn obstacle_here(subscription: &Subscription, table: Oid) -> Option<Report> {
    let name = &subscription.name;
    if Readiness::of(subscription.oid, table) == Readiness::Unsubscribed {
        let message = text!["it is not in subscription \"", name, "\""];
        return Some(
            Report::unfit(message).hint("The view parallel_apply.tables lists those that are."),
        );
    }
    if !subscription.enabled {
        return Some(
            Report::unfit(text!["subscription \"", name, "\" is disabled"])
                .hint("Enable it first, which can be done in the same transaction."),
        );
    }
    // With all tables READY, an apply worker may be enabling it at this moment.
    if subscription.two_phase
        && (!subscription.two_phase_is_pending || subscription.table_sync() == TableSync::Done)
    {
        return Some(
            Report::unfit(text!["two_phase is enabled for subscription \"", name, "\""])
                .hint("Use DROP/CREATE SUBSCRIPTION."),
        );
    }
    None
}

/// The publisher's subscriptions to this database that the copy will not reach, once they have shown
/// that they keep up. No table is locked meanwhile, so a commit there can still be confirmed from here.
/// For what is written after this, it is the sync worker that waits.
fn await_peers(subscription: &Subscription, table: Oid) -> Result<Vec<Reader>, Failure> {
    let deadline = Instant::now() + PUBLISHER_TIMEOUT;
    let mut session = Session::open(subscription, APPLICATION_NAME, Some(deadline))?;
    let mut list = || {
        session.deadline = Some(Instant::now() + PUBLISHER_TIMEOUT);
        let mut peers = Reader::list(table, session.major_version(), |sql| session.rows(sql))?;
        peers.retain(|reader| reader.origin_none);
        peers.iter().find_map(busy_peer).map_or(Ok(peers), |obstacle| Err(Failure::from(obstacle)))
    };
    // Each node has locked its subscription before it asks. So of two calls at once, one finds the
    // other's lock in its first answer, or what that has committed in its second.
    if list()?.is_empty() {
        return Ok(Vec::new());
    }
    let position = xact::flush_all();
    loop {
        let peers = list()?;
        match peers.iter().find(|peer| peer.is_behind(position)) {
            None => return Ok(peers),
            Some(peer) if !peer.is_enabled || Instant::now() > deadline => {
                return Err(peer.lag().into());
            }
            Some(_) => wait::wait(WaitEvent::CopyPair, NAP),
        }
    }
}

fn busy_peer(peer: &Reader) -> Option<Report> {
    let doing = match (peer.is_syncing(), peer.is_locked) {
        (true, _) => "is copying it from this node",
        (false, true) => "is being altered or resynced",
        (false, false) => return None,
    };
    Some(
        Report::unfit(text!["subscription \"", peer.name, "\" on the publisher ", doing])
            .detail("One node of a pair must keep the rows.")
            .hint("Try again when that has ended, if the nodes still differ."),
    )
}

/// Something in the local catalog that makes it unsafe to empty a table.
struct Hazard {
    /// Its name. `members` has the table and its partitions, and `family` also the tables above.
    /// `slots` leaves out those of the other node of a pair.
    query: &'static str,
    /// What comes before and after the name.
    message: [&'static str; 2],
    detail: &'static str,
    hint: &'static str,
}

const HAZARDS: [Hazard; 5] = [
    Hazard {
        query: "SELECT s.subname FROM pg_subscription_rel r JOIN pg_subscription s ON s.oid = srsubid
                WHERE srrelid IN (TABLE family) AND (srsubid, srrelid) NOT IN (TABLE target)",
        message: ["subscription \"", "\" also fills it"],
        detail: "The copy would not bring those rows back.",
        hint: "",
    },
    Hazard {
        // A standby's logical slots show here only in the `catalog_xmin` of its physical one.
        query: "SELECT pubname FROM pg_publication p
                WHERE EXISTS (SELECT FROM slots WHERE database = current_database()
                                 OR slot_type = 'physical' AND catalog_xmin IS NOT NULL)
                  AND (puballtables
                   OR p.oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid IN (TABLE family))
                   OR p.oid IN (SELECT pnpubid FROM pg_publication_namespace
                                JOIN pg_class c ON c.relnamespace = pnnspid
                                WHERE c.oid IN (TABLE family)))",
        message: ["publication \"", "\" sends it on"],
        detail: "Its subscribers could get the rows twice, or come to differ from this server.",
        hint: "Take the table out of the publication until the copy is done, and then compare the \
               table on those subscribers.",
    },
    Hazard {
        query: "SELECT slot_name FROM pg_replication_slots
                WHERE database = current_database() AND plugin <> 'pgoutput'",
        message: ["replication slot \"", "\" decodes it"],
        detail: "Its consumer would get the rows twice.",
        hint: "",
    },
    Hazard {
        query: "SELECT tgname FROM pg_trigger
                WHERE tgrelid IN (TABLE members) AND tgtype & 32 <> 0 AND tgenabled IN ('A', 'R')",
        message: ["TRUNCATE trigger \"", "\" is enabled on a replica"],
        detail: "The table would be emptied without firing it.",
        hint: "Disable the trigger for this transaction, and do its work yourself.",
    },
    Hazard {
        query: "SELECT relname FROM pg_class WHERE oid IN (TABLE members) AND relkind = 'f'",
        message: ["its partition \"", "\" is a foreign table"],
        detail: "",
        hint: "",
    },
];

impl Hazard {
    fn find(&self, subscription: Oid, table: Oid, peers: &[Reader]) -> Option<Report> {
        let of_peers = Text::join(peers.iter().map(Reader::slots).chain([text!["false"]]), " OR ");
        let [name] = fresh::rows(text![
            with_family(table.to_u32()),
            ", target (subid, relid) AS (VALUES (",
            subscription.to_u32(),
            "::oid, ",
            table.to_u32(),
            "::oid)),
             slots AS (SELECT * FROM pg_replication_slots WHERE NOT (",
            of_peers,
            ")) ",
            self.query,
            " ORDER BY 1 LIMIT 1"
        ])
        .pop()?;
        let [before, after] = self.message;
        Some(Report::unfit(text![before, name, after]).detail(self.detail).hint(self.hint))
    }
}

/// Finds out whether the copy could start.
fn check_publisher(subscription: &Subscription, table: Oid) -> Result<(), Failure> {
    let deadline = Some(Instant::now() + PUBLISHER_TIMEOUT);
    let mut session = Session::open(subscription, APPLICATION_NAME, deadline)?;
    let tables = Published::read(&mut session, subscription)?.into_all_tables()?;
    let source = tables.iter().find(|source| source.local() == Some(table));
    let source = source.ok_or_else(|| Report::unfit("the publisher does not publish it"))?;

    let stored = fresh::rows::<1>(text![
        "SELECT attname FROM pg_attribute WHERE attgenerated = '' AND attrelid = ",
        table.to_u32()
    ]);
    let mut columns = Vec::new();
    for [number, name, is_generated] in session.rows(text![
        "SELECT attnum, attname, attgenerated <> '' FROM pg_attribute
         WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
        source.oid.to_u32()
    ])? {
        if source.sends(query::number(&number).ok_or_else(invalid_answer)?, is_true(&is_generated))
        {
            if !stored.as_flattened().contains(&name) {
                let message = text!["it is missing replicated column \"", name, "\""];
                return Err(Report::unfit(message).into());
            }
            columns.push(query::identifier(&name));
        }
    }
    // This fails for want of a privilege, and where row security would hide rows from the copy.
    let columns = Text::join(columns, ", ");
    let probe =
        session.rows::<0>(text!["SELECT ", columns, " FROM ", source.name(), " WHERE false"]);
    probe.map(drop).map_err(|failure| {
        failure.as_reason_for(text!["the subscription cannot read it on the publisher"]).into()
    })
}
