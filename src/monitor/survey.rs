//! A look at a log for callers that must neither fail nor wait, and need not be able to read it.

use super::progress::error_message;
use crate::log_table::{LogTable, Unsettled};
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::text;
use crate::pg::{SqlState, catalog, encoding, inspection};
use crate::settings::Settings;

pub enum Survey {
    /// The subscription has no log.
    Absent,
    /// Another session is altering the log, or waiting to.
    Locked,
    /// The message is a lower-case clause.
    Unfit(Box<Report>),
    Read(Box<LogTable>, Option<Unsettled>),
}

impl Survey {
    /// `option` is the value of `log_table`. It leaves no lock behind.
    pub fn of(subscription: &Subscription, option: Option<&str>) -> Self {
        let Some(option) = option else { return Self::Absent };
        let outcome = inspection::inspect(|inspection| {
            inspection.set(c"lock_timeout", c"1ms");
            match LogTable::find(subscription, option) {
                Err(problem) => Self::Unfit(problem),
                Ok(log) if !catalog::try_lock_for_query(log.relid) => Self::Locked,
                Ok(log) => {
                    let unsettled = log.unsettled();
                    Self::Read(log.into(), unsettled)
                }
            }
        });
        outcome.unwrap_or_else(|error| {
            if error.is(SqlState::ERRCODE_QUERY_CANCELED) {
                error.raise();
            }
            if error.is(SqlState::ERRCODE_LOCK_NOT_AVAILABLE) {
                return Self::Locked;
            }
            let (table, name) = (encoding::shown(option), &subscription.name);
            let subject = text!["log table ", table, " of subscription \"", name, "\""];
            let reason = error_message(subscription, &error);
            let problem = Report::unfit(text![subject, " cannot be read: ", reason]);
            Self::Unfit(problem.hint("The subscription's owner must be able to query it.").into())
        })
    }

    /// That of the log which the subscription has now.
    pub fn now(subscription: &Subscription) -> Self {
        Self::of(subscription, Settings::load(subscription.oid).log_table.as_deref())
    }

    /// How many transactions are unsettled, if that is known.
    pub fn count(&self) -> Option<u64> {
        match self {
            Self::Absent | Self::Read(_, None) => Some(0),
            Self::Read(_, Some(unsettled)) => Some(unsettled.count),
            Self::Locked | Self::Unfit(_) => None,
        }
    }
}
