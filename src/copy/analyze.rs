//! Gives the planner statistics of a table that has been copied.

use std::time::Duration;

use schedule::failure::ErrorKind;

use super::room;
use crate::pg::copy::statistics;
use crate::pg::copy::sync_worker::SyncWorker;
use crate::pg::error::Level;
use crate::pg::process::{self, Activity, Launch, entry_point};
use crate::pg::text::text;
use crate::pg::{Oid, catalog, signals, xact};
use crate::settings::Settings;

/// Statistics are not worth a longer wait for a partition's lock.
const PATIENCE: Duration = Duration::from_secs(1);

const KIND: &str = "parallel_apply analyzer";

entry_point!(parallel_apply_analyzer_main, main);

/// Call it in a transaction. A failure is only a warning, since stock's copy would have succeeded.
pub fn table(relid: Oid) {
    let Err(report) = statistics::try_analyze(relid, PATIENCE) else { return };
    if report.kind() == ErrorKind::Interrupt {
        report.raise();
    }
    let message = text!["parallel_apply could not analyze the table with OID ", relid.to_u32()];
    report.as_reason_for(message).log(Level::Warning);
}

/// Sampling each partition can take longer than the copy did, so the table does not wait for it.
/// Without a free process slot it is left to autovacuum.
pub fn partitions_later(worker: SyncWorker) {
    xact::ensure(|| {
        let subscription = worker.read_subscription();
        if room::has_process_slot(&subscription, &Settings::load(subscription.oid)) {
            let argument =
                u64::from(subscription.database.to_u32()) << 32 | u64::from(worker.relid.to_u32());
            Launch { kind: KIND, name: KIND, symbol: "parallel_apply_analyzer_main", argument }
                .start();
        }
    });
}

fn main(argument: u64) {
    signals::install();
    // As in autovacuum, each table is analyzed as its owner.
    process::connect(Some((Oid::from((argument >> 32) as u32), Oid::INVALID)));
    process::override_setting(c"search_path", c"");
    process::report_activity(Activity::Active, Some(c"analyzing the partitions of a copied table"));
    let root = Oid::from(argument as u32);
    let members = xact::ensure(|| catalog::describe(root, &[])).map(|facts| facts.members);
    for member in members.into_iter().flatten().filter(|member| *member != root) {
        xact::ensure(|| table(member));
    }
}
