//! Locks the table of a change, unless the change is not for apply to make.

use std::rc::Rc;

use schedule::Event;

use super::attempt::Attempt;
use super::known::{KnownTables, LocalTable};
use crate::pg::error::{Level, Report};
use crate::pg::query;
use crate::pg::subscription::Readiness;
use crate::pg::text::text;
use crate::pg::transaction::Open;
use crate::shared::record::TableVersion;
use crate::table::{Purpose, Target};

/// `None` if the table is left to table sync, or is not subscribed.
pub fn lock<'x>(
    attempt: &mut Attempt,
    known: &mut KnownTables,
    open: Open<'x>,
    version: TableVersion,
    purpose: Purpose,
) -> Option<(Rc<LocalTable>, Target<'x>)> {
    // Its copy may hold a lock for as long as its indexes are built.
    if known.is_being_copied(open, version, attempt.view.subscription.oid) {
        attempt.meet(Event::NeedsTurn, "the table is being synchronised");
        return None;
    }
    let (local, target) = known.lock(open, version, &attempt.view.subscription, purpose);
    if matches!(local.readiness, Readiness::From(_) | Readiness::Syncing) {
        attempt.meet(Event::NeedsTurn, "the table is being synchronised");
    }
    match local.readiness {
        readiness if readiness.covers(attempt.location.transaction.get().final_lsn) => {
            return Some((local, target));
        }
        Readiness::Unsubscribed if !local.has_warned.replace(true) => warn_of(attempt, &local),
        _ => {}
    }
    target.pass_over();
    None
}

/// Stock apply drops the changes of a table that is not subscribed without a word.
fn warn_of(attempt: &Attempt, unsubscribed: &LocalTable) {
    if !attempt.slot().is_first_to_warn_of(unsubscribed.relid) {
        return;
    }
    let (table, name) = (unsubscribed.remote.relation(), &attempt.view.subscription.name);
    Report::unfit(text![
        "logical replication target relation \"",
        table.namespace,
        ".",
        table.name,
        "\" is not part of subscription \"",
        name,
        "\""
    ])
    .detail("The publisher sends changes for it, which are not applied.")
    .hint(text![
        "Run ALTER SUBSCRIPTION ",
        query::identifier(name),
        " REFRESH PUBLICATION, which copies the table. If it has all its rows already, add ",
        "WITH (copy_data = false)."
    ])
    .log(Level::Warning);
}
