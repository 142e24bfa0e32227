//! Who wrote or deleted a row before its table was rewritten.

use schedule::retention::LocalXid;

use super::stamp::Stamp;
use crate::pg::executor::{ResultRelation, Row};
use crate::pg::{origin, xact};
use crate::shared::rewrites::{self, Rewrite};

/// A leaf's recent rewrites. The next one invalidates the leaf, and this with it.
pub struct Past(Vec<Rewrite>);

impl Past {
    pub fn of(relation: &ResultRelation) -> Self {
        let mut rewrites = rewrites::of(relation.relid());
        // A trigger may have run one in this very transaction.
        rewrites.retain(|it| xact::is_own(it.xid()) || origin::commit_of(it.xid()).is_some());
        Self(rewrites)
    }

    #[inline]
    pub fn is_rewrite(&self, xid: LocalXid) -> bool {
        self.0.iter().any(|rewrite| rewrite.xid() == xid)
    }

    /// The last write, or the last delete, of a row with `like`'s key that a rewrite has kept.
    #[inline]
    pub fn last(&self, relation: &ResultRelation, like: Row<'_>, is_delete: bool) -> Option<Stamp> {
        let find = |rewrite: &Rewrite| rewrite.find(|columns| relation.digest(like, columns));
        let traces = self.0.iter().filter_map(find).filter(|trace| trace.is_delete == is_delete);
        Stamp::latest(traces.map(|trace| Stamp { is_delete, ..Stamp::of_write(trace.xid) }))
    }
}
