//! The worker's way into its subscription's log table.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use schedule::failure::ErrorKind;

use crate::log_table::{LogTable, Writer};
use crate::pg::error::Report;
use crate::pg::invalidation::{Source, Topic, Validity};
use crate::pg::locks;
use crate::pg::subscription::Subscription;
use crate::pg::text::text;
use crate::settings::Settings;
use crate::shared::view::SubscriptionView;

/// That of a subscription which had a log when the worker last read its options.
pub struct Logbook {
    subscription: Subscription,
    kept: RefCell<Option<(Rc<Writer>, Validity)>>,
    /// It stays set if an error is raised meanwhile.
    in_use: Cell<Option<Rc<Writer>>>,
}

impl Logbook {
    pub fn of(view: &SubscriptionView) -> Option<Rc<Self>> {
        view.settings.log_table.as_ref()?;
        let (subscription, (kept, in_use)) = (view.subscription.clone(), Default::default());
        Some(Rc::new(Self { subscription, kept, in_use }))
    }

    /// Locks the log until the transaction ends, unless the option has just been reset. It raises an
    /// error if the table is unfit.
    pub fn open(&self) -> Option<Rc<Writer>> {
        self.current().inspect(|writer| locks::lock_for_writing(writer.log.relid));
        self.current().or_else(|| {
            let mut validity = Validity::begin();
            // One commit may have named a new log, and dropped the old.
            let option = Settings::load(self.subscription.oid).log_table?;
            let log = LogTable::open(&self.subscription, &option);
            validity.depend_on([Topic::Subscription, Topic::Privileges].map(Source::Topic));
            validity.depend_on([Source::Relation(log.relid)]);
            let writer = Rc::new(Writer::new(log));
            self.kept.replace(Some((Rc::clone(&writer), validity)));
            Some(writer)
        })
    }

    /// Raises an error if the log is unfit, which had better not come to light only when it is needed.
    /// It takes a lock only if that may have changed.
    #[inline]
    pub fn check(&self) {
        if self.current().is_none() {
            self.open();
        }
    }

    /// Runs `body` on the log as it is now, if there is one.
    pub fn with<T>(&self, body: impl FnOnce(&Writer) -> T) -> Option<T> {
        self.open().map(|writer| self.using(&writer, body))
    }

    /// Runs `body` on a log that this transaction has opened.
    pub fn using<T>(&self, writer: &Rc<Writer>, body: impl FnOnce(&Writer) -> T) -> T {
        self.in_use.set(Some(Rc::clone(writer)));
        let result = body(writer);
        self.in_use.set(None);
        result
    }

    /// Call it with each error. One that the log has raised says nothing of the transaction's data.
    pub fn explain(&self, error: Box<Report>) -> Box<Report> {
        let is_retried = matches!(error.kind(), ErrorKind::Interrupt | ErrorKind::Deadlock);
        let Some(writer) = self.in_use.take().filter(|_| !is_retried) else { return error };
        let reason = Report::unfit(text![error.message, " (SQLSTATE ", error.sql_state(), ")"]);
        let report = reason.as_reason_for(text!["could not write to log table ", writer.log.name]);
        Report { context: error.context, ..report }.into()
    }

    #[inline]
    fn current(&self) -> Option<Rc<Writer>> {
        let kept = self.kept.borrow();
        kept.as_ref().filter(|(_, validity)| validity.is_current()).map(|(kept, _)| Rc::clone(kept))
    }
}
