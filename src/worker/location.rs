//! Where in the stream a worker is, for the CONTEXT of whatever it reports.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pgoutput::Xid;

use super::known::RemoteTable;
use crate::pg::text::{Text, text};
use crate::shared::record::Begin;

#[derive(Clone, Default)]
pub struct Location {
    pub transaction: Cell<Begin>,
    /// How many of its changes have been met, with the one under way.
    pub position: Cell<u64>,
    /// The type of the message being applied, if any.
    message: Cell<Option<&'static str>>,
    table: RefCell<Option<Rc<RemoteTable>>>,
    /// The publisher's column whose value is being read.
    pub column: Cell<Option<usize>>,
}

impl Location {
    #[inline]
    pub fn at(&self, message: &'static str, table: Option<&Rc<RemoteTable>>) {
        self.message.set(Some(message));
        self.table.replace(table.cloned());
    }

    pub fn nowhere(&self) {
        self.message.take();
        self.table.take();
        self.column.take();
    }

    pub fn swap(&self, other: &Self) {
        self.transaction.swap(&other.transaction);
        self.message.swap(&other.message);
        self.table.swap(&other.table);
    }

    /// Stock's line, from which users and tools read the LSN to skip.
    pub fn describe(&self, origin: &Text) -> Option<Text> {
        let message = self.message.get()?;
        let mut line = text![
            "processing remote data for replication origin \"",
            origin,
            "\" during message type \"",
            message,
            "\""
        ];
        if let Some(table) = self.table.borrow().as_deref() {
            let relation = table.relation();
            line.push(&text![
                " for replication target relation \"",
                relation.namespace,
                ".",
                relation.name,
                "\""
            ]);
            if let Some(column) = self.column.get() {
                line.push(&text![" column \"", relation.columns[column].name, "\""]);
            }
        }
        let Begin { xid, final_lsn, .. } = self.transaction.get();
        if xid != Xid::INVALID {
            line.push(&text![" in transaction ", xid]);
        }
        if final_lsn.is_valid() {
            line.push(&text![", finished at ", final_lsn]);
        }
        Some(line)
    }
}
