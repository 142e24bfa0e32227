//! Finds a subscription's log, and checks that it is fit to keep what must not be lost.

use pgoutput::Lsn;

use super::layout::{COLUMNS, UNSETTLED};
use crate::pg::catalog::{self, PlainTable};
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, encoding, fresh, locks, privilege, query};

const ANOTHER: &str = "To start a new log, call parallel_apply.create_log(). To go on without one, \
    reset the options \"on_error\" and \"log_table\".";

#[derive(Clone)]
pub struct LogTable {
    pub relid: Oid,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    pub(super) subscription: Subscription,
}

impl LogTable {
    /// `option` is the value of `log_table`. It takes no lock on the table.
    pub fn find(subscription: &Subscription, option: &str) -> Result<Self, Box<Report>> {
        let spelling = encoding::from_utf8(option);
        let subject = text!["log table ", spelling, " of subscription \"", subscription.name, "\""];
        let Some(relid) = catalog::find_qualified(&spelling) else {
            let message = text![subject, " does not exist"];
            return Err(Report::new(SqlState::ERRCODE_UNDEFINED_TABLE, message)
                .hint(ANOTHER)
                .into());
        };
        let log = Self { relid, name: catalog::spelled(relid), subscription: subscription.clone() };
        log.defect().map_or(Ok(log), |defect| {
            Err(Report { message: text![subject, " ", defect.message], ..defect }.into())
        })
    }

    /// As [`find`](Self::find), but it keeps the table from being altered, and raises any error.
    pub fn open(subscription: &Subscription, option: &str) -> Self {
        let (spelling, mut locked) = (encoding::from_utf8(option), None);
        // The name may be another table's by the time that the lock is granted.
        while let Some(relid) = catalog::find_qualified(&spelling).filter(|id| Some(*id) != locked)
        {
            locks::lock_for_writing(relid);
            locked = Some(relid);
        }
        Self::find(subscription, option).unwrap_or_else(|problem| problem.raise())
    }

    /// The message is the rest of a sentence about the table.
    fn defect(&self) -> Option<Report> {
        let Some(PlainTable { owner, columns }) = PlainTable::read(self.relid) else {
            let message = "is not an ordinary table that survives a crash";
            return Some(Report::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message).hint(ANOTHER));
        };
        let user = self.subscription.owner;
        // Its owner can read it, and can attach code to it that `user` would run.
        if !privilege::has_privileges_of(owner, user)
            || !privilege::may_keep_rows_in(self.relid, user)
        {
            let role = query::identifier(&privilege::role_name(user));
            let message = "is not at the disposal of the subscription's owner";
            return Some(Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message).hint(
                text![
                    "Run ALTER TABLE ",
                    self.name,
                    " OWNER TO ",
                    role,
                    ". That role must be able to select, insert and update all its rows."
                ],
            ));
        }
        let (name, type_name) = COLUMNS.into_iter().find(|(name, type_name)| {
            !columns.contains(&(text![name], catalog::find_type(type_name)))
        })?;
        let message = text!["has no column \"", name, "\" of type ", type_name];
        Some(Report::unfit(message).hint(text!["Put the column back. ", ANOTHER]))
    }

    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    /// An SQL condition for the subscription's rows. A rename keeps its OID, and a dump its name.
    pub fn own_rows(&self) -> Text {
        text![
            "(subid = ",
            self.subscription.oid.to_u32(),
            "::oid OR subname = ",
            query::literal(&self.subscription.name),
            " AND subid NOT IN (SELECT oid FROM pg_subscription))"
        ]
    }

    /// Runs `body` as the subscription's owner, as all SQL on the log must be.
    pub fn as_owner<T>(&self, body: impl FnOnce() -> T) -> T {
        privilege::as_role(self.subscription.owner, body)
    }

    /// It waits for a lock on the table.
    pub fn unsettled(&self) -> Option<Unsettled> {
        let sql = text![
            "SELECT count(*), min(finish_lsn) - '0/0', date_trunc('second', min(logged_at)) FROM ",
            self.name,
            " WHERE ",
            UNSETTLED,
            " AND ",
            self.own_rows()
        ];
        let [count, oldest, since] = self.as_owner(|| fresh::rows(sql)).pop()?;
        let count = query::number(&count).filter(|count| *count > 0)?;
        Some(Unsettled { count, oldest: Lsn(query::number(&oldest).unwrap_or_default()), since })
    }
}

/// The transactions that are neither replayed nor discarded, if there are any.
pub struct Unsettled {
    pub count: u64,
    pub oldest: Lsn,
    /// When the first was set aside.
    pub since: Text,
}

impl Unsettled {
    /// Such as `2 transactions`.
    pub fn amount(&self) -> Text {
        text![self.count, if self.count == 1 { " transaction" } else { " transactions" }]
    }
}
