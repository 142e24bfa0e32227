//! The columns of keys and of other unique indexes that take their values from sequences.

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Catalog, Match};
use super::indexes::Indexes;
use super::side::{Here, Side, any_of};
use super::tables::{Table, Tables};
use crate::compare::published::Published;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};
use crate::publisher::session::{Failure, Session};

#[derive(Clone, PartialEq, Eq)]
pub struct Feed {
    pub sequence: Oid,
    /// The default that makes something else of the sequence's value. Empty if none does.
    pub expression: Text,
}

pub struct FedColumn {
    pub relid: Oid,
    /// As SQL must spell it, on either side.
    pub table: Text,
    /// Not quoted.
    pub name: Text,
    /// Whether it holds numbers on both sides.
    pub is_number: bool,
    /// The largest value that both sides can hold, if they hold integers.
    pub capacity: Option<i64>,
    /// Partitions may each have their own.
    pub ours: Vec<Feed>,
    pub theirs: Vec<Feed>,
}

/// Those of a subscription's tables.
pub fn fed_columns(
    session: &mut Session,
    subscription: &Subscription,
) -> Result<Vec<FedColumn>, Failure> {
    let published = Published::read(session, subscription)?.into_all_tables()?;
    let both = Both::read(session, &published)?;
    let indexes = Indexes::read(&mut Here, &both.ours.tables)?;
    find(session, &both, &both.matches(&published), &indexes)
}

/// `indexes` are those here.
pub(super) fn find(
    session: &mut Session,
    both: &Both,
    matches: &[Match<'_>],
    indexes: &Indexes,
) -> Result<Vec<FedColumn>, Failure> {
    let (our_tables, their_tables) = (&both.ours.tables, &both.theirs.tables);
    let our_feeds = Feeds::read(&mut Here, our_tables)?;
    let their_feeds = Feeds::read(session, their_tables)?;
    let mut columns = Vec::new();
    for each in matches {
        let Some(table) = each.target() else { continue };
        let unique = our_tables.leaves(table).flat_map(|leaf| indexes.of(leaf));
        let unique: HashSet<_> = unique.flat_map(|index| &index.columns).collect();
        for name in table.columns.iter().map(|it| &it.name).filter(|name| unique.contains(name)) {
            let ours = our_feeds.of(our_tables, table, name);
            if ours.is_empty() {
                continue;
            }
            let sizes = [size(&both.ours, table, name), size(&both.theirs, each.theirs, name)];
            columns.push(FedColumn {
                relid: table.oid,
                table: table.name.spelled(),
                name: name.clone(),
                is_number: !sizes.contains(&None),
                capacity: sizes.into_iter().min().flatten().flatten(),
                ours,
                theirs: their_feeds.of(their_tables, each.theirs, name),
            });
        }
    }
    Ok(columns)
}

/// `None` unless the column holds numbers. The largest, if they are integers.
fn size(catalog: &Catalog, table: &Table, column: &Text) -> Option<Option<i64>> {
    let (core, arrays) = catalog.types.core(table.column(column)?.type_id)?;
    match core.built_in_name().filter(|_| arrays == 0)? {
        b"int2" => Some(Some(i16::MAX.into())),
        b"int4" => Some(Some(i32::MAX.into())),
        b"int8" => Some(Some(i64::MAX)),
        b"numeric" => Some(None),
        _ => None,
    }
}

/// By the table that has the default or the identity, each with the number of its column.
struct Feeds(HashMap<Oid, Vec<([i16; 1], Feed)>>);

impl Feeds {
    fn read(side: &mut impl Side, tables: &Tables) -> Result<Self, Failure> {
        // A default has no columns in it, so it is printed without its table, which takes no lock.
        let rows = side.ask(text![
            "SELECT relid, number, seqrelid, regexp_replace(expression,
                        '^[(]?nextval[(]''([^'']|'''')*''::regclass[)]([)]::[a-z]+)?$', '')
             FROM pg_sequence, LATERAL (
                 SELECT adrelid, adnum, pg_get_expr(adbin, 0) FROM (
                     SELECT classid, objid FROM pg_depend
                     WHERE refclassid = 'pg_class'::regclass AND refobjid = seqrelid OFFSET 0
                 ) d, LATERAL (SELECT * FROM pg_attrdef WHERE oid = objid OFFSET 0) f
                 WHERE classid = 'pg_attrdef'::regclass
                   AND strpos(adbin::text, '{VAR ') = 0
                 UNION ALL
                 SELECT refobjid, refobjsubid::int2, '' FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND deptype = 'i'
                 OFFSET 0
             ) fed (relid, number, expression) WHERE relid = ",
            any_of(tables.all().map(|table| table.oid)),
            " ORDER BY seqrelid"
        ])?;
        let mut feeds = HashMap::<_, Vec<_>>::new();
        for [table, number, sequence, expression] in rows {
            let feed = Feed { sequence: query::oid(&sequence), expression };
            let number = query::number(&number).unwrap_or_default();
            feeds.entry(query::oid(&table)).or_default().push(([number], feed));
        }
        Ok(Self(feeds))
    }

    /// A row gets the default of the table that the insert names, which may be above or below.
    fn of(&self, tables: &Tables, table: &Table, column: &Text) -> Vec<Feed> {
        let mut feeds = Vec::new();
        for table in tables.lineage(table).skip(1).chain(tables.tree(table)) {
            for (number, feed) in self.0.get(&table.oid).into_iter().flatten() {
                if table.numbered(number).any(|it| it.name == *column) && !feeds.contains(feed) {
                    feeds.push(feed.clone());
                }
            }
        }
        feeds
    }
}
