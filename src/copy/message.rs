//! What a sync worker and its copy workers tell each other, besides rows.

use crate::pg::Oid;
use crate::pg::copy::Layout;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::shared::record::{Fields, PutFields};

/// The first message to a copy worker. Each later one is the statement of a part.
#[derive(Clone)]
pub struct Setup {
    pub database: Oid,
    pub subscription: Oid,
    pub owner: Oid,
    /// As it was when the sync worker started, like the owner.
    pub run_as_owner: bool,
    pub relid: Oid,
    /// The table's name in messages.
    pub label: Text,
    /// The statements that make a new connection fit to read parts.
    pub preamble: Vec<Text>,
    pub layout: Layout,
}

impl Setup {
    pub fn write(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for oid in [self.database, self.subscription, self.owner, self.relid] {
            out.put_u32(oid.to_u32());
        }
        put_text(&mut out, &self.label);
        for list in [&self.preamble, &self.layout.columns, &self.layout.compressed] {
            out.put_u32(list.len() as u32);
            list.iter().for_each(|text| put_text(&mut out, text));
        }
        out.put_u32(self.layout.is_binary.into()).put_u32(self.run_as_owner.into());
        out
    }

    pub fn read(bytes: &[u8]) -> Self {
        let fields = &mut Fields(bytes);
        let [database, subscription, owner, relid] = [(); 4].map(|()| fields.u32().into());
        let label = take_text(fields);
        let [preamble, columns, compressed] = [(); 3].map(|()| fields.list(take_text));
        let layout = Layout { columns, compressed, is_binary: fields.u32() != 0 };
        let run_as_owner = fields.u32() != 0;
        Self { database, subscription, owner, run_as_owner, relid, label, preamble, layout }
    }
}

/// From a copy worker.
pub enum Note {
    /// It has the snapshot and its locks, and has sent all rows of any part that it was given.
    Idle,
    /// It is about to exit.
    Failed(Box<Report>),
}

impl Note {
    pub fn write(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if let Self::Failed(report) = self {
            out.put_u32(report.code.cast_unsigned());
            let texts = [&report.message, &report.detail, &report.hint, &report.context];
            texts.into_iter().chain(&report.names).for_each(|text| put_text(&mut out, text));
        }
        out
    }

    pub fn read(bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return Self::Idle;
        }
        let fields = &mut Fields(bytes);
        let code = fields.u32().cast_signed();
        let [message, detail, hint, context, names @ ..] = [(); 9].map(|()| take_text(fields));
        Self::Failed(Box::new(Report { code, message, detail, hint, context, names, position: 0 }))
    }
}

fn put_text(out: &mut Vec<u8>, text: &Text) {
    out.put_u32(text.as_bytes().len() as u32).extend_from_slice(text.as_bytes());
}

fn take_text(fields: &mut Fields<'_>) -> Text {
    let len = fields.u32() as usize;
    text![fields.bytes(len)]
}
