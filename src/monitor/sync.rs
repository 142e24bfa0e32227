//! How far the initial copy of each table has got.

use hashbrown::HashMap;

use super::progress::error_message;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};
use crate::shared::copies::{self, CopyStatus, Failure, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncState {
    Waiting,
    Copying,
    Indexing,
    CatchingUp,
    Ready,
}

impl SyncState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Copying => "copying",
            Self::Indexing => "indexing",
            Self::CatchingUp => "catching up",
            Self::Ready => "ready",
        }
    }
}

pub struct SyncStatus {
    pub state: SyncState,
    pub record: Option<CopyStatus>,
}

impl SyncStatus {
    fn new(catalog_state: &Text, record: Option<CopyStatus>) -> Self {
        let state = match (catalog_state.as_bytes(), record.map(|record| record.stage)) {
            (b"r", _) => SyncState::Ready,
            (b"f" | b"s", _) => SyncState::CatchingUp,
            (_, Some(Stage::Copying)) => SyncState::Copying,
            (_, Some(Stage::Indexing)) => SyncState::Indexing,
            (_, Some(Stage::Gone) | None) => SyncState::Waiting,
        };
        Self { state, record }
    }

    /// `None` unless the table has a sync worker.
    pub fn copy_workers(&self) -> Option<usize> {
        self.record.filter(|record| record.stage != Stage::Gone).map(|record| record.workers)
    }

    pub fn failure(&self) -> Option<Failure> {
        self.record?.failure.filter(|_| self.state != SyncState::Ready)
    }

    /// The failure, as the current user may see it.
    pub fn error(&self, subscription: &Subscription) -> Option<Text> {
        let failure = self.failure()?;
        let (message, column) =
            (error_message(subscription, &failure.report()), failure.column.get());
        Some(if column.is_empty() { message } else { text![message, " (column \"", column, "\")"] })
    }
}

pub struct Listed {
    pub relid: Oid,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    pub sync: SyncStatus,
}

/// By name. It takes no table's lock.
pub fn tables(subscription: &Subscription) -> impl Iterator<Item = Listed> {
    let listed = query::rows(text![
        "SELECT srrelid, srrelid::regclass::text, srsubstate FROM pg_subscription_rel
         WHERE srsubid = ",
        subscription.oid.to_u32(),
        " ORDER BY 2"
    ]);
    let mut records: HashMap<_, _> =
        copies::of(subscription.oid).map(|record| (record.relid, record)).collect();
    listed.into_iter().map(move |[relid, name, state]| {
        let relid = query::oid(&relid);
        Listed { relid, name, sync: SyncStatus::new(&state, records.remove(&relid)) }
    })
}

/// How many tables are ready, and how many there are.
pub fn ready_and_total(subscription: &Subscription) -> (usize, usize) {
    let counts = query::rows(text![
        "SELECT count(*) FILTER (WHERE srsubstate = 'r'), count(*) FROM pg_subscription_rel
         WHERE srsubid = ",
        subscription.oid.to_u32()
    ]);
    counts[0].each_ref().map(|count| query::number(count).unwrap_or_default()).into()
}
