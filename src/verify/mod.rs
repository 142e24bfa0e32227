//! Compares tables with the publisher's while both are in use. See `docs/architecture.md`.
//!
//! | File | Its part |
//! |---|---|
//! | `targets` | which tables to compare, and which cannot be |
//! | `table` | one attempt at one table, and what its result proves |
//! | `position` | a snapshot on each side that hold the same transactions |
//! | `peer` | in a pair, the keys that this node's own writes leave in doubt |
//! | `watch`, `link`, `local` | apply, the publisher, and the subscriber's table |
//! | `shape`, `reading`, `digest` | from the columns' types to the queries that hash them |
//! | `search` | from buckets that differ to keys |

mod digest;
mod link;
mod local;
mod peer;
mod position;
mod reading;
mod search;
mod setback;
mod shape;
mod table;
mod targets;
mod watch;

use std::time::Duration;

use pgoutput::Lsn;
use schedule::resolution::Resolution;

use self::link::Link;
use self::local::Local;
use self::position::Finder;
pub use self::search::{Difference, Kind};
use self::setback::Setback;
use self::table::Attempt;
pub use self::table::{Comparison, Verdict};
use self::targets::Target;
use self::watch::Watch;
use crate::compare::published::{Published, PublishedTable};
use crate::monitor::survey::Survey;
use crate::pg::error::{Level, Report};
use crate::pg::inspection::inspect;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, context, encoding, privilege};
use crate::settings::Settings;
use crate::shared::meeting::Guest;

const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(100);

/// How long the first attempt holds apply for a snapshot that sees all that is applied. It doubles.
const FIRST_PATIENCE: Duration = Duration::from_millis(50);

/// The local errors that end the whole call, and not only one table's comparison.
const FATAL: [SqlState; 3] = [
    SqlState::ERRCODE_QUERY_CANCELED,
    SqlState::ERRCODE_T_R_DEADLOCK_DETECTED,
    SqlState::ERRCODE_INTERNAL_ERROR,
];

pub struct Outcome {
    /// `None` for a published table that is missing here.
    pub relid: Option<Oid>,
    /// Whether the current user may see the table's values.
    pub is_readable: bool,
    /// The comparison, or why there was none.
    pub result: Result<Comparison, Text>,
}

/// Compares `tables`, or else all, and tells of each as it goes.
pub fn run(subscription: &Subscription, tables: Option<&[Oid]>, mut tell: impl FnMut(Outcome)) {
    let mut verifier = Verifier { subscription, link: None, watch: Watch::new(subscription.oid) };
    let (published, end) = verifier.survey();
    let targets = targets::list(subscription, &published, tables);
    // A snapshot that waited for a backlog would hold back the publisher's vacuum all that time.
    verifier.watch.wait_for(end);

    let count = targets.len();
    for (index, Target { relid, name, table, .. }) in targets.into_iter().enumerate() {
        let name = encoding::sendable(&name);
        Report::plain(text!["comparing table ", name, " (", index + 1, " of ", count, ")"])
            .log(Level::Notice);
        context::with_scratch_memory(|| {
            let is_readable = relid.is_some_and(privilege::may_read_all_of);
            let result = table.and_then(|(relid, table)| {
                verifier.compare(relid, table).map_err(|setback| {
                    setback.discreet_reason.filter(|_| !is_readable).unwrap_or(setback.reason)
                })
            });
            let result = result.map(|comparison| with_unsettled(comparison, subscription));
            tell(Outcome { relid, is_readable, result });
        });
    }
}

/// What is set aside is a real difference, but `replay()` may be all that it takes to mend that.
fn with_unsettled(mut comparison: Comparison, subscription: &Subscription) -> Comparison {
    if matches!(comparison.verdict, Verdict::Differs(_))
        && let Survey::Read(_, Some(unsettled)) = Survey::now(subscription)
    {
        let cause = text!["the subscription has ", unsettled.amount(), " set aside"];
        comparison.reason = Some(Text::join(comparison.reason.into_iter().chain([cause]), "; "));
    }
    comparison
}

struct Verifier<'a> {
    subscription: &'a Subscription,
    link: Option<Link>,
    watch: Watch,
}

impl Verifier<'_> {
    fn connect(&mut self) -> &mut Link {
        let open = || Link::open(self.subscription).unwrap_or_else(|error| error.raise());
        self.link.get_or_insert_with(open)
    }

    /// What is published, and where the publisher's log ends.
    fn survey(&mut self) -> (Published, Lsn) {
        let subscription = self.subscription;
        let control = &mut self.connect().control;
        inspect(|_| Ok((Published::read(control, subscription)?, control.flush_log()?)))
            .flatten()
            .unwrap_or_else(|error| {
                self.disconnect();
                error.raise()
            })
    }

    fn disconnect(&mut self) {
        self.link.take().into_iter().for_each(|link| link.close(self.subscription));
    }

    /// A doubt that may clear is worth a second scan, and a passing setback a few attempts.
    fn compare(&mut self, relid: Oid, table: &PublishedTable) -> Result<Comparison, Setback> {
        let mut has_scanned = false;
        for number in 0..ATTEMPTS - 1 {
            match self.attempt(relid, table, number) {
                Ok(Comparison { verdict: Verdict::Undecided { may_clear: true }, .. })
                    if !has_scanned =>
                {
                    has_scanned = true;
                }
                Err(Setback { is_passing: true, .. }) => wait::wait(WaitEvent::Verify, PAUSE),
                result => return result,
            }
        }
        self.attempt(relid, table, ATTEMPTS - 1)
    }

    fn attempt(
        &mut self,
        relid: Oid,
        table: &PublishedTable,
        number: u32,
    ) -> Result<Comparison, Setback> {
        self.connect();
        let Self { subscription, link: Some(link), watch } = self else {
            unreachable!("it has connected");
        };
        let resolution = Settings::load(subscription.oid).conflict_resolution;
        let is_pair = subscription.origin_none || resolution == Resolution::LastUpdateWins;
        let local = settle(inspect(|inspection| Local::read(inspection, subscription.oid, relid)))?;
        let (mut guest, patience) = (None, FIRST_PATIENCE * (1 << number));
        let result = inspect(|inspection| {
            let finder =
                Finder { subscription: subscription.oid, link, watch, guest: &mut guest, patience };
            Attempt {
                table,
                local: &local,
                is_pair,
                revives_rows: resolution.upserts(),
                drops_replicated: subscription.origin_none,
                is_first: number == 0,
            }
            .run(inspection, finder)
        });

        _ = guest.and_then(Guest::leave);
        // After a local error the publisher may be silent, and the user must not have to wait for it.
        let is_sound = matches!(result, Ok(Ok(_) | Err(Setback { is_passing: false, .. })))
            && link.drop_snapshot().is_ok();
        if !is_sound {
            self.disconnect();
        }
        settle(result)
    }
}

fn settle<T>(result: Result<Result<T, Setback>, Box<Report>>) -> Result<T, Setback> {
    result.unwrap_or_else(|error| {
        if FATAL.into_iter().any(|state| error.is(state)) {
            error.raise();
        }
        Err(Setback::of_error("subscriber", &error))
    })
}
