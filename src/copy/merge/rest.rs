//! The local rows that the publisher lacks.
//!
//! They stay, unless the publisher is known to have copied them from here. Then it has deleted them
//! since, as it can between the end of its own copy and the snapshot of this one.

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::retention::LocalXid;

use crate::pg::cursor::Cursor;
use crate::pg::executor::Place;
use crate::pg::origin::{self, OriginId};
use crate::pg::statement::{Argument, Statement};
use crate::pg::text::{Text, text};
use crate::pg::transaction::Open;
use crate::pg::{Oid, catalog, guc, query, xact};

/// The local rows that the publisher has too: a word for each leaf, page and run of 64 items.
#[derive(Default)]
pub struct Matched(HashMap<(Oid, u32, u16), u64>);

impl Matched {
    pub fn add(&mut self, leaf: Oid, place: Place) {
        let (page, item) = place.page_and_item();
        *self.0.entry((leaf, page, item / 64)).or_default() |= 1 << (item % 64);
    }

    fn has(&self, leaf: Oid, (page, item): (u32, u16)) -> bool {
        self.0.get(&(leaf, page, item / 64)).is_some_and(|word| word >> (item % 64) & 1 != 0)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub kept: u64,
    pub deleted: u64,
}

/// The publisher has had each row that was written by `copied_at`.
pub fn sweep(
    open: Open<'_>,
    table: Oid,
    matched: &Matched,
    copied_at: Option<Timestamp>,
) -> Counts {
    let only = if catalog::members(table) == [table] { "ONLY " } else { "" };
    let source = text![only, catalog::spelled(table)];
    let (mut counts, mut delete) = (Counts::default(), None);
    guc::with_safe_search_path(|| {
        let mut rows = Cursor::open(open, text!["SELECT tableoid, ctid, xmin FROM ", source]);
        while let Some([leaf, place, xmin]) = rows.next(|row| row.map(|field| field.text())) {
            let writer = LocalXid(query::number(&xmin).expect("a row has an xmin"));
            if xact::is_own(writer) || matched.has(query::oid(&leaf), page_and_item(&place)) {
                continue;
            }
            // What another subscription wrote has the time of its source, and is not sent on.
            let was_copied = |copied_at| {
                let commit = origin::commit_of(writer);
                commit.is_none_or(|(time, by)| by == OriginId::LOCAL && time <= copied_at)
            };
            if !copied_at.is_some_and(was_copied) {
                counts.kept += 1;
                continue;
            }
            let delete = delete.get_or_insert_with(|| {
                let sql = text!["DELETE FROM ", source, " WHERE tableoid = $1 AND ctid = $2"];
                Statement::prepare(sql, ["oid", "tid"].map(catalog::find_type).into())
            });
            counts.deleted += delete.run(&[leaf, place].map(Argument::Literal));
        }
    });
    counts
}

fn page_and_item(ctid: &Text) -> (u32, u16) {
    let read = || {
        let numbers = str::from_utf8(ctid.as_bytes()).ok()?.trim_matches(['(', ')']);
        let (page, item) = numbers.split_once(',')?;
        page.parse().ok().zip(item.parse().ok())
    };
    read().expect("a ctid is printed as two numbers")
}
