//! The two catalogs, side by side.

use hashbrown::{HashMap, HashSet};

use super::side::{Here, Side};
use super::tables::{Column, Table, Tables};
use super::types::Types;
use crate::compare::published::PublishedTable;
use crate::pg::Oid;
use crate::publisher::session::{Failure, Session};

pub(super) struct Catalog {
    pub tables: Tables,
    pub types: Types,
}

impl Catalog {
    fn read(side: &mut impl Side, wanted: Vec<Oid>, like: Option<&Self>) -> Result<Self, Failure> {
        let tables = Tables::read(side, wanted)?;
        let columns = tables.all().flat_map(|table| &table.columns);
        let used: HashSet<_> = columns.map(|column| column.type_id).collect();
        let names = like.into_iter().flat_map(|other| other.types.names());
        Ok(Self { types: Types::read(side, used, names)?, tables })
    }
}

pub(super) struct Both {
    pub theirs: Catalog,
    pub ours: Catalog,
    /// From the publisher's tables to the relations of their names here.
    namesakes: HashMap<Oid, Oid>,
}

impl Both {
    pub fn read(session: &mut Session, published: &[PublishedTable]) -> Result<Self, Failure> {
        let theirs = Catalog::read(session, published.iter().map(|each| each.oid).collect(), None)?;
        let namesake = |table: &Table| Some((table.oid, table.name.relation_here()?));
        let namesakes: HashMap<_, _> = theirs.tables.all().filter_map(namesake).collect();
        let ours = Catalog::read(&mut Here, namesakes.values().copied().collect(), Some(&theirs))?;
        Ok(Self { theirs, ours, namesakes })
    }

    pub fn matches<'b>(&'b self, published: &'b [PublishedTable]) -> Vec<Match<'b>> {
        let matched = |published: &'b PublishedTable| {
            let theirs = self.theirs.tables.get(published.oid)?;
            Some(Match { published, theirs, ours: self.here(theirs) })
        };
        published.iter().filter_map(matched).collect()
    }

    pub fn here(&self, theirs: &Table) -> Option<&Table> {
        self.ours.tables.get(*self.namesakes.get(&theirs.oid)?)
    }
}

/// A published table, and the relation of its name here.
#[derive(Clone, Copy)]
pub(super) struct Match<'b> {
    pub published: &'b PublishedTable,
    pub theirs: &'b Table,
    pub ours: Option<&'b Table>,
}

impl<'b> Match<'b> {
    pub fn sends(self, column: &Column) -> bool {
        self.published.sends(column.number, column.is_generated)
    }

    pub fn sent(self) -> impl Iterator<Item = &'b Column> {
        self.theirs.columns.iter().filter(move |column| self.sends(column))
    }

    /// The table that its changes are applied to.
    pub fn target(self) -> Option<&'b Table> {
        self.ours.filter(|ours| ours.is_table())
    }
}
