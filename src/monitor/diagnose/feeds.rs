//! Which sequences feed which columns of the subscribed tables.
//!
//! A partition is fed by its ancestors' defaults and identities as well as by its own, and an
//! identity's sequence belongs to the ancestor alone. Its rows are read through the highest table
//! that the sequence feeds and the user may read. That keeps the statement short, and right when
//! partitions come and go. A table with a foreign partition is avoided, as reading it may fail.

use hashbrown::{HashMap, HashSet};

use crate::pg::Oid;
use crate::pg::catalog::Bounds;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Text, text};

/// A column that takes values from a sequence that the user may read.
pub(super) struct Feed {
    pub sequence: Oid,
    pub bounds: Bounds,
    pub increment: i64,
    pub table: Oid,
    /// Not quoted.
    pub column: Text,
    /// Whether the current user may read it in every row.
    pub is_readable: bool,
}

/// Those of the whole database.
pub(super) struct Feeds {
    /// By the table that has the default or the identity.
    declared: HashMap<Oid, Vec<Feed>>,
    parents: HashMap<Oid, Oid>,
    partitions: HashMap<Oid, Vec<Oid>>,
    /// The foreign partitions, and all above them.
    foreign: HashSet<Oid>,
}

/// A condition on `pg_attribute a`.
const MAY_READ: &str = "
    has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = a.attrelid), 'USAGE')
    AND has_column_privilege(a.attrelid, a.attnum, 'SELECT') AND NOT row_security_active(a.attrelid)";

impl Feeds {
    pub fn read() -> Self {
        let mut feeds = Self {
            declared: declared(),
            parents: HashMap::new(),
            partitions: HashMap::new(),
            foreign: HashSet::new(),
        };
        // `pg_partition_tree` would wait for locks.
        let links = query::rows(
            "SELECT inhrelid, inhparent, relkind = 'f' FROM pg_inherits, LATERAL (
                 SELECT relkind FROM pg_class WHERE oid = inhrelid AND relispartition OFFSET 0) c",
        );
        for [child, parent, _] in &links {
            feeds.parents.insert(query::oid(child), query::oid(parent));
            feeds.partitions.entry(query::oid(parent)).or_default().push(query::oid(child));
        }
        let foreign = links.iter().filter(|[.., is_foreign]| is_true(is_foreign));
        feeds.foreign = foreign.flat_map(|[leaf, ..]| feeds.lineage(query::oid(leaf))).collect();
        feeds
    }

    fn lineage(&self, table: Oid) -> impl Iterator<Item = Oid> {
        std::iter::successors(Some(table), |table| self.parents.get(table).copied())
    }

    /// The feeds through which to read the rows of `tables`. One may come more than once.
    pub fn of(&self, mut tables: Vec<Oid>) -> Vec<Feed> {
        // For each leaf and each of its feeds, the tables that could be read, from the leaf up.
        let mut choices = Vec::new();
        while let Some(table) = tables.pop() {
            if let Some(partitions) = self.partitions.get(&table) {
                tables.extend(partitions);
                continue;
            }
            let (lineage, mut seen) = (Vec::from_iter(self.lineage(table)), Vec::new());
            for (height, above) in lineage.iter().enumerate().rev() {
                for feed in self.declared.get(above).into_iter().flatten() {
                    if !seen.contains(&(feed.sequence, &feed.column)) {
                        seen.push((feed.sequence, &feed.column));
                        let readers = lineage[..=height].iter().copied();
                        let readers = readers.filter(|reader| !self.foreign.contains(reader));
                        choices.push((feed, Vec::from_iter(readers)));
                    }
                }
            }
        }
        let is_settled = |feed: &Feed, readers: &[Oid]| {
            readers.last() == Some(&feed.table) && (feed.is_readable || readers.len() == 1)
        };
        let open = choices.iter().filter(|(feed, readers)| !is_settled(feed, readers));
        let readable =
            readable(open.flat_map(|(feed, readers)| readers.iter().map(|it| (*it, &feed.column))));
        let choose = |(feed, readers): (&Feed, Vec<Oid>)| {
            let may_read = |reader: &Oid| match *reader == feed.table {
                true => feed.is_readable,
                false => readable.contains(&(*reader, feed.column.clone())),
            };
            let table = readers.iter().copied().rfind(may_read).or(readers.last().copied())?;
            Some(Feed {
                table,
                column: feed.column.clone(),
                is_readable: may_read(&table),
                ..*feed
            })
        };
        choices.into_iter().filter_map(choose).collect()
    }
}

/// Each step is a lookup in an index, whatever the planner takes the catalogs' sizes to be.
fn declared() -> HashMap<Oid, Vec<Feed>> {
    let rows = query::rows(text![
        "SELECT seqrelid, seqmin, seqmax, seqincrement, attrelid, attname, ",
        MAY_READ,
        " FROM pg_sequence, LATERAL (
             SELECT adrelid, adnum FROM (
                 SELECT classid, objid FROM pg_depend
                 WHERE refclassid = 'pg_class'::regclass AND refobjid = seqrelid OFFSET 0
             ) d, LATERAL (SELECT adrelid, adnum FROM pg_attrdef WHERE oid = objid OFFSET 0) f
             WHERE classid = 'pg_attrdef'::regclass
             UNION ALL
             SELECT refobjid, refobjsubid::int2 FROM pg_depend
             WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND deptype = 'i'
             OFFSET 0
         ) fed (relid, number), LATERAL (
             SELECT attrelid, attnum, attname, atttypid FROM pg_attribute
             WHERE attrelid = relid AND attnum = number OFFSET 0
         ) a, CAST('{int2, int4, int8, numeric}'::regtype[] AS oid[]) AS numbers
         WHERE (atttypid = ANY (numbers)
                OR (SELECT typbasetype FROM pg_type WHERE oid = atttypid) = ANY (numbers))
           AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = seqrelid), 'USAGE')
           AND has_table_privilege(seqrelid, 'SELECT')"
    ]);
    let mut declared = HashMap::<_, Vec<_>>::new();
    for [sequence, min, max, increment, table, column, may_read] in rows {
        let [min, max, increment] =
            [min, max, increment].map(|it| query::number(&it).unwrap_or_default());
        let (sequence, table) = (query::oid(&sequence), query::oid(&table));
        let bounds = Bounds { min, max, ascends: increment > 0 };
        let feed =
            Feed { sequence, bounds, increment, table, column, is_readable: is_true(&may_read) };
        declared.entry(table).or_default().push(feed);
    }
    declared
}

fn readable<'c>(columns: impl Iterator<Item = (Oid, &'c Text)>) -> HashSet<(Oid, Text)> {
    let (tables, names): (Vec<_>, Vec<_>) =
        columns.map(|(table, name)| (text![table.to_u32()], query::literal(name))).unzip();
    let rows = query::rows(text![
        "SELECT attrelid, attname FROM unnest('{",
        Text::join(tables, ","),
        "}'::oid[], ARRAY[",
        Text::join(names, ", "),
        "]::name[]) AS asked (relid, name), LATERAL (
             SELECT * FROM pg_attribute WHERE attrelid = relid AND attname = name OFFSET 0) a
         WHERE ",
        MAY_READ
    ]);
    rows.into_iter().map(|[table, name]| (query::oid(&table), name)).collect()
}
