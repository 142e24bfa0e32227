//! The leader's main loop.

use std::time::{Duration, Instant};

use pgoutput::Lsn;
use schedule::Positions;
use schedule::resolution::Resolution;

use super::NAP;
use super::budget::Budget;
use super::dispatch::Dispatcher;
use super::link::Link;
use super::probe::Probe;
use super::report::Reporter;
use super::watch::{self, Watch};
use super::workers::WorkerLost;
use crate::pg::error::{self, Level, Report};
use crate::pg::invalidation::{self, Epoch, Topic};
use crate::pg::subscription::{Streaming, TableSync};
use crate::pg::text::text;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{signals, xact};
use crate::shared::control::{End, Shortage};
use crate::shared::every::Every;
use crate::shared::session::SessionHandle;
use crate::shared::view::SubscriptionView;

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
    /// Whether every table is READY, and when that was read.
    tables_ready: (bool, Epoch),
    shortage: Option<(Shortage, usize)>,
    watch: Watch,
    reporter: Reporter,
    reviews: Every,
    looks: Every,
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
            tables_ready: (false, Epoch::default()),
            shortage: None,
            watch: Watch::default(),
            reporter: Reporter::new(session.slot),
            reviews: Every::new(REVIEW_INTERVAL),
            looks: Every::new(watch::INTERVAL),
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
            self.observe();
            self.follow_pause();
            let flushed = self.dispatcher.intake.progress.positions().flushed;
            let wants =
                self.probe.tick(&self.view, self.link.peer(), flushed, self.tables_ready.0, now);
            self.reply(wants.keepalive, now);
            self.read(now);
            self.dispatcher.intake.scheduler.is_catching_up = self.link.is_catching_up();
            self.dispatcher.intake.start_early(self.link.publisher_time());
            self.dispatcher.dispatch()?;
            if self.looks.is_due(now) {
                self.watch.look(&self.dispatcher.workers, &mut self.dispatcher.intake.tables, now);
            }
            self.reporter.publish(&self.dispatcher, &self.watch, self.link.received(), now);

            // Stock would have applied all that came before the fault. If that were dropped, a
            // fault that recurs at one place in the stream would keep it from ever being applied.
            let intake = &self.dispatcher.intake;
            match self.closed.take_if(|_| intake.progress.last_settled() >= intake.last_complete())
            {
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
        let states_changed = self.tables_ready.1 != epoch;
        if states_changed {
            self.tables_ready =
                (xact::ensure(|| self.view.subscription.table_sync()) == TableSync::Done, epoch);
        }
        if !(self.view.refresh() | self.reviews.is_due(now) | states_changed) {
            return Ok(None);
        }

        let (subscription, settings) = (&self.view.subscription, &self.view.settings);
        self.link.pace_reads(settings.pace_reads);
        let Dispatcher { intake, workers, follows_streams, .. } = &mut self.dispatcher;
        intake.budget = Budget::new(settings);
        intake.scheduler.limits = intake.budget.limits;
        intake.tables.end_demotions();
        *follows_streams = subscription.streaming == Streaming::Parallel
            && self.tables_ready.0
            && !subscription.skip_lsn.is_valid()
            && settings.conflict_resolution != Resolution::LastUpdateWins;
        workers.reap()?;
        // With no workers wanted, the host is about to end the session.
        if settings.workers > 0 {
            let shortage =
                workers.resize(settings, intake.budget.queue_bytes, !self.tables_ready.0);
            if workers.size() == 0 {
                return Ok(shortage);
            }
            self.explain(shortage);
        }
        self.dispatcher.recall_followers();
        Ok(None)
    }

    /// Says why there are fewer workers than wanted, in the log only when that is news.
    fn explain(&mut self, shortage: Option<Shortage>) {
        let (running, wanted) = (self.dispatcher.workers.size(), self.view.settings.workers);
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

    /// Takes note of what the workers have done.
    fn observe(&mut self) {
        let Dispatcher { intake, workers, .. } = &mut self.dispatcher;
        for table in workers.busy().filter_map(|worker| workers.slot(worker).take_culprit()) {
            intake.tables.strike(table);
        }
        // In this order, each reading covers the one before it.
        let order = &self.session.slot.order;
        self.dispatcher.collect(order);
        let intake = &mut self.dispatcher.intake;
        intake.progress.settled(order.settled(), order.local_end());
        if intake.progress.awaits_flush() {
            intake.progress.flushed(xact::flushed());
        }
    }

    fn follow_pause(&mut self) {
        let (request, intake) = (self.session.pause_request(), &mut self.dispatcher.intake);
        intake.scheduler.paused = request.is_some();
        let is_drained = intake.progress.last_settled() == intake.scheduler.last_assigned();
        if let Some(request) = request.filter(|_| is_drained) {
            let positions = intake.progress.positions();
            let applied = positions.applied.max(self.start);
            self.session.grant_pause(request, Positions { applied, ..positions });
        }
    }

    fn reply(&mut self, asks_keepalive: bool, now: Instant) {
        self.use_link(|link, dispatcher| {
            let progress = &dispatcher.intake.progress;
            let is_busy = progress.oldest_pending().is_some();
            link.reply(progress.positions(), is_busy, asks_keepalive, now);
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

    fn sleep(&mut self, mut timeout: Duration) {
        let Dispatcher { intake, workers, .. } = &self.dispatcher;
        if workers.busy().any(|worker| workers.slot(worker).turn().is_some()) {
            timeout = timeout.min(watch::INTERVAL);
        }
        if intake.progress.awaits_flush() {
            timeout = timeout.min(xact::wal_writer_delay());
        }
        match self.closed {
            None => self.link.sleep(&self.dispatcher, intake.progress.positions(), timeout),
            Some(_) => wait::wait(WaitEvent::LeaderMain, timeout),
        }
    }
}
