//! How the publisher's table maps onto a leaf: its columns, and the index that finds its rows.

use hashbrown::HashMap;

use crate::pg::Oid;
use crate::pg::error::Report;
use crate::pg::executor::{Index, ResultRelation};
use crate::pg::text::text;

pub struct Mapping {
    /// For each of the publisher's columns, the leaf's.
    pub columns: Vec<usize>,
    pub index: Option<Oid>,
    is_updatable: bool,
}

impl Mapping {
    pub fn new(relation: &ResultRelation) -> Self {
        let stock = relation.stock_mapping();
        let mut index = stock.index;
        // Without a key, core would also take an index that is being built, and lacks rows.
        if index.is_some() && relation.identity_index().is_none() {
            let is_usable =
                |index: &Index<'_>| index.is_valid() && relation.finds_whole_rows(*index);
            index = relation.indexes().find(is_usable).map(Index::oid);
        }
        let mut columns = stock.root_columns;
        if relation.differs_from_root() {
            let own: HashMap<usize, usize> = relation
                .columns()
                .filter_map(|own| Some((relation.root_column(own.position)?, own.position)))
                .collect();
            columns.iter_mut().for_each(|column| *column = own[column]);
        }
        Self { columns, index, is_updatable: stock.is_updatable }
    }

    /// Raises stock's error unless what the publisher sends is enough to find a row.
    #[inline]
    pub fn require_identity(&self, relation: &ResultRelation) {
        if self.is_updatable {
            return;
        }
        let name = relation.remote_name();
        let message = if relation.identity_index().is_some() {
            text![
                "publisher did not send replica identity column expected by the logical replication target relation \"",
                name,
                "\""
            ]
        } else {
            text![
                "logical replication target relation \"",
                name,
                "\" has neither REPLICA IDENTITY index nor PRIMARY KEY and published relation does not have REPLICA IDENTITY FULL"
            ]
        };
        Report::unfit(message).raise();
    }
}
