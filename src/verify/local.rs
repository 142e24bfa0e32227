//! What the subscriber's catalog says of a table, and who else writes to it.

use super::setback::Setback;
use super::shape::{self, Column};
use crate::pg::Oid;
use crate::pg::catalog::DroppedColumns;
use crate::pg::inspection::Inspection;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};

pub struct Local {
    pub relid: Oid,
    /// With its schema, as SQL must spell it.
    name: Text,
    is_partitioned: bool,
    /// The owner, if the current user cannot read all rows.
    reader: Option<Oid>,
    pub columns: Vec<Column>,
    pub dropped: DroppedColumns,
    storage: Text,
    /// Whether other tables of the publisher, or of another, are replicated into its rows too.
    pub is_shared: bool,
    /// Whether this server publishes it in turn.
    pub is_published: bool,
}

impl Local {
    /// It takes a reader's locks, and may change the user.
    pub fn read(
        inspection: Inspection<'_>,
        subscription: Oid,
        relid: Oid,
    ) -> Result<Self, Setback> {
        inspection.now().enter();
        let [name, is_partitioned, owner, may_read, state, is_shared, is_published] =
            query::rows(text![
                "SELECT c.oid::regclass, c.relkind = 'p', c.relowner,
                        has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
                            AND has_schema_privilege(c.relnamespace, 'USAGE'),
                        r.srsubstate,
                        EXISTS (SELECT FROM pg_subscription_rel o WHERE o.srrelid = ANY (family)
                                AND (o.srsubid, o.srrelid) <> (r.srsubid, r.srrelid)),
                        EXISTS (SELECT FROM pg_publication WHERE puballtables)
                            OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = ANY (family))
                            OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class f
                                       ON f.relnamespace = pnnspid WHERE f.oid = ANY (family))
                 FROM pg_class c JOIN pg_subscription_rel r ON r.srrelid = c.oid, LATERAL (
                     SELECT ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)
                                  UNION SELECT relid FROM pg_partition_ancestors(c.oid)
                                  UNION SELECT c.oid) OFFSET 0) AS related (family)
                 WHERE r.srsubid = ",
                subscription.to_u32(),
                " AND c.oid = ",
                relid.to_u32()
            ])
            .pop()
            .ok_or_else(|| Setback::lasting("the table has left the subscription"))?;
        if state.as_bytes() != b"r" {
            return Err(Setback::lasting("the table is not ready: its copy has yet to finish"));
        }
        let mut local = Self {
            relid,
            name,
            is_partitioned: is_true(&is_partitioned),
            reader: (!is_true(&may_read)).then(|| query::oid(&owner)),
            columns: shape::columns(query::rows(shape::columns_query(relid))),
            dropped: DroppedColumns::of(relid),
            storage: Text::default(),
            is_shared: is_true(&is_shared),
            is_published: is_true(&is_published),
        };
        local.storage = local.lock(inspection);
        Ok(local)
    }

    /// What follows `FROM`: the table with its partitions, but without tables that inherit from it.
    pub fn source(&self) -> Text {
        text![if self.is_partitioned { "" } else { "ONLY " }, self.name]
    }

    /// Locks the table as a user who may read it, and says whether its storage is still the same.
    pub fn lock_unchanged(&self, inspection: Inspection<'_>) -> bool {
        !self.storage.is_empty() && self.lock(inspection) == self.storage
    }

    fn lock(&self, inspection: Inspection<'_>) -> Text {
        self.reader.into_iter().for_each(|owner| inspection.become_owner(owner));
        let [storage] =
            query::rows(shape::storage_query(self.relid, &self.name)).pop().unwrap_or_default();
        storage
    }
}
