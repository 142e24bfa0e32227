//! Creates a log, or checks a table that a user offers as one.

use super::layout::definition;
use super::locate::LogTable;
use crate::pg::catalog::{self, NewName};
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, encoding, fresh, privilege, query, statement};

impl LogTable {
    /// Creates a table to which only the subscription's owner has access. The user must have that
    /// role's privileges.
    pub fn create(subscription: &Subscription, name: &NewName) -> Self {
        let table = name.spelled();
        if catalog::find_relation(&name.schema, &name.name).is_some() {
            refuse_taken(subscription, &table);
        }
        let create = || {
            for sql in definition(&table) {
                statement::execute(sql);
            }
            undo_default_privileges(&table);
        };
        // Only a superuser may give a role a table in a schema in which it cannot create one.
        if privilege::is_superuser() {
            create();
            let owner = query::identifier(&privilege::role_name(subscription.owner));
            statement::execute(text!["ALTER TABLE ", table, " OWNER TO ", owner]);
        } else {
            privilege::as_role(subscription.owner, create);
        }
        Self::adopt(subscription, &table)
    }

    /// Raises an error unless `table`, which has its schema, can be the subscription's log.
    pub fn adopt(subscription: &Subscription, table: &Text) -> Self {
        let log = Self::find(subscription, &encoding::to_utf8(table)).unwrap_or_else(|problem| {
            let message = text!["cannot use ", table, " as a log table"];
            problem.as_reason_for(message).raise()
        });
        let feeder = fresh::rows(text![
            "SELECT subname FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
             WHERE srrelid = ",
            log.relid.to_u32(),
            "::oid ORDER BY 1 LIMIT 1"
        ]);
        if let Some([feeder]) = feeder.first() {
            Report::unfit(text!["cannot use ", table, " as a log table"])
                .detail(text!["Subscription \"", feeder, "\" replicates into it."])
                .hint("Call parallel_apply.create_log() with a name that the publisher lacks.")
                .raise();
        }
        // This fails if the owner may not use the schema.
        log.unsettled();
        log
    }

    /// The value of `log_table` that stands for it.
    pub fn option(&self) -> String {
        encoding::to_utf8(&self.name)
    }

    /// A warning, if publications of this database have the table.
    pub fn publication_problem(&self) -> Option<Report> {
        let relid = text![self.relid.to_u32(), "::oid"];
        let publications = fresh::rows(text![
            "SELECT pubname FROM pg_publication p WHERE (pubinsert OR pubupdate) AND (puballtables
                 OR p.oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = ",
            relid,
            ") OR p.oid IN (SELECT pnpubid FROM pg_publication_namespace
                            JOIN pg_class c ON c.relnamespace = pnnspid WHERE c.oid = ",
            relid,
            ")) ORDER BY 1 LIMIT 1"
        ]);
        let [publication] = publications.first()?;
        let message = text!["publication \"", publication, "\" sends on log table ", self.name];
        Some(
            Report::plain(message)
                .detail("Its subscribers get the rows in the log, and stop if they lack the table.")
                .hint(
                    "Publish tables by name or by schema, and keep the log out of those. Or create \
                     a table like it on each subscriber.",
                ),
        )
    }
}

fn refuse_taken(subscription: &Subscription, table: &Text) -> ! {
    let hint = match LogTable::find(subscription, &encoding::to_utf8(table)) {
        Ok(_) => text![
            "It is a log table. To use it, run SELECT parallel_apply.set_option(",
            query::literal(&subscription.name),
            ", 'log_table', ",
            query::literal(table),
            ")."
        ],
        Err(_) => text!["Choose another name."],
    };
    let message = text!["relation ", table, " already exists"];
    Report::new(SqlState::ERRCODE_DUPLICATE_TABLE, message).hint(hint).raise()
}

/// Leaves the current user, who owns the table, with all privileges, and others with none.
fn undo_default_privileges(table: &Text) {
    let grantees = fresh::rows(text![
        "SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
         FROM pg_class c, aclexplode(relacl) WHERE grantee <> relowner AND c.oid = ",
        query::regclass(table)
    ]);
    for [grantee] in grantees {
        statement::execute(text!["REVOKE ALL ON ", table, " FROM ", grantee]);
    }
    statement::execute(text!["GRANT ALL ON ", table, " TO CURRENT_USER"]);
}
