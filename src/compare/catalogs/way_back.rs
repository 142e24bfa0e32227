//! The publisher's subscriptions to this database, and what they get from it.
//!
//! An ordinary role cannot read where a subscription connects to. So one is taken to be to this
//! database if its slot is here, and one of its publications too.

use hashbrown::{HashMap, HashSet};
use options::Options;
use schedule::resolution::Resolution;

use super::hazard::{Hazard, Setup};
use super::side::{Name, Side};
use super::tables::{Table, Tables};
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, xact};
use crate::publisher::session::{Failure, Session};
use crate::settings::Settings;

/// The first version that can leave out the changes that it has sent itself.
const FIRST_WITH_ORIGIN: i32 = 16;

const HAS_FUNCTIONS: &str = "EXISTS (SELECT FROM pg_extension WHERE extname = 'parallel_apply')";

pub(super) struct WayBack {
    pub setup: Setup,
    /// The tables that it has, there.
    subscribed: HashSet<Name>,
    /// Its publications, here.
    offers: Vec<Offer>,
}

struct Offer {
    /// Whether it has inserts, updates and deletes, in this order.
    operations: [bool; 3],
    has_all_tables: bool,
    schemas: HashSet<Text>,
    /// Each with the numbers in its column list, if it has one.
    tables: HashMap<Oid, Vec<i16>>,
}

impl WayBack {
    pub fn all(session: &mut Session) -> Result<Vec<Self>, Failure> {
        let slots = query::rows(
            "SELECT slot_name FROM pg_replication_slots
             WHERE database = current_database() AND plugin = 'pgoutput'",
        );
        if slots.is_empty() || session.major_version() < FIRST_WITH_ORIGIN {
            return Ok(Vec::new());
        }
        // Without the library, `pg_settings` has none of its settings, even if they are in a file.
        let setting =
            |name| text!["(SELECT setting FROM own WHERE name = 'parallel_apply.", name, "')"];
        let rows = session.ask::<12>(text![
            "WITH own AS (SELECT name, setting FROM pg_settings WHERE name ^@ 'parallel_apply.')
             SELECT s.oid, subname, subpublications, (
                        SELECT label FROM pg_shseclabel WHERE objoid = s.oid
                           AND classoid = 'pg_subscription'::regclass AND provider = 'parallel_apply'), ",
            Text::join(["enabled", "workers", "retain_dead_tuples"].map(setting), ", "),
            ", subenabled, lower(suborigin) = 'none', subtwophasestate <> 'd',
                    current_setting('track_commit_timestamp')::bool, ",
            HAS_FUNCTIONS,
            " FROM pg_subscription s
             WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND subslotname IN (",
            Text::join(slots.iter().map(|[slot]| query::literal(slot)), ", "),
            ") ORDER BY subname"
        ])?;
        let mut all = Vec::new();
        for [oid, name, publications, label, switch, workers, retains, flags @ ..] in rows {
            let offers = Offer::read(&publications);
            if offers.is_empty() {
                continue;
            }
            let [is_enabled, origin_none, two_phase, tracks_commits, has_functions] =
                flags.each_ref().map(is_true);
            let (options, is_preloaded) =
                (Options::salvage(label.as_bytes()).0, !switch.is_empty());
            let setup = Setup {
                name,
                resolution: options
                    .conflict_resolution
                    .filter(|_| is_preloaded)
                    .unwrap_or_default(),
                is_enabled,
                origin_none,
                two_phase,
                has_workers: options.workers.or(query::number(&workers)).is_some_and(|it| it > 0),
                retains: options.retain_dead_tuples.unwrap_or(retains.as_bytes() == b"on"),
                is_preloaded,
                is_switched_on: switch.as_bytes() != b"off",
                tracks_commits,
                has_functions,
            };
            let tables = session.ask(text![
                "SELECT (SELECT nspname FROM pg_namespace n WHERE n.oid = relnamespace), relname
                 FROM pg_subscription_rel, LATERAL (SELECT * FROM pg_class WHERE oid = srrelid OFFSET 0) c
                 WHERE srsubid = ",
                query::oid(&oid).to_u32()
            ])?;
            let subscribed = tables.into_iter().map(|[schema, name]| Name { schema, name });
            all.push(Self { setup, subscribed: subscribed.collect(), offers });
        }
        Ok(all)
    }

    /// Whether it has a table here, by itself or as a part of another.
    pub fn has(&self, tables: &Tables, leaf: &Table) -> bool {
        tables.lineage(leaf).any(|table| self.subscribed.contains(&table.name))
    }

    /// Whether it gets the inserts, the updates and the deletes of such a table, in that order.
    pub fn gets(&self, tables: &Tables, leaf: &Table) -> [bool; 3] {
        let offers =
            self.offers.iter().filter(|offer| tables.lineage(leaf).any(|it| offer.has(it)));
        let offers = offers.filter(|_| self.has(tables, leaf));
        std::array::from_fn(|kind| offers.clone().any(|offer| offer.operations[kind]))
    }

    pub fn gets_column(&self, tables: &Tables, leaf: &Table, column: &Text) -> bool {
        let sends = |offer: &Offer, table: &Table| match offer.tables.get(&table.oid) {
            Some(list) if !list.is_empty() => table.numbered(list).any(|it| it.name == *column),
            _ => offer.has(table),
        };
        self.offers.iter().any(|offer| tables.lineage(leaf).any(|table| sends(offer, table)))
    }
}

impl Offer {
    /// `names` is an array, as it is printed. `pg_publication_tables` would wait for locks.
    fn read(names: &Text) -> Vec<Self> {
        let publications = query::rows::<5>(text![
            "SELECT oid, puballtables, pubinsert, pubupdate, pubdelete FROM pg_publication
             WHERE pubname = ANY (",
            query::literal(names),
            "::text[])"
        ]);
        let read = |[oid, has_all_tables, operations @ ..]: [Text; 5]| {
            let schemas = query::rows::<1>(text![
                "SELECT nspname FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
                 WHERE pnpubid = ",
                oid
            ]);
            let tables = query::rows(text![
                "SELECT prrelid, prattrs FROM pg_publication_rel WHERE prpubid = ",
                oid
            ]);
            let tables =
                tables.iter().map(|[it, list]| (query::oid(it), query::numbers(list).collect()));
            Self {
                operations: operations.each_ref().map(is_true),
                has_all_tables: is_true(&has_all_tables),
                schemas: schemas.into_iter().flatten().collect(),
                tables: tables.collect(),
            }
        };
        publications.into_iter().map(read).collect()
    }

    fn has(&self, table: &Table) -> bool {
        self.has_all_tables
            || self.schemas.contains(&table.name.schema)
            || self.tables.contains_key(&table.oid)
    }
}

pub(super) fn setup_here(subscription: &Subscription, settings: &Settings) -> Setup {
    Setup {
        name: subscription.name.clone(),
        resolution: settings.conflict_resolution,
        is_enabled: subscription.enabled,
        origin_none: subscription.origin_none,
        two_phase: subscription.two_phase,
        has_workers: settings.workers > 0,
        retains: settings.retain_dead_tuples,
        is_preloaded: true,
        is_switched_on: settings.enabled,
        tracks_commits: xact::tracks_commit_timestamps(),
        has_functions: true,
    }
}

/// What is amiss with the other node's subscription, given this one's.
pub(super) fn hazards(ours: &Setup, theirs: &Setup) -> Vec<Hazard> {
    match (ours.resolution, theirs.resolution) {
        // Such as the way back after an upgrade, where only one node takes writes.
        (Resolution::Stock, Resolution::Stock) => Vec::new(),
        (Resolution::LastUpdateWins, Resolution::LastUpdateWins) => {
            let can_apply = theirs.has_workers
                && theirs.retains
                && theirs.is_switched_on
                && theirs.tracks_commits
                && !theirs.two_phase;
            let hazards = [
                (!theirs.origin_none).then(|| Hazard::Echo(theirs.clone())),
                (!can_apply).then(|| Hazard::BackWaits(theirs.clone())),
                (!theirs.is_enabled).then(|| Hazard::BackDisabled(theirs.clone())),
            ];
            hazards.into_iter().flatten().collect()
        }
        _ => vec![Hazard::Resolutions { ours: ours.clone(), theirs: theirs.clone() }],
    }
}
