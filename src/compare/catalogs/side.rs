//! Either server, as something that answers queries on its catalog.

use std::time::{Duration, Instant};

use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, query};
use crate::publisher::session::{Failure, Session};

/// How long the publisher may take to accept a connection, and over each answer.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub(super) trait Side {
    fn ask<const N: usize>(&mut self, sql: Text) -> Result<Vec<[Text; N]>, Failure>;
}

pub(super) struct Here;

impl Side for Here {
    fn ask<const N: usize>(&mut self, sql: Text) -> Result<Vec<[Text; N]>, Failure> {
        Ok(query::rows(sql))
    }
}

impl Side for Session {
    fn ask<const N: usize>(&mut self, sql: Text) -> Result<Vec<[Text; N]>, Failure> {
        self.deadline = Some(Instant::now() + PATIENCE);
        self.rows(sql)
    }
}

/// What ties an object on one side to its counterpart on the other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub schema: Text,
    pub name: Text,
}

impl Name {
    /// As SQL must spell it.
    pub fn spelled(&self) -> Text {
        text![query::identifier(&self.schema), ".", query::identifier(&self.name)]
    }

    /// As the errors of apply have it.
    pub fn in_messages(&self) -> Text {
        text!["\"", self.schema, ".", self.name, "\""]
    }

    /// The relation that has this name here, of whatever kind.
    pub fn relation_here(&self) -> Option<Oid> {
        catalog::find_relation(&self.schema, &self.name)
    }

    /// What must come before a statement that creates the object here.
    pub(super) fn prelude(&self) -> Text {
        match catalog::find_namespace(&self.schema.to_c_string()) {
            Some(_) => Text::default(),
            None => text!["CREATE SCHEMA IF NOT EXISTS ", query::identifier(&self.schema), "; "],
        }
    }
}

/// The right-hand side of a comparison with any of `oids`.
pub fn any_of(oids: impl IntoIterator<Item = Oid>) -> Text {
    let oids = oids.into_iter().map(|oid| text![oid.to_u32()]);
    text!["ANY ('{", Text::join(oids, ","), "}'::oid[])"]
}

/// The value of a column of type `"char"`.
pub(super) fn letter(column: &Text) -> u8 {
    column.as_bytes().first().copied().unwrap_or_default()
}
