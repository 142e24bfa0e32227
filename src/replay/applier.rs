//! Goes through the changes of a transaction, with one table open at a time.

use std::cell::Cell;

use hashbrown::HashMap;
use pgoutput::OwnedTuple;
use schedule::resolution::Resolution;
use schedule::retention::LocalXid;

use super::age::{Age, Ages};
use super::change::{self, Action, Change, Dropped, RemoteTable};
use super::refusal::Objections;
use super::rows::RowWriter;
use super::stored::{Header, Stored};
use super::tables::{self, Touched};
use crate::pg::cursor::Cursor;
use crate::pg::privilege::{self, Right};
use crate::pg::resync::Locked;
use crate::pg::text::{Text, text};
use crate::pg::transaction::{Open, Snapshot, UserSwitch};
use crate::pg::{Oid, context, error, memory, query};
use crate::settings::Settings;
use crate::table::{self, Incoming, Leaf, Purpose, Stamp, Table, Target};

/// After this many changes the executor state is made afresh, which frees whatever it has leaked.
const MAX_CHANGES: u32 = 1 << 12;

/// The same after this many partitions, each of which may pin buffers.
const MAX_LEAVES: usize = 32;

pub struct Applier<'x, 's> {
    open: Open<'x>,
    stored: &'s Stored<'s>,
    header: &'s Header,
    caller: Oid,
    /// `None` with `overwrite`.
    ages: Option<Ages>,
    /// In the order in which they were first met.
    touched: Vec<Touched>,
    /// Where in those each `table_name` is.
    places: HashMap<Text, usize>,
    current: Option<OpenTable<'x>>,
    /// Whether this is the second pass, which only [settles keys](RowWriter::settle_key).
    is_settling_keys: bool,
}

/// With the snapshot and the user under which it is written.
struct OpenTable<'x> {
    remote: RemoteTable,
    right: Right,
    place: usize,
    table: Table<'x>,
    changes: u32,
    snapshot: Snapshot<'x>,
    user: Option<UserSwitch<'x>>,
}

impl<'x, 's> Applier<'x, 's> {
    pub fn new(
        open: Open<'x>,
        stored: &'s Stored<'s>,
        header: &'s Header,
        caller: Oid,
        overwrite: bool,
    ) -> Self {
        let ages = (!overwrite).then(|| Ages::new(open, stored, header));
        let (touched, places, current) = Default::default();
        Self {
            open,
            stored,
            header,
            caller,
            ages,
            touched,
            places,
            current,
            is_settling_keys: false,
        }
    }

    pub fn run(mut self, objections: &mut Objections<'s>) -> Vec<Touched> {
        self.pass(objections);
        let resolution = Settings::load(self.stored.log.subscription().oid).conflict_resolution;
        if resolution == Resolution::LastUpdateWins
            && self.touched.iter().any(|table| table.has_deferrable_key)
        {
            self.is_settling_keys = true;
            self.pass(objections);
        }
        self.touched
    }

    fn pass(&mut self, objections: &mut Objections<'s>) {
        let (stored, log) = (self.stored, self.stored.log);
        let sql = text![
            "SELECT ",
            change::COLUMNS,
            " FROM ",
            log.name,
            " WHERE ",
            stored.rows(),
            " ORDER BY \"position\""
        ];
        let mut rows = log.as_owner(|| Cursor::open(self.open, sql));
        let (mut positions, mut dropped) = (1.., Dropped::default());
        let changes = std::iter::from_fn(|| {
            memory::check();
            let change = rows.next(|fields| Change::read(fields, &mut dropped));
            let found = change.as_ref().map_or(self.header.changes + 1, |change| change.position);
            if positions.next() != Some(found) {
                stored.refuse_as_partial("Its rows were changed meanwhile.");
            }
            change
        });
        let mut changes = changes.peekable();
        while let Some(change) = changes.next() {
            let column = Cell::new(None);
            let describe = || Some(describe(stored, &change, column.get()));
            error::with_context(describe, || match change.action {
                _ if self.is_settling_keys && !self.may_share_key(&change) => {}
                // Tables that refer to each other can only be truncated together.
                Action::Truncate { restart_identity } => {
                    let is_alike = |next: &Change| matches!(next.action, Action::Truncate { restart_identity: it } if it == restart_identity);
                    let rest = Vec::from_iter(std::iter::from_fn(|| changes.next_if(is_alike)));
                    self.truncate([&change].into_iter().chain(&rest), restart_identity, objections);
                }
                _ => self.write(&change, &column, objections),
            });
        }
        self.close();
    }

    fn may_share_key(&self, change: &Change) -> bool {
        matches!(change.action, Action::Insert { .. } | Action::Update { .. })
            && self.touched[self.places[&change.table.spelling]].has_deferrable_key
    }

    fn write(
        &mut self,
        change: &Change,
        column: &Cell<Option<usize>>,
        objections: &mut Objections<'s>,
    ) {
        // When the publisher's row is to win, the local row's value of a column will not do.
        let overwrite = self.ages.is_none();
        let (right, update) = match &change.action {
            Action::Update { old, new } => {
                let spare = old.as_ref().filter(|_| overwrite).map(OwnedTuple::as_tuple);
                (Right::Update, Some(Incoming { tuple: new.as_tuple(), spare }))
            }
            Action::Insert { .. } => (Right::Insert, None),
            _ => (Right::Delete, None),
        };
        let suits = |open: &OpenTable<'_>| {
            (&open.remote, open.right) == (&change.table, right)
                && update.is_none_or(|it| open.table.suits(it))
        };
        if !self.current.as_ref().is_some_and(suits) {
            self.close();
            self.current = Some(self.open_table(change, right));
        }
        let open = self.current.as_mut().expect("a table is open");
        let mut writer = RowWriter {
            stored: self.stored,
            change,
            table: &open.table,
            touched: &mut self.touched[open.place],
            ages: self.ages.as_ref(),
            objections,
            caller: self.caller,
            column,
        };
        match (&change.action, update) {
            (Action::Insert { new }, _) if self.is_settling_keys => {
                writer.settle_key(new.as_tuple().into())
            }
            (Action::Update { old, new }, _) if self.is_settling_keys => {
                let spare = old.as_ref().map(OwnedTuple::as_tuple);
                writer.settle_key(Incoming { tuple: new.as_tuple(), spare })
            }
            (Action::Insert { new }, _) => writer.insert(new.as_tuple().into()),
            (Action::Update { old, .. }, Some(new)) => {
                writer.update(old.as_ref().map(OwnedTuple::as_tuple), new)
            }
            (Action::Delete { old }, _) => writer.delete(old.as_tuple()),
            _ => unreachable!("the change has a row"),
        }
        open.table.end_change();
        open.changes += 1;
        // Each change is a statement, at the end of which its AFTER triggers fire.
        if open.changes == MAX_CHANGES
            || open.table.leaf_count() > MAX_LEAVES
            || open.table.leaves().any(Leaf::has_triggers)
        {
            self.close();
        }
    }

    fn open_table(&mut self, change: &Change, right: Right) -> OpenTable<'x> {
        let (target, place) = self.lock(change, right);
        self.touched[place].choose_key(&change.table);
        let snapshot = Snapshot::take(self.open);
        let as_table_owner = !self.stored.log.subscription().run_as_owner;
        let user = as_table_owner.then(|| UserSwitch::to(target.owner(), self.open));
        let (remote, table) = (change.table.clone(), Table::open(target, None));
        OpenTable { remote, right, place, table, changes: 0, snapshot, user }
    }

    fn close(&mut self) {
        if let Some(OpenTable { table, snapshot, user, .. }) = self.current.take() {
            table.close();
            user.into_iter().for_each(UserSwitch::end);
            snapshot.release();
        }
    }

    /// Returns the table with its place among those touched.
    fn lock(&mut self, change: &Change, right: Right) -> (Target<'x>, usize) {
        let (remote, subscription) = (&change.table, self.stored.log.subscription());
        let purpose = if right == Right::Truncate { Purpose::Truncate } else { Purpose::Rows };
        let check = |relid| privilege::require_right(self.caller, relid, right);
        let target = tables::lock(self.open, subscription, remote, purpose, check);
        let place = *self.places.entry(remote.spelling.clone()).or_insert_with(|| {
            let mut table = Touched::new(remote, target.relid(), &change.local_files);
            table.may_reuse_keys = self.header.has_met_duplicate;
            table.may_hide_changes =
                self.ages.as_ref().is_some_and(|ages| !ages.has_kept_file(&table, table.relid));
            self.touched.push(table);
            self.touched.len() - 1
        });
        (target, place)
    }

    fn truncate<'c>(
        &mut self,
        changes: impl Iterator<Item = &'c Change>,
        restart_identity: bool,
        objections: &mut Objections<'s>,
    ) {
        self.close();
        let targets = Vec::from_iter(changes.map(|change| {
            let (target, place) = self.lock(change, Right::Truncate);
            let table = &mut self.touched[place];
            (table.truncated_at, table.may_reuse_keys) = (Some(change.position), true);
            let locked = context::with_scratch_memory(|| Locked::acquire(table.relid));
            target.require_unused(locked.leaves());
            if let Some(ages) = &self.ages {
                judge_all_rows(self.open, table, locked.leaves(), ages, objections);
            }
            target
        }));
        let as_table_owner = !self.stored.log.subscription().run_as_owner;
        let snapshot = Snapshot::take(self.open);
        table::truncate(&snapshot, targets, restart_identity, as_table_owner);
        snapshot.release();
    }
}

/// Objects if a table that is about to be truncated has a row that is newer than the transaction.
fn judge_all_rows(
    open: Open<'_>,
    table: &mut Touched,
    leaves: &[Oid],
    ages: &Ages,
    objections: &mut Objections<'_>,
) {
    for &leaf in leaves {
        let mut writers = privilege::as_reader_of(leaf, |name| {
            Cursor::open(open, text!["SELECT DISTINCT xmin FROM ", name])
        });
        while let Some(xid) =
            writers.next(|[xid]| query::number(&xid.text())).flatten().map(LocalXid)
        {
            match ages.of(table, leaf, Stamp::of_write(xid)) {
                Age::Older => {}
                Age::Newer(reason) => {
                    let predicate = text!["is to be truncated, and has a row that ", reason];
                    objections.add(table.subject(), predicate);
                    writers.close();
                }
                Age::Unknown => table.has_truncated_in_doubt = true,
            }
        }
    }
}

/// The line of CONTEXT.
fn describe(stored: &Stored<'_>, change: &Change, column: Option<usize>) -> Text {
    let column = column.and_then(|column| change.table.columns.get(column));
    text![
        "replaying ",
        change.operation(),
        " on table ",
        change.table.spelling,
        column.map(|name| text![", column \"", name, "\""]).unwrap_or_default(),
        ", at position ",
        change.position,
        " of ",
        stored.name()
    ]
}
