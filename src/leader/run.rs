//! The leader's main loop.

use std::time::{Duration, Instant};

use pgoutput::Lsn;
use schedule::Positions;

use super::dispatch::Dispatcher;
use super::link::Link;
use super::probe::Probe;
use super::report::Reporter;
use super::workers::WorkerLost;
use crate::pg::error::{self, Level, Report};
use crate::pg::invalidation::{self, Epoch, Topic};
use crate::pg::subscription::TableSync;
use crate::pg::text::text;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{signals, xact};
use crate::shared::control::{End, Shortage};
use crate::shared::every::Every;
use crate::shared::session::SessionHandle;
use crate::shared::view::SubscriptionView;

/// How long the leader sleeps at most.
pub const NAP: Duration = Duration::from_millis(100);

/// How often to look at what gives no notice of a change: free process slots, logical slots.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

/// Why nothing more will be read.
enum Closed {
    ByPublisher,
    ByError(Box<Report>),
}

pub struct Leader {
    session: SessionHandle,
    view: SubscriptionView,
    link: Link,
    probe: Probe,
    dispatcher: Dispatcher,
    start: Lsn,
    closed: Option<Closed>,
    all_tables_ready: bool,
    table_states_read_at: Epoch,
    /// The last that was reported, and how many workers were wanted then.
    shortage: Option<(Shortage, usize)>,
    reporter: Reporter,
    reviews: Every,
}

impl Leader {
    pub fn new(
        session: SessionHandle,
        view: SubscriptionView,
        link: Link,
        probe: Probe,
        dispatcher: Dispatcher,
        start: Lsn,
    ) -> Self {
        Self {
            session,
            view,
            link,
            probe,
            dispatcher,
            start,
            closed: None,
            all_tables_ready: false,
            table_states_read_at: Epoch::default(),
            shortage: None,
            reporter: Reporter::new(session.slot),
            reviews: Every::new(REVIEW_INTERVAL),
        }
    }

    pub fn run(mut self) -> Result<End, WorkerLost> {
        self.follow_pause();
        self.session.begin_streaming();
        // The stream has not begun to flow yet, so this learns its socket before the probe connects.
        self.read(Instant::now());
        while !self.session.slot.order.is_closed() {
            let now = Instant::now();
            if let Some(shortage) = self.review(now)? {
                return Ok(End::Shortage(shortage));
            }
            self.dispatcher.observe();
            self.follow_pause();
            let flushed = self.dispatcher.positions().flushed;
            let wants =
                self.probe.tick(&self.view, self.link.peer(), flushed, self.all_tables_ready, now);
            self.reply(wants.keepalive, now);
            self.read(now);
            self.dispatcher.dispatch(self.link.publisher_time(), self.link.is_catching_up())?;
            self.dispatcher.break_lock_waits(now);
            self.reporter.publish(&self.dispatcher, &self.link, now);

            // Stock would have applied all that came before the fault. If that were dropped, a
            // fault that recurs at one place in the stream would keep it from ever being applied.
            match self.closed.take_if(|_| !self.dispatcher.has_pending()) {
                Some(Closed::ByError(report)) => report.raise(),
                Some(Closed::ByPublisher) => {
                    Report::plain("data stream from publisher has ended").log(Level::Log);
                    return Ok(End::Stopped);
                }
                None => self.sleep(NAP.min(wants.wake_within)),
            }
        }
        Ok(End::Stopped)
    }

    /// Follows the settings and the catalog. Returns a shortage that leaves no worker at all.
    fn review(&mut self, now: Instant) -> Result<Option<Shortage>, WorkerLost> {
        signals::check_for_interrupts();
        signals::reload_if_asked();
        invalidation::accept();
        let epoch = invalidation::epoch(Topic::TableStates);
        let states_changed = std::mem::replace(&mut self.table_states_read_at, epoch) != epoch;
        if states_changed {
            self.all_tables_ready =
                xact::ensure(|| self.view.subscription.table_sync()) == TableSync::Done;
        }
        if !(self.view.refresh() | self.reviews.is_due(now) | states_changed) {
            return Ok(None);
        }

        self.link.pace_reads(self.view.settings.pace_reads);
        self.dispatcher.follow_settings(&self.view, self.all_tables_ready);
        self.dispatcher.check_workers()?;
        // With no workers wanted, the host is about to end the session.
        if self.view.settings.workers > 0 {
            let shortage = self.dispatcher.resize(&self.view.settings, !self.all_tables_ready);
            if self.dispatcher.worker_count() == 0 {
                return Ok(shortage);
            }
            self.explain(shortage);
        }
        self.dispatcher.recall_followers();
        Ok(None)
    }

    /// Says why there are fewer workers than wanted, in the log only when that is news.
    fn explain(&mut self, shortage: Option<Shortage>) {
        let (running, wanted) = (self.dispatcher.worker_count(), self.view.settings.workers);
        let current = shortage.map(|shortage| (shortage, wanted));
        if std::mem::replace(&mut self.shortage, current) == current {
            return;
        }
        let problem = shortage.map(Shortage::describe);
        self.session.slot.explain(problem.as_ref());
        if let Some(problem) = problem {
            let name = &self.view.subscription.name;
            let message = text![
                "parallel_apply has only ",
                running,
                " of ",
                wanted,
                " workers for subscription \"",
                name,
                "\""
            ];
            problem.as_reason_for(message).log(Level::Warning);
        }
    }

    fn follow_pause(&mut self) {
        let request = self.session.pause_request();
        self.dispatcher.set_paused(request.is_some());
        if let Some(request) = request.filter(|_| self.dispatcher.is_drained()) {
            let positions = self.dispatcher.positions();
            let applied = positions.applied.max(self.start);
            self.session.grant_pause(request, Positions { applied, ..positions });
        }
    }

    fn reply(&mut self, asks_keepalive: bool, now: Instant) {
        self.use_link(|link, dispatcher| {
            link.reply(dispatcher.positions(), dispatcher.has_pending(), asks_keepalive, now);
        });
    }

    fn read(&mut self, now: Instant) {
        self.use_link(|link, dispatcher| link.read(dispatcher, now));
        if self.link.has_ended() {
            self.closed.get_or_insert(Closed::ByPublisher);
        }
    }

    /// Runs `body` unless the link is closed. An error closes it.
    fn use_link(&mut self, body: impl FnOnce(&mut Link, &mut Dispatcher)) {
        if self.closed.is_none()
            && let Err(report) = error::catch(|| body(&mut self.link, &mut self.dispatcher))
        {
            xact::abort();
            self.closed = Some(Closed::ByError(report));
        }
    }

    fn sleep(&mut self, timeout: Duration) {
        let timeout = self.dispatcher.limit_sleep(timeout);
        match self.closed {
            None => self.link.sleep(&self.dispatcher, self.dispatcher.positions(), timeout),
            Some(_) => wait::wait(WaitEvent::LeaderMain, timeout),
        }
    }
}
