//! The sequences of either side, and where the publisher's stand.

use hashbrown::HashMap;

use super::supply::Supply;
use super::target::Definition;
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::sequence::Position;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, fresh};
use crate::publisher::session::{Failure, Session, invalid_answer};

/// How many sequences one transaction on the publisher reads, and so locks.
const BATCH: usize = 100;

/// It locks no sequence.
const LIST: &str = "
    SELECT c.oid, n.nspname, c.relname, s.seqstart, s.seqincrement,
           CASE WHEN s.seqincrement > 0 THEN s.seqmin ELSE s.seqmax END,
           CASE WHEN s.seqincrement > 0 THEN s.seqmax ELSE s.seqmin END, s.seqcycle,
           has_sequence_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'),
           has_sequence_privilege(c.oid, 'SELECT, USAGE'), has_sequence_privilege(c.oid, 'UPDATE'),
           pg_has_role(c.relowner, 'USAGE')
    FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relpersistence <> 't' ORDER BY n.nspname, c.relname";

pub struct Listed {
    pub oid: Oid,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    pub definition: Definition,
    may_select: bool,
    /// Whether `pg_sequences` would show its value.
    may_see: bool,
    pub may_set: bool,
    pub is_owned: bool,
}

impl Listed {
    pub fn local() -> Vec<Self> {
        let read = |row| Self::read(row).expect("the catalog holds numbers");
        fresh::rows(LIST).into_iter().map(read).collect()
    }

    pub fn remote(session: &mut Session) -> Result<Vec<Self>, Failure> {
        let read = |row| Self::read(row).ok_or_else(invalid_answer);
        session.rows(LIST)?.into_iter().map(read).collect()
    }

    pub fn by_oid(all: Vec<Self>) -> HashMap<Oid, Self> {
        all.into_iter().map(|listed| (listed.oid, listed)).collect()
    }

    pub fn supply(&self, position: Option<Position>) -> Supply {
        Supply { definition: self.definition, position }
    }

    fn read(row: [Text; 12]) -> Option<Self> {
        let [oid, schema, name, start, increment, origin, limit, flags @ ..] = row;
        let [cycles, may_select, may_see, may_set, is_owned] = flags.each_ref().map(is_true);
        Some(Self {
            oid: query::oid(&oid),
            name: text![query::identifier(&schema), ".", query::identifier(&name)],
            definition: Definition {
                start: query::number(&start)?,
                increment: query::number(&increment)?,
                origin: query::number(&origin)?,
                limit: query::number(&limit)?,
                cycles,
            },
            may_select,
            may_see,
            may_set,
            is_owned,
        })
    }

    /// A statement for its value, which is NULL if the role cannot tell.
    fn question(&self) -> Text {
        match (self.may_select, self.may_see) {
            (true, _) => text!["SELECT last_value, is_called FROM ", self.name],
            // This hides the value of one that is not called, which `setval` may have put anywhere.
            (_, true) => text!["SELECT pg_sequence_last_value(", self.oid.to_u32(), "), true"],
            _ => text!["SELECT NULL, NULL"],
        }
    }

    fn unreadable(&self) -> Failure {
        let message = text!["permission denied for sequence ", self.name, " on the publisher"];
        Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
            .hint("Grant the subscription's role SELECT on the sequence, and USAGE on its schema.")
            .into()
    }
}

/// Those of the publisher's `sequences`, in their order.
pub fn positions(session: &mut Session, sequences: &[Listed]) -> Result<Vec<Position>, Failure> {
    let known = sequences.iter().zip(known_positions(session, sequences)?);
    known.map(|(sequence, position)| position.ok_or_else(|| sequence.unreadable())).collect()
}

/// The same, with `None` for each that the role may not read.
pub fn known_positions(
    session: &mut Session,
    sequences: &[Listed],
) -> Result<Vec<Option<Position>>, Failure> {
    let mut positions = Vec::with_capacity(sequences.len());
    for batch in sequences.chunks(BATCH) {
        let rows = session.rows(Text::join(batch.iter().map(Listed::question), ";"))?;
        if rows.len() != batch.len() {
            return Err(invalid_answer());
        }
        positions.extend(rows.iter().map(|[last_value, is_called]| {
            Some(Position { last_value: query::number(last_value)?, is_called: is_true(is_called) })
        }));
    }
    Ok(positions)
}
