//! One attempt to compare one table.

use std::collections::BTreeSet;
use std::time::Duration;

use pgoutput::Lsn;

use super::digest::Digest;
use super::link::Link;
use super::local::Local;
use super::peer::{InDoubt, Peer};
use super::position::Finder;
use super::reading::{Form, Reading};
use super::search::{Difference, Kind, Scan};
use super::setback::Setback;
use super::shape::{self, Column};
use crate::compare::published::PublishedTable;
use crate::failpoint;
use crate::pg::inspection::{Inspection, Moment};
use crate::pg::text::{Text, text};
use crate::pg::{process, query};
use crate::publisher::session::READING;

/// How long the other node of a pair is given to take this one's writes.
const PEER_PATIENCE: Duration = Duration::from_secs(10);

const OWN_WRITES: &str = "this node's own writes may be on their way to the other";
const OVERTAKEN: &str =
    "there are extra rows, but the table has no key and commits overtook each other";
const ORIGIN_NONE: &str =
    "with origin = none, rows that were replicated to the publisher are not sent on";

pub enum Verdict {
    Equal,
    Differs(Vec<Difference>),
    /// The hashes differ, and the reason says why that proves nothing.
    Undecided {
        may_clear: bool,
    },
}

pub struct Comparison {
    pub verdict: Verdict,
    pub reason: Option<Text>,
    /// The publisher's, and the subscriber's.
    pub rows: [u64; 2],
    pub lsn: Lsn,
}

pub struct Attempt<'a> {
    pub table: &'a PublishedTable,
    pub local: &'a Local,
    /// Whether the publisher may subscribe to this server's own writes.
    pub is_pair: bool,
    /// Whether an update whose row is missing inserts it. The other node is taken to do the same.
    pub revives_rows: bool,
    /// Whether the publisher leaves out what it has itself been sent.
    pub drops_replicated: bool,
    pub is_first: bool,
}

impl Attempt<'_> {
    /// Neither table is locked until both snapshots are taken, since apply might need that lock to get
    /// there. So each is then checked for what a snapshot does not protect from.
    pub fn run(
        &self,
        inspection: Inspection<'_>,
        mut finder: Finder<'_>,
    ) -> Result<Comparison, Setback> {
        let Self { table, local, .. } = *self;
        let storage_query = shape::storage_query(table.oid, &table.name());
        let storage = finder.link.reader.row::<1>(&storage_query)?;
        if storage[0].is_empty() {
            return Err(Setback::lasting("the publisher has replaced the table with another"));
        }
        let columns = shape::columns(finder.link.reader.rows(shape::columns_query(table.oid))?);
        let mut digest = self.digest(&columns, finder.link)?;

        let is_pair = self.is_pair && local.is_published;
        let peer = is_pair.then(|| Peer::ask(&mut finder.link.reader, local.relid)).transpose()?;
        let patience = if self.is_first { Duration::ZERO } else { PEER_PATIENCE };
        let confirmed = peer.as_ref().and_then(|peer| peer.catch_up(inspection, patience));
        if confirmed.is_some() {
            failpoint::reach("verify_confirmed");
        }
        let position = finder.find(inspection)?;
        let is_recent = confirmed.map(Moment::later_commits);
        failpoint::reach("verify_before_lock");

        let reader = &mut finder.link.reader;
        if reader.row(&storage_query)? != storage || !local.lock_unchanged(inspection) {
            return Err(Setback::passing(
                "the table keeps being truncated, rewritten or repartitioned",
            ));
        }
        READING.into_iter().for_each(|(name, value)| inspection.set(name, value));
        position.moment.enter();
        let mut scan = Scan::whole(reader, &digest)?;

        let rows = scan.rows;

        let in_doubt = (peer.as_ref().zip(is_recent))
            .filter(|_| scan.may_differ && position.is_exact && !local.is_shared)
            .and_then(|(peer, is_recent)| peer.keys_in_doubt(local.relid, &digest, is_recent));
        // Each with whether a difference is real all the same.
        let caveats = [
            local
                .is_shared
                .then(|| (text!["other tables are replicated into this one too"], false)),
            position.caveat.map(|caveat| (caveat, position.is_exact)),
            is_pair.then(|| (text![OWN_WRITES], in_doubt.is_some())),
        ];
        let caveat =
            caveats.into_iter().flatten().min_by_key(|(_, is_real)| scan.may_differ && *is_real);
        let InDoubt { keys, are_sent_whole } = in_doubt.unwrap_or_default();
        digest.left_out = keys;
        let left_out = (!digest.left_out.is_empty()).then(|| left_out(digest.left_out.len()));
        if left_out.is_some() {
            scan = Scan::whole(reader, &digest)?;
        }

        let undecided = |may_clear, why: Text| (Verdict::Undecided { may_clear }, Some(why));
        let differs = scan.differs();
        let (verdict, reason) = match caveat {
            _ if !scan.may_differ && left_out.is_none() => {
                (Verdict::Equal, caveat.map(|(why, _)| not_exact(&why)))
            }
            // A row that is left out may differ for good, unless its write replaces it over there.
            _ if !scan.may_differ => match are_sent_whole && self.revives_rows {
                true => (Verdict::Equal, left_out),
                false => undecided(true, text!["the hashes differ, but ", OWN_WRITES]),
            },
            Some((why, false)) => {
                undecided(!local.is_shared, text!["the hashes differ, but ", why])
            }
            _ if !differs => undecided(false, doubt_of(&digest)),
            _ => {
                let differences = scan.differences(reader, &digest)?;
                // Of two equal rows, apply may have removed the one that was left out of the snapshot.
                let is_extra = |difference: &Difference| difference.kind == Kind::Extra;
                if position.has_gaps && !digest.has_key && differences.iter().all(is_extra) {
                    undecided(true, text![OVERTAKEN])
                } else {
                    let quiet =
                        caveat.map(|(why, _)| text![why, ", but nothing was written meanwhile"]);
                    let dropped = self.drops_replicated.then(|| text![ORIGIN_NONE]);
                    (Verdict::Differs(differences), left_out.or(quiet).or(dropped))
                }
            }
        };
        Ok(Comparison { verdict, reason, rows, lsn: position.lsn })
    }

    fn digest(&self, remote: &[Column], link: &Link) -> Result<Digest, Setback> {
        let Self { table, local, .. } = *self;
        let mut columns = Vec::new();
        let is_compared = |sent: &&Column| {
            table.sends(sent.number, sent.is_generated)
                && !local.dropped.contains(sent.name.as_bytes())
        };
        for sent in remote.iter().filter(is_compared) {
            let own = local.columns.iter().find(|own| own.name == sent.name).ok_or_else(|| {
                Setback::lasting(text![
                    "column ",
                    query::identifier(&sent.name),
                    " is missing here"
                ])
            })?;
            columns.push(Reading::new(sent, own, link.has_same_encoding));
        }
        let (doubtful, sure): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|reading| reading.form == Form::Doubtful);
        let key_of = |columns: &'_ [Column]| -> Option<Vec<Text>> {
            let key = columns.iter().filter(|column| column.is_in_key);
            let key = Vec::from_iter(key.map(|column| column.name.clone()));
            let is_sure = |name: &Text| sure.iter().any(|reading| reading.name == *name);
            (!key.is_empty() && key.iter().all(is_sure)).then_some(key)
        };
        let names = key_of(remote).or_else(|| key_of(&local.columns));
        let is_in_key =
            |reading: &Reading| names.as_ref().is_none_or(|key| key.contains(&reading.name));
        let (key, others) = sure.into_iter().partition(is_in_key);
        Ok(Digest {
            sources: [
                text![if table.is_partitioned { "" } else { "ONLY " }, table.name()],
                local.source(),
            ],
            filter: table.filter.clone(),
            key,
            has_key: names.is_some(),
            others,
            doubtful,
            common_encoding: link.common_encoding(),
            salt: process::now().0 as u16,
            left_out: BTreeSet::new(),
        })
    }
}

fn not_exact(why: &Text) -> Text {
    text!["the rows are equal, though the comparison was not exact: ", why]
}

fn left_out(keys: usize) -> Text {
    let noun = if keys == 1 { " key" } else { " keys" };
    text![OWN_WRITES, ", so the comparison leaves out ", keys, noun, " that it had just written"]
}

fn doubt_of(digest: &Digest) -> Text {
    let names = Text::join(digest.doubtful.iter().map(|it| query::identifier(&it.name)), ", ");
    text![
        "the rows differ only where the two sides have other types or encodings, so that a faithful ",
        "copy may look different: in ",
        names
    ]
}
