//! Describes a conflict for the server log, in PostgreSQL 18's words, for the `conflicts` view, and
//! for the log table.

use pgoutput::Relation;
use schedule::resolution::{ConflictKind, Outcome, Resolution};

use crate::log_table::{Cell, Entry, Heading, Image, Writer};
use crate::pg::error::{Level, Report};
use crate::pg::origin::OriginId;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, compat, privilege, process};
use crate::shared::conflicts::{self, KEY_BYTES, ROW_BYTES};
use crate::shared::record::Begin;
use crate::shared::slot::SubscriptionSlot;
use crate::shared::view::SubscriptionView;
use crate::table::{Clash, Leaf, Row, Stamp};

#[derive(Clone, Copy)]
pub struct Conflict<'t> {
    pub kind: ConflictKind,
    pub outcome: Outcome,
    pub leaf: Leaf<'t>,
    /// What identified the row, for an update or a delete.
    pub search: Option<Row<'t>>,
    pub remote: Option<Row<'t>>,
    pub local: Local<'t>,
}

/// What was found on the subscriber.
#[derive(Clone, Copy)]
pub enum Local<'t> {
    Missing,
    Deleted(Stamp),
    Row(Row<'t>, Stamp),
    Clashes(&'t [Clash<'t>]),
}

impl<'t> Local<'t> {
    fn row(self) -> Option<Row<'t>> {
        match self {
            Self::Missing | Self::Deleted(_) => None,
            Self::Row(row, _) => Some(row),
            Self::Clashes(all) => Some(all[0].holder),
        }
    }

    fn stamp(self, leaf: Leaf<'_>) -> Option<Stamp> {
        match self {
            Self::Missing => None,
            Self::Deleted(stamp) | Self::Row(_, stamp) => Some(stamp),
            Self::Clashes(all) => Some(leaf.stamp(all[0].holder)),
        }
    }
}

/// A conflict in words, which outlast its rows.
pub struct Finding {
    report: Report,
    entry: conflicts::Conflict,
}

impl Finding {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let Self { report, entry } = self;
        let texts =
            [&report.message, &report.detail, &entry.key, &entry.local_row, &entry.remote_row];
        size_of::<Self>() + texts.map(Text::capacity).iter().sum::<usize>()
    }

    /// Returns what the view is to show, once the transaction is sure to commit.
    pub fn log(self, slot: &SubscriptionSlot) -> conflicts::Conflict {
        self.count(slot);
        self.report.log(Level::Log);
        self.entry
    }

    /// Stops apply, with `instead` as the error if given.
    pub fn raise(&self, slot: &SubscriptionSlot, instead: Option<Report>) -> ! {
        self.count(slot);
        conflicts::record_stop(&self.entry);
        instead.as_ref().unwrap_or(&self.report).raise()
    }

    fn count(&self, slot: &SubscriptionSlot) {
        slot.counters.conflicts(self.entry.kind).add(1);
        compat::count_conflict(self.entry.subscription, self.entry.kind);
    }
}

/// A conflict that has ended an attempt. It is written to the log table after the rollback.
pub struct Stop {
    pub heading: Heading<'static>,
    pub entry: Entry<'static>,
}

impl Stop {
    pub fn write(&self, log: &Writer, error: &Report) {
        log.add_stop(&Heading { error: Some(error), ..self.heading }, &self.entry);
    }
}

impl Conflict<'_> {
    /// Whether the change is given up for a local write that was made without knowing of it.
    ///
    /// A change that wins may have overwritten such a write too, or one that the publisher had
    /// long applied. Only the publisher can tell: in the first case it skips that write in turn. So
    /// of two nodes, exactly one counts each loss.
    pub fn is_lost_write(&self, resolution: Resolution) -> bool {
        resolution == Resolution::LastUpdateWins
            && self.outcome == Outcome::Skipped
            && self.local.stamp(self.leaf).is_some_and(|stamp| stamp.is_local())
    }

    /// `sent` is the change, unless that is an insert which has waited in a batch.
    pub fn entry<'a>(&self, relation: &Relation<'_>, sent: Option<pgoutput::Row<'a>>) -> Entry<'a> {
        let image = |row| -> Image<'a> {
            let cell = |value: Text| Cell::Text(Vec::from(value).into());
            self.leaf
                .spell(row)
                .map(|(name, value)| (name, value.map_or(Cell::Null, cell)))
                .collect()
        };
        let entry = match sent {
            Some(sent) => Entry::change(relation, &sent),
            None => Entry::staged_insert(relation, self.remote.map(image).unwrap_or_default()),
        };
        // With `run_as_owner`, the subscription's owner may insert where it cannot read.
        let local = self.local.row().filter(|_| privilege::may_read_all_of(self.leaf.relid()));
        entry.with_local_row(local.map(image))
    }

    pub fn describe(&self, view: &SubscriptionView, transaction: Begin) -> Finding {
        let leaf = self.leaf;
        let stamp = self.local.stamp(leaf);
        let clash = if let Local::Clashes(all) = self.local { all.first() } else { None };
        let row_json =
            |row: Option<Row<'_>>| row.map(|row| leaf.row_json(row, ROW_BYTES)).unwrap_or_default();
        let key = clash
            .map(|clash| clash.holder)
            .or(self.search)
            .map(|row| leaf.key_json(row, clash, KEY_BYTES));
        let entry = conflicts::Conflict {
            subscription: view.subscription.oid,
            detected_at: process::now(),
            relid: leaf.relid(),
            kind: self.kind,
            outcome: self.outcome,
            is_lost_write: self.is_lost_write(view.settings.conflict_resolution),
            remote_lsn: transaction.final_lsn,
            remote_commit_time: transaction.time,
            local_commit_time: stamp.and_then(|stamp| stamp.commit).map(|(time, _)| time),
            key: key.unwrap_or_default(),
            local_row: row_json(self.local.row()),
            remote_row: row_json(self.remote),
        };

        let code = if clash.is_some() {
            SqlState::ERRCODE_UNIQUE_VIOLATION
        } else {
            SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE
        };
        let message = text![
            "conflict detected on relation \"",
            leaf.qualified_name(),
            "\": conflict=",
            self.kind.name()
        ];
        let mut detail = self.detail();
        if view.settings.conflict_resolution != Resolution::Stock && self.outcome != Outcome::Error
        {
            detail.push(&text!["\nThe remote change was ", self.outcome.name(), "."]);
        }
        if entry.is_lost_write {
            detail.push(" It is a lost write: the local one was concurrent.");
        }
        Finding { report: Report::new(code, message).detail(detail), entry }
    }

    fn detail(&self) -> Text {
        let is_update =
            !matches!(self.kind, ConflictKind::DeleteMissing | ConflictKind::DeleteOriginDiffers);
        match self.local {
            Local::Missing => {
                let verb = if is_update { "updated" } else { "deleted" };
                text!["Could not find the row to be ", verb, ".", self.rows(None, None)]
            }
            Local::Deleted(stamp) => {
                text![
                    "The row to be updated was deleted ",
                    by_whom(stamp, "a different origin"),
                    ".",
                    self.rows(None, None)
                ]
            }
            Local::Row(row, stamp) => {
                let (verb, by) = (
                    if is_update { "Updating" } else { "Deleting" },
                    by_whom(stamp, "a different origin"),
                );
                text![verb, " the row that was modified ", by, ".", self.rows(None, Some(row))]
            }
            Local::Clashes(clashes) => clashes.iter().fold(Text::default(), |lines, clash| {
                let (separator, by) = (
                    if lines.is_empty() { "" } else { "\n" },
                    by_whom(self.leaf.stamp(clash.holder), "origin"),
                );
                let rows = self.rows(clash.describe(), Some(clash.holder));
                text![
                    lines,
                    separator,
                    "Key already exists in unique index \"",
                    clash.index.name(),
                    "\", modified ",
                    by,
                    ".",
                    rows
                ]
            }),
        }
    }

    /// A line with those of the rows that the current user may see.
    fn rows(&self, key: Option<Text>, local: Option<Row<'_>>) -> Text {
        let leaf = self.leaf;
        let whole = |row: Option<Row<'_>>| leaf.describe_row(row?);
        let identity = match leaf.has_key() {
            true => ("replica identity", self.search.and_then(|row| leaf.describe_key(row))),
            false => ("replica identity full", whole(self.search)),
        };
        let parts = [
            ("key", key),
            ("existing local row", whole(local)),
            ("remote row", whole(self.remote)),
            identity,
        ];
        let mut line = Text::default();
        for (label, value) in parts.into_iter().filter_map(|(label, value)| Some((label, value?))) {
            line = match line.is_empty() {
                true => text!["\n", label[..1].to_ascii_uppercase(), label[1..], " ", value],
                false => text![line, "; ", label, " ", value],
            };
        }
        if line.is_empty() { line } else { text![line, "."] }
    }
}

fn by_whom(Stamp { xid, commit, .. }: Stamp, other_origin: &str) -> Text {
    let Some((time, origin)) = commit else { return text!["in transaction ", xid.0] };
    let who = match (origin != OriginId::LOCAL).then(|| origin.name()) {
        None => text!["locally"],
        Some(Some(name)) => text!["by ", other_origin, " \"", name, "\""],
        Some(None) => text!["by a non-existent origin"],
    };
    text![who, " in transaction ", xid.0, " at ", time]
}
