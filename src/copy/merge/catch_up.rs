//! Makes way for the changes that stock's sync worker catches up with.
//!
//! The publisher may give a row a key that only this node had at the time of the merge. Stock would fail
//! on that for ever. The publisher's write is the later, so the local row is deleted just before it.

use std::cell::{Cell, RefCell};

use pgoutput::{Change, Frame, Message, RelationId, Scanner, Tuple};

use crate::pg::copy;
use crate::pg::copy::sync_worker::SyncWorker;
use crate::pg::text::Text;
use crate::pg::transaction::{Snapshot, UserSwitch};
use crate::table::{Incoming, Purpose, Side, Table, Target};

struct Stream {
    scanner: Scanner,
    schema: Text,
    table: Text,
    /// The publisher's ID of the table, once that has been sent.
    relation: Option<RelationId>,
    /// Whether stock is to skip the open transaction.
    is_skipped: bool,
}

thread_local! {
    static STREAM: RefCell<Option<Stream>> = const { RefCell::new(None) };
}

/// Call it in a transaction.
pub fn begin(worker: SyncWorker) {
    let (schema, table) =
        copy::Table::open(worker.relid, false, |table| (table.schema(), table.name()));
    let scanner = Scanner::default();
    STREAM.set(Some(Stream { scanner, schema, table, relation: None, is_skipped: false }));
}

/// Looks at a message that stock is about to apply. What is wrong with one is for stock to say.
pub fn preview(worker: SyncWorker, message: &[u8]) {
    let Ok(Frame::Data { payload, .. }) = Frame::parse(message) else { return };
    let change = STREAM.with_borrow_mut(|stream| stream.as_mut()?.follow(worker, payload));
    match change.map(|change| (change.relation, change.row)) {
        Some((relation, pgoutput::Row::Insert { new })) => make_way(worker, relation, None, new),
        Some((relation, pgoutput::Row::Update { old: old @ Some(_), new })) => {
            make_way(worker, relation, old, new);
        }
        _ => {}
    }
}

impl Stream {
    /// The change in a message, if stock will apply it.
    fn follow<'m>(&mut self, worker: SyncWorker, payload: &'m [u8]) -> Option<Change<'m>> {
        match self.scanner.scan(payload).ok()? {
            Message::Begin { final_lsn, .. } => self.is_skipped = final_lsn == worker.skip_lsn(),
            Message::Relation(relation) => {
                self.relation.take_if(|known| *known == relation.id);
                if relation.namespace.to_bytes() == self.schema.as_bytes()
                    && relation.name.to_bytes() == self.table.as_bytes()
                {
                    self.relation = Some(relation.id);
                }
            }
            Message::Change { change, .. } if !self.is_skipped => {
                return Some(change).filter(|change| Some(change.relation) == self.relation);
            }
            _ => {}
        }
        None
    }
}

fn make_way(worker: SyncWorker, relation: RelationId, old: Option<Tuple<'_>>, new: Tuple<'_>) {
    worker.in_apply_transaction(|open| {
        let snapshot = Snapshot::take(open);
        let target = Target::open(open, relation, Purpose::Rows);
        let as_table_owner = !worker.read_subscription().run_as_owner;
        let switch = as_table_owner.then(|| UserSwitch::to(target.owner(), open));
        let table = Table::open(target, None);
        delete_holder(&table, old, new);
        table.close();
        switch.into_iter().for_each(UserSwitch::end);
        snapshot.release();
    });
}

fn delete_holder(table: &Table<'_>, old: Option<Tuple<'_>>, new: Tuple<'_>) {
    let aim = |side, incoming| {
        let row = table.decode(side, incoming, &Cell::new(None));
        let leaf = table.route(row);
        (leaf, leaf.convert(side, row))
    };
    let updated = old.map(|old| {
        let (leaf, row) = aim(Side::Old, old.into());
        leaf.key_holder(row).map(|found| (leaf.relid(), found.place()))
    });
    // Stock skips the update of a row that is missing.
    if updated == Some(None) {
        return;
    }
    let (leaf, row) = aim(Side::New, Incoming { tuple: new, spare: old });
    // Only stock's own insert will show which key the row gets.
    if old.is_none() && leaf.has_triggers_before_inserts() {
        return;
    }
    while let Some(holder) = leaf.key_holder(row) {
        let is_updated = updated.flatten() == Some((leaf.relid(), holder.place()));
        if is_updated || (leaf.lock(holder) && leaf.delete(holder)) {
            break;
        }
    }
}
