//! Keeps `last_update_wins` right across an `ALTER TABLE` that rewrites a table.
//!
//! The rewritten rows all look freshly written, and the retained dead ones are gone. So the statement
//! gets a transaction ID of its own, by which workers know such rows, and what they could have learned
//! from the old file is [kept beside it](crate::shared::rewrites).

mod net;
mod survey;

use std::cell::RefCell;

use schedule::resolution::Resolution;
use schedule::retention::LocalXid;

use self::survey::Survey;
use crate::pg::alter::{self, Alter, Hooks};
use crate::pg::error::{Level, Report};
use crate::pg::keyed_heap::KeyedHeap;
use crate::pg::subscription::{self, Readiness, Subscription};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, catalog, guc, process, xact};
use crate::settings::Settings;
use crate::shared::rewrites::Rewrite;

thread_local! {
    /// The tables of the innermost statement.
    static WATCHED: RefCell<Vec<Watched>> = const { RefCell::new(Vec::new()) };
}

/// A table that is about to be altered.
struct Watched {
    heap: KeyedHeap,
    /// Those that have it, and resolve conflicts by time.
    subscriptions: Vec<Oid>,
    may_change_key: bool,
    /// Set once its rewrite has begun.
    survey: Option<Survey>,
}

pub fn install() {
    alter::install(Hooks { alter, before_rewrite });
}

fn alter(statement: Alter<'_>) -> bool {
    let is_timed = |subscription: &Oid| {
        Settings::load(*subscription).conflict_resolution == Resolution::LastUpdateWins
            && Subscription::read(*subscription)
                .is_some_and(|it| it.database == process::database())
    };
    if !xact::tracks_commit_timestamps() {
        return false;
    }
    let all = subscription::list_all().into_iter().map(|subscription| subscription.oid);
    let timed = Vec::from_iter(all.filter(is_timed));
    if timed.is_empty() {
        return false;
    }
    let tables = statement.lock_tables().into_iter();
    let watched =
        Vec::from_iter(tables.filter_map(|table| Watched::new(table, &timed, &statement)));
    if watched.is_empty() {
        return false;
    }
    let outer = WATCHED.replace(watched);
    let outcome =
        statement.run_apart(|xid| WATCHED.take().into_iter().for_each(|it| it.finish(xid)));
    WATCHED.set(outer);
    outcome.map_or_else(|error| error.raise(), |()| true)
}

fn before_rewrite(table: Oid) {
    WATCHED.with_borrow_mut(|watched| {
        watched.iter_mut().filter(|it| it.heap.table == table).for_each(Watched::begin);
    });
}

impl Watched {
    fn new(table: Oid, timed: &[Oid], statement: &Alter<'_>) -> Option<Self> {
        let family = [vec![table], catalog::ancestors(table)].concat();
        let has_table = |subscription: &Oid| {
            family.iter().any(|it| Readiness::of(*subscription, *it) != Readiness::Unsubscribed)
        };
        let subscriptions = Vec::from_iter(timed.iter().copied().filter(has_table));
        (!subscriptions.is_empty()).then(|| {
            let heap = KeyedHeap::of(table);
            let may_change_key = heap.column_names().any(|name| statement.names_column(&name));
            Self { heap, subscriptions, may_change_key, survey: None }
        })
    }

    /// What can be refused is refused now, before the rewrite has taken its time.
    fn begin(&mut self) {
        let mut survey = Survey::take(&self.heap, &self.subscriptions, self.may_change_key);
        if survey.is_cut_short {
            let reason = "Too many of its rows have been written lately for their commit times to be \
                          kept in \"maintenance_work_mem\".";
            self.object(&survey, SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, reason);
        }
        if !self.heap.has_types_like(&self.heap.renewed()) {
            self.lose_keys(&mut survey);
        }
        self.survey = Some(survey);
    }

    fn finish(mut self, xid: &dyn Fn() -> LocalXid) {
        let Some(mut survey) = self.survey.take() else { return };
        if survey.newest.is_some() && survey.misses_keys_of(&self.heap) {
            self.lose_keys(&mut survey);
        }
        let (table, count) = (self.heap.table, survey.traces.len());
        let full_xid = xact::full_id(xid()).expect("it is an ordinary ID");
        Rewrite::record(table, full_xid, &self.heap.columns, survey.traces);
        if !survey.is_retained {
            Report::plain(text![
                "table ",
                catalog::spelled(table),
                " was rewritten while no dead rows were retained"
            ])
            .detail("A change that is on its way here may bring a deleted row back.")
            .hint("Compare the nodes with parallel_apply.verify() once they have caught up.")
            .log(Level::Warning);
        }
        if count > 0 {
            Report::plain(text!["keeping the commit times of recently written rows of table ", catalog::spelled(table)])
                .detail(text![
                    "Until the retention horizon has passed this rewrite, changes from the other node are judged by them. Rows: ",
                    count,
                    "."
                ])
                .log(Level::Notice);
        }
    }

    fn lose_keys(&self, survey: &mut Survey) {
        if survey.newest.is_some() {
            let reason = "Its key changes, so the rows that have been written or deleted lately could \
                          not be told from the others.";
            self.object(survey, SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, reason);
        }
        (survey.newest, survey.traces) = (None, Vec::new());
    }

    /// A pair whose apply has stopped for want of this very rewrite needs a way past the refusal.
    fn object(&self, survey: &Survey, code: SqlState, reason: &str) {
        let name = catalog::spelled(self.heap.table);
        let detail = text![
            reason,
            " Under last_update_wins, older changes that are still on their way here would overwrite them."
        ];
        if guc::is_replica_session() {
            return Report::new(
                code,
                text!["the rewrite of table ", name, " may make the nodes differ"],
            )
            .detail(detail)
            .hint("Compare them with parallel_apply.verify() once they have caught up.")
            .log(Level::Warning);
        }
        let newest = survey.newest.expect("there is something to lose");
        Report::new(code, text!["cannot rewrite table ", name, " yet"])
            .detail(detail)
            .hint(what_to_wait_for(newest))
            .raise()
    }
}

fn what_to_wait_for(newest: LocalXid) -> Text {
    let first = match xact::is_own(newest) {
        true => "Commit this transaction's writes to the table by themselves, send further ones",
        false => "Send the writes to the table",
    };
    text![
        first,
        " to the other node, and wait until \"retention_xmin\" in parallel_apply.status has passed transaction ",
        newest.0,
        " and any later one that wrote it."
    ]
}
