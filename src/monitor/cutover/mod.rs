//! Waits until the subscriber has all that the publisher will ever send, and then syncs the sequences.
//!
//! Two signs show that the publisher still writes. A transaction that is open has its locks there.
//! One that has committed moves the origin here, which an empty transaction or a keepalive does not.
//! The last look at the locks comes before the last position is read, so no writer falls between them.

mod obstacles;
mod writers;

use std::time::{Duration, Instant};

use hashbrown::HashSet;
use pgoutput::Lsn;

use super::progress::has_reached;
use crate::compare::sequences::Plan;
use crate::pg::error::{Level, Report};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, context, invalidation, origin};
use crate::publisher::session::{Failure, Session};
use crate::shared::every::Every;

/// How long the publisher must not write. The caller's timeout comes on top.
const WATCH: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_millis(10);

/// Reading `pg_locks` stops the publisher's lock manager for a moment.
const LOCK_POLL: Duration = Duration::from_millis(100);

const SILENCE: &str = "The publisher has not answered, or has a table or a sequence locked.";

/// Returns the publisher's position. `reread` gives the subscription as it is at the time.
pub fn run(timeout: Duration, reread: impl Fn() -> Subscription) -> Lsn {
    let deadline = Instant::now().checked_add(timeout.saturating_add(WATCH));
    let subscription = reread();
    let (position, plan) = prepare(&subscription, &reread, deadline).unwrap_or_else(|failure| {
        let is_silence = failure.is(SqlState::ERRCODE_CONNECTION_FAILURE) && has_passed(deadline);
        let failure = if is_silence { timed_out(text![SILENCE]) } else { failure };
        let name = &subscription.name;
        let message = text!["cannot cut over subscription \"", name, "\": ", failure.message];
        Report { message, ..*failure }.raise()
    });
    plan.carry_out();
    position
}

/// All that may refuse. It changes nothing.
fn prepare(
    subscription: &Subscription,
    reread: &dyn Fn() -> Subscription,
    deadline: Option<Instant>,
) -> Result<(Lsn, Plan), Failure> {
    obstacles::check_enabled(subscription)?;
    let mut session = Session::open(subscription, c"parallel_apply cutover", deadline)?;
    writers::check_truncations(&mut session, subscription)?;
    let published = obstacles::check_coverage(&mut session, subscription)?.published;
    let applied = origin::durable_progress_of(subscription.oid);
    let start = session.flush_log()?;
    obstacles::check_history(applied, start)?;
    let mut watch = Watch { session, reread, published, last_change: None };

    watch.until_applied(start, Instant::now())?;
    // It may be past `start` by now, since a group can end with empty transactions.
    watch.last_change = Some(origin::durable_progress_of(subscription.oid));
    watch.until_applied(start, Instant::now() + WATCH)?;
    writers::check(&mut watch.session, &watch.published)?;
    let end = watch.session.flush_log()?;
    watch.until_applied(end, Instant::now())?;

    let current = reread();
    if current.fingerprint() != subscription.fingerprint() {
        return Err(Report::unfit("the subscription was altered during the wait").into());
    }
    let coverage = obstacles::check_coverage(&mut watch.session, &current)?;
    if coverage.published != watch.published {
        return Err(Report::unfit("the published tables changed during the wait").into());
    }
    let plan = Plan::make(&mut watch.session, &current, 0)?;
    while let Some(name) = plan.sequence_in_use() {
        if has_passed(deadline) {
            return Err(timed_out(text!["An open transaction here uses sequence ", name, "."]));
        }
        wait::wait(WaitEvent::WaitForLsn, POLL);
    }
    if !coverage.abandoned.is_empty() {
        Report::plain("some subscribed tables are no longer published")
            .detail(text!["These may lack changes: ", Text::join(coverage.abandoned, ", "), "."])
            .hint("Publish them and call parallel_apply.resync(), or refresh the subscription.")
            .log(Level::Warning);
    }
    Ok((end, plan))
}

struct Watch<'a> {
    session: Session,
    reread: &'a dyn Fn() -> Subscription,
    published: HashSet<Oid>,
    /// The origin's position, from when it must stand still.
    last_change: Option<Lsn>,
}

impl Watch<'_> {
    /// Watches for writes until `target` is applied and durable, and at least until `earliest`.
    fn until_applied(&mut self, target: Lsn, earliest: Instant) -> Result<(), Failure> {
        let mut lock_polls = Every::new(LOCK_POLL);
        loop {
            let is_applied = context::with_scratch_memory(|| self.look(target))?;
            let now = Instant::now();
            if is_applied && now >= earliest {
                return Ok(());
            }
            if has_passed(self.session.deadline) {
                return Err(timed_out(match is_applied {
                    true => text!["The publisher must be watched for writes for a second."],
                    false => text!["Apply has not reached the publisher's position ", target, "."],
                }));
            }
            // A question that the deadline cuts short would put the blame on the publisher.
            let has_time = self.session.deadline.is_none_or(|deadline| now + LOCK_POLL < deadline);
            if has_time && lock_polls.is_due(now) {
                context::with_scratch_memory(|| obstacles::check_log(&(self.reread)()))?;
                writers::check(&mut self.session, &self.published)?;
            }
            wait::wait(WaitEvent::WaitForLsn, POLL);
        }
    }

    /// Whether `target` is applied and durable.
    fn look(&self, target: Lsn) -> Result<bool, Failure> {
        invalidation::accept();
        let subscription = (self.reread)();
        obstacles::check_enabled(&subscription)?;
        let is_applied = has_reached(&subscription, target);
        if !is_applied {
            obstacles::check_apply(&subscription)?;
        }
        if self.last_change.is_some_and(|last| origin::durable_progress_of(subscription.oid) > last)
        {
            return Err(writers::refusal(text!["A change has arrived during the call."]));
        }
        Ok(is_applied)
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

fn timed_out(detail: Text) -> Failure {
    Report::new(SqlState::ERRCODE_QUERY_CANCELED, "timeout expired").detail(detail).into()
}
