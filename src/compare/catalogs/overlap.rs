//! The sequences of the two nodes of a pair that can hand out the same key.

use std::cmp::Ordering;
use std::time::Instant;

use hashbrown::{HashMap, HashSet};

use super::fed::FedColumn;
use super::hazard::{Hazard, SharedValues};
use super::side::PATIENCE;
use crate::compare::sequences::{self, Listed, Overlap, Supply};
use crate::pg::sequence::Position;
use crate::pg::{Oid, catalog};
use crate::publisher::session::{Failure, Session};

struct Rivals<'c> {
    column: &'c FedColumn,
    local: &'c Listed,
    ours: Supply,
    theirs: Supply,
}

/// One for each sequence here. `rank` is how this node's system identifier compares to the other's.
pub(super) fn find(
    session: &mut Session,
    columns: &[FedColumn],
    rank: Ordering,
) -> Result<Vec<Hazard>, Failure> {
    let wanted: HashSet<Oid> =
        columns.iter().flat_map(|column| &column.theirs).map(|feed| feed.sequence).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    session.deadline = Some(Instant::now() + PATIENCE);
    let mut remotes = Listed::remote(session)?;
    remotes.retain(|remote| wanted.contains(&remote.oid));
    session.deadline = Some(Instant::now() + PATIENCE);
    let positions = sequences::known_positions(session, &remotes)?;
    let supplies = remotes.iter().zip(positions).map(|(it, at)| (it.oid, it.supply(at)));
    let (supplies, locals) =
        (HashMap::<_, _>::from_iter(supplies), Listed::by_oid(Listed::local()));

    let mut all = Vec::new();
    for column in columns {
        for feed in &column.ours {
            let Some(local) = locals.get(&feed.sequence) else { continue };
            let position = catalog::sequence_position(local.oid);
            let ours = local
                .supply(position.map(|(last_value, is_called)| Position { last_value, is_called }));
            // Defaults that differ are taken to keep the values apart.
            let alike = column.theirs.iter().filter(|it| it.expression == feed.expression);
            let theirs = alike.filter_map(|feed| supplies.get(&feed.sequence).copied());
            all.extend(theirs.map(|theirs| Rivals { column, local, ours, theirs }));
        }
    }
    let node = node_number(&all, rank);
    all.sort_by_key(|it| (&it.local.name, std::cmp::Reverse(it.ours.overlap(&it.theirs))));
    all.dedup_by_key(|it| it.local.oid);
    let hazard = |Rivals { column, local, ours, theirs }| {
        let overlap = ours.overlap(&theirs);
        (overlap != Overlap::None).then(|| {
            Hazard::SharedValues(SharedValues {
                relid: column.relid,
                table: column.table.clone(),
                column: column.name.clone(),
                sequence: local.name.clone(),
                is_distant: overlap == Overlap::Distant,
                is_unread: theirs.position.is_none(),
                node,
                has_share: node.is_some() && ours.share(2) == node,
            })
        })
    };
    Ok(all.into_iter().filter_map(hazard).collect())
}

/// This node's number, on which both nodes agree. It goes by any share that one of them has already.
fn node_number(all: &[Rivals<'_>], rank: Ordering) -> Option<i32> {
    let taken = all.iter().find_map(|it| match (it.ours.share(2), it.theirs.share(2)) {
        (ours, theirs) if ours == theirs => None,
        (ours, theirs) => ours.or(theirs.map(|theirs| 3 - theirs)),
    });
    taken.or(rank.is_ne().then_some(if rank.is_lt() { 1 } else { 2 }))
}
