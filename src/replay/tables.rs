//! The local tables of a transaction: which they are, who may change them, and what was done to them.

use pgoutput::{Column, Relation, RelationId};

use super::change::RemoteTable;
use crate::pg::catalog::TableFacts;
use crate::pg::error::{Level, Report};
use crate::pg::subscription::{Readiness, Subscription};
use crate::pg::text::{Text, text};
use crate::pg::transaction::Open;
use crate::pg::{Oid, catalog, context};
use crate::table::{self, Purpose, Target};

/// The log does not have the publisher's own. One will do, since each table is defined as it is opened.
const REMOTE_ID: RelationId = RelationId(1);

/// Locks and opens the local table, provided that `check` lets it pass.
pub fn lock<'x>(
    open: Open<'x>,
    subscription: &Subscription,
    remote: &RemoteTable,
    purpose: Purpose,
    check: impl Fn(Oid),
) -> Target<'x> {
    let check = |relid| {
        if Readiness::of(subscription.oid, relid) == Readiness::Unsubscribed {
            let name = &subscription.name;
            Report::unfit(text![
                "table ",
                remote.spelling,
                " is not in subscription \"",
                name,
                "\""
            ])
            .raise();
        }
        check(relid);
    };
    context::with_scratch_memory(|| {
        // No lock is waited for without the right to it, but only the lock makes the answer last.
        catalog::find_relation(&remote.schema, &remote.name).into_iter().for_each(check);
        table::define(open, &message(remote), None);
        let target = Target::open(open, REMOTE_ID, purpose);
        check(target.relid());
        target
    })
}

fn message(remote: &RemoteTable) -> Vec<u8> {
    let names = Vec::from_iter(remote.columns.iter().map(Text::to_c_string));
    // Values are read by the types of the local columns.
    let columns = remote.columns.iter().zip(&names).map(|(column, name)| Column {
        name,
        in_identity: remote.identity.contains(column),
        type_oid: 0,
        type_modifier: -1,
    });
    let relation = Relation {
        id: REMOTE_ID,
        namespace: &remote.schema.to_c_string(),
        name: &remote.name.to_c_string(),
        full_identity: remote.has_full_identity,
        columns: columns.collect(),
        body: &[],
    };
    relation.to_bytes()
}

pub struct Touched {
    /// Its `table_name` in the log.
    pub spelling: Text,
    /// The same, as it is safe to put into SQL.
    pub name: Text,
    pub relid: Oid,
    /// Those that it had when the transaction was set aside.
    pub files: Vec<Oid>,
    /// The columns that tell its rows apart. There may be none.
    pub key: Vec<Text>,
    is_key_chosen: bool,
    /// Whether a partition, or the table itself, has one. It is known once the key is chosen.
    pub has_deferrable_key: bool,
    /// Whether a row has been given a key that none had.
    pub has_new_keys: bool,
    /// Whether such a key may have had a row when the transaction was set aside. Apply would have
    /// changed that row, and logged nothing.
    pub may_reuse_keys: bool,
    /// Whether a later change may have left no trace, in the rows or in the log.
    pub may_hide_changes: bool,
    /// Whether a row that does not tell its age has been updated or deleted.
    pub has_replaced_in_doubt: bool,
    /// Whether any have been truncated.
    pub has_truncated_in_doubt: bool,
    /// The position of its last TRUNCATE.
    pub truncated_at: Option<u64>,
}

impl Touched {
    pub fn new(remote: &RemoteTable, relid: Oid, files: &[Oid]) -> Self {
        Self {
            spelling: remote.spelling.clone(),
            name: catalog::spelled(relid),
            relid,
            files: files.to_vec(),
            key: Vec::new(),
            is_key_chosen: false,
            has_deferrable_key: false,
            has_new_keys: false,
            may_reuse_keys: false,
            may_hide_changes: false,
            has_replaced_in_doubt: false,
            has_truncated_in_doubt: false,
            truncated_at: None,
        }
    }

    /// Takes the publisher's key, or else the local one, or else the whole row. Call it with the
    /// table locked, for a change that has a row.
    pub fn choose_key(&mut self, remote: &RemoteTable) {
        if std::mem::replace(&mut self.is_key_chosen, true) {
            return;
        }
        let local = |facts: TableFacts| {
            let identity = facts.leaves.first()?.identity.as_ref()?;
            let key = Vec::from_iter(identity.columns.iter().map(|column| text![column.name[..]]));
            let is_sent = |column: &Text| remote.columns.contains(column);
            // The key of a partition tells rows apart only together with what routes them.
            let routing = facts.columns.iter().filter(|it| it.routes && !key.contains(&it.name));
            let key = Vec::from_iter(key.iter().chain(routing.map(|it| &it.name)).cloned());
            key.iter().all(is_sent).then_some(key)
        };
        let has_remote_key = !remote.has_full_identity && !remote.identity.is_empty();
        let facts = (!has_remote_key).then(|| catalog::describe_locked(self.relid, &[])).flatten();
        self.has_deferrable_key = facts.as_ref().is_some_and(TableFacts::has_only_deferrable_key);
        self.key = facts.and_then(local).unwrap_or_else(|| remote.identity.clone());
    }

    /// Whether only the publisher can tell that the transaction has the last word.
    pub fn is_in_doubt(&self) -> bool {
        self.may_hide_changes || self.has_replaced_in_doubt || self.has_truncated_in_doubt
    }

    /// The subject of a sentence about the table.
    pub fn subject(&self) -> Text {
        text!["Table ", self.name]
    }

    /// The subject of a sentence about the row whose key has these values.
    pub fn row(&self, values: &Text) -> Text {
        if self.key.is_empty() {
            return text!["A row of table ", self.name];
        }
        let columns = Text::join(self.key.iter().cloned(), ", ");
        text!["Row (", columns, ")=(", values, ") of table ", self.name]
    }

    pub fn warn_of_unseen_writes(&self) {
        if self.has_replaced_in_doubt || self.has_truncated_in_doubt {
            Report::plain(text![
                "local changes to table ",
                self.name,
                " may have been overwritten"
            ])
            .detail(
                "Its rows no longer tell when they were written, so the replay was checked \
                     against the publisher alone.",
            )
            .log(Level::Warning);
        }
    }
}
