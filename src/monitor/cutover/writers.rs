//! Finds the open and prepared transactions that write to the publisher's tables, by their locks.

use hashbrown::HashSet;

use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::subscription::{Readiness, Subscription};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, catalog};
use crate::publisher::session::{Failure, Session};

/// Each table that is written to, once under its own name and once under that of each table above it.
///
/// `TRUNCATE` holds its two locks together. VACUUM and `LOCK TABLE` take only one of them.
const WRITES: &str = "
    SELECT c.oid, n.nspname, c.relname, l.truncates, l.relation::regclass, l.pid
    FROM (SELECT relation, pid, bool_or(mode = 'RowExclusiveLock') AS changes_rows,
                 bool_or(mode = 'AccessExclusiveLock') AND bool_or(mode = 'ShareLock') AS truncates
          FROM pg_locks
          WHERE locktype = 'relation'
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          GROUP BY relation, pid, virtualtransaction) l
    LEFT JOIN LATERAL pg_partition_ancestors(l.relation) up ON true
    JOIN pg_class c ON c.oid = coalesce(up.relid::oid, l.relation)
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE l.changes_rows OR l.truncates";

/// Checks that none writes to one of the tables that have these OIDs on the publisher.
pub fn check(session: &mut Session, published: &HashSet<Oid>) -> Result<(), Failure> {
    check_for(session, |[table, ..]| published.contains(&query::oid(table)))
}

/// Checks that none truncates a subscribed table. To list the published ones could wait for that.
pub fn check_truncations(
    session: &mut Session,
    subscription: &Subscription,
) -> Result<(), Failure> {
    check_for(session, |[_, schema, table, truncates, ..]| {
        let local = catalog::find_relation(schema, table);
        is_true(truncates)
            && local.is_some_and(|local| Readiness::of(subscription.oid, local) == Readiness::Ready)
    })
}

fn check_for(session: &mut Session, counts: impl Fn(&[Text; 6]) -> bool) -> Result<(), Failure> {
    let Some([.., table, pid]) = session.rows(WRITES)?.into_iter().find(counts) else {
        return Ok(());
    };
    let writer = match pid.is_empty() {
        true => text!["A prepared transaction"],
        false => text!["The open transaction of process ", pid],
    };
    Err(refusal(text![writer, " writes to table ", table, "."]))
}

pub fn refusal(detail: Text) -> Failure {
    Report::new(SqlState::ERRCODE_OBJECT_IN_USE, "the publisher still writes to published tables")
        .detail(detail)
        .hint("Stop the application's writes, and let its transactions end.")
        .into()
}
