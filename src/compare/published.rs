//! What a subscription's publications send, by the publisher's catalog.

use hashbrown::{HashMap, HashSet};

use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, catalog};
use crate::publisher::session::{Failure, Session};

/// The first version with row filters and column lists.
pub(super) const FIRST_WITH_FILTERS: i32 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    pub truncate: bool,
}

/// A table under whose name changes are sent, as all the publications have it together.
pub struct PublishedTable {
    /// On the publisher.
    pub oid: Oid,
    pub schema: Text,
    pub table: Text,
    pub is_partitioned: bool,
    pub operations: Operations,
    /// A condition on its columns, in SQL. `None` if all rows are sent.
    pub filter: Option<Text>,
    /// The schema and name of the table at the top, if it is a partition.
    root: [Text; 2],
    /// For each of its publications, what that sends.
    offers: Vec<(Operations, Option<Text>)>,
    /// The numbers of the columns, where the publisher lists them.
    columns: Option<Vec<i16>>,
}

impl PublishedTable {
    /// With its schema, as SQL must spell it.
    pub fn name(&self) -> Text {
        text![query::identifier(&self.schema), ".", query::identifier(&self.table)]
    }

    /// Whether the publisher's column of that number is sent.
    pub fn sends(&self, number: i16, is_generated: bool) -> bool {
        self.columns.as_ref().map_or(!is_generated, |columns| columns.contains(&number))
    }

    /// The relation that has its name here, of whatever kind. It is not locked.
    pub fn local(&self) -> Option<Oid> {
        catalog::find_relation(&self.schema, &self.table)
    }

    /// The same for the table at the top, if it is a partition.
    pub fn local_root(&self) -> Option<Oid> {
        catalog::find_relation(&self.root[0], &self.root[1])
    }

    /// Whether inserts, updates and deletes are each sent for all the rows that [`filter`](Self::filter)
    /// picks. Each has only the filters of those publications that send it.
    pub fn is_filtered_alike(&self) -> bool {
        let kinds: [fn(&Operations) -> bool; 3] = [|it| it.insert, |it| it.update, |it| it.delete];
        kinds.into_iter().all(|is_sent| {
            let filters =
                self.offers.iter().filter(|(sent, _)| is_sent(sent)).map(|(_, filter)| filter);
            let covers =
                |any: &Option<Text>| filters.clone().any(|own| own.is_none() || own == any);
            self.offers.iter().all(|(_, filter)| covers(filter))
        })
    }

    fn add(&mut self, other: Self) {
        let (ours, theirs) = (&mut self.operations, other.operations);
        ours.insert |= theirs.insert;
        ours.update |= theirs.update;
        ours.delete |= theirs.delete;
        ours.truncate |= theirs.truncate;
        self.offers.extend(other.offers);
        let filters = self.filter.take().zip(other.filter);
        self.filter = filters.map(|(ours, theirs)| text![ours, " OR ", theirs]);
    }
}

pub struct Published {
    /// By schema and name.
    pub tables: Vec<PublishedTable>,
    /// The subscription's publications that the publisher does not have.
    pub missing_publications: Vec<Text>,
}

impl Published {
    /// The tables, for a caller that cannot do without any of the publications.
    pub fn into_all_tables(self) -> Result<Vec<PublishedTable>, Failure> {
        let Some(name) = self.missing_publications.first() else { return Ok(self.tables) };
        let message = text!["publication \"", name, "\" does not exist on the publisher"];
        Err(Report::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message).into())
    }

    /// Printing a row filter waits for a lock on its table.
    pub fn read(session: &mut Session, subscription: &Subscription) -> Result<Self, Failure> {
        let names = subscription.publication_list();
        let missing = session.rows::<1>(text![
            "SELECT name FROM unnest(ARRAY[",
            names,
            "]) AS name WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = name)"
        ])?;
        let limits = match session.major_version() >= FIRST_WITH_FILTERS {
            true => "t.attrs IS NOT NULL, t.attrs, '(' || pg_get_expr(t.qual, t.relid) || ')'",
            false => "false, NULL, NULL",
        };
        let rows = session.rows::<14>(text![
            "SELECT c.oid, n.nspname, c.relname, root_schema.nspname, root.relname, c.relkind = 'p',
                    p.pubinsert, p.pubupdate, p.pubdelete, p.pubtruncate,
                    CASE WHEN c.relispartition THEN (
                        SELECT string_agg(up.relid::oid::text, ' ')
                        FROM pg_partition_ancestors(c.oid) up WHERE up.relid <> c.oid) END, ",
            limits,
            " FROM (SELECT * FROM pg_publication WHERE pubname IN (",
            names,
            ") OFFSET 0) p
             CROSS JOIN LATERAL pg_get_publication_tables(p.pubname::text) t
             JOIN pg_class c ON c.oid = t.relid
             JOIN pg_namespace n ON n.oid = c.relnamespace
             LEFT JOIN pg_class root ON root.oid = pg_partition_root(c.oid)
             LEFT JOIN pg_namespace root_schema ON root_schema.oid = root.relnamespace"
        ])?;

        let listed: HashSet<Oid> = rows.iter().map(|[oid, ..]| query::oid(oid)).collect();
        let mut tables = HashMap::<Oid, PublishedTable>::new();
        for row in rows {
            let [
                oid,
                schema,
                table,
                root_schema,
                root,
                is_partitioned,
                flags @ ..,
                ancestors,
                has_list,
                list,
                filter,
            ] = row;
            // A partition's changes are sent as those of the highest table above it that is listed.
            if query::numbers::<u32>(&ancestors)
                .any(|ancestor| listed.contains(&Oid::from(ancestor)))
            {
                continue;
            }
            let [insert, update, delete, truncate]: [bool; 4] = flags.each_ref().map(is_true);
            let operations = Operations { insert, update, delete, truncate };
            let filter = Some(filter).filter(|filter| !filter.is_empty());
            let table = PublishedTable {
                oid: query::oid(&oid),
                schema,
                table,
                is_partitioned: is_true(&is_partitioned),
                operations,
                root: [root_schema, root],
                offers: vec![(operations, filter.clone())],
                filter,
                columns: is_true(&has_list).then(|| query::numbers(&list).collect()),
            };
            match tables.get_mut(&table.oid) {
                Some(known) => known.add(table),
                None => _ = tables.insert(table.oid, table),
            }
        }
        let mut tables = Vec::from_iter(tables.into_values());
        tables.sort_by(|one, other| (&one.schema, &one.table).cmp(&(&other.schema, &other.table)));
        Ok(Self { tables, missing_publications: missing.into_iter().flatten().collect() })
    }
}
