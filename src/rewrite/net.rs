//! The traces of a table whose key is deferrable, where only the net effect of a transaction counts.
//!
//! The other node takes a key that ends as it began for one that has not been written. A trace of it
//! would have this node skip a change that wins there.

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::retention::LocalXid;

use crate::pg::executor::Place;
use crate::pg::keyed_heap::KeyedHeap;
use crate::pg::memory;
use crate::pg::origin::OriginId;
use crate::shared::rewrites::Trace;
use crate::table::Stamp;
use crate::table::deed::{self, Mark};

/// `time_of` says when a transaction committed, if it counts. `None` if those have made or removed
/// more than `most` row versions.
pub fn traces(
    heap: &KeyedHeap,
    horizon: LocalXid,
    most: usize,
    time_of: impl FnMut(LocalXid) -> Option<Timestamp>,
) -> Option<Vec<Trace>> {
    let mut marks = marks(heap, horizon, most, time_of)?;
    marks.sort_unstable_by_key(|(key, _)| *key);
    let deeds_by_key = || {
        marks.chunk_by(|left, right| left.0 == right.0).map(|of_key| {
            let mut marks = Vec::from_iter(of_key.iter().map(|(_, mark)| *mark));
            (of_key[0].0, Vec::from_iter(deed::latest_first(&mut marks)))
        })
    };

    let compared =
        deeds_by_key().flat_map(|(_, deeds)| deeds).filter_map(|(_, deed)| deed.exchange());
    let mut contents: HashMap<Place, Option<u64>> =
        compared.flatten().map(|place| (place, None)).collect();
    if !contents.is_empty() {
        heap.scan_versions(horizon, |version| {
            contents.entry(version.place).and_modify(|it| *it = Some(version.content()));
        });
    }
    let are_alike = |[left, right]: [Place; 2]| {
        contents[&left].is_some() && contents[&left] == contents[&right]
    };

    let last_write = |(key, deeds): (u64, Vec<(Stamp, deed::Deed)>)| {
        let (Stamp { xid, is_delete, .. }, _) =
            deeds.into_iter().find(|(_, deed)| deed.is_write(are_alike))?;
        Some(Trace { key, xid, is_delete })
    };
    Some(deeds_by_key().filter_map(last_write).collect())
}

/// Each with the digest of its key.
fn marks(
    heap: &KeyedHeap,
    horizon: LocalXid,
    most: usize,
    mut time_of: impl FnMut(LocalXid) -> Option<Timestamp>,
) -> Option<Vec<(u64, Mark)>> {
    let (mut marks, mut is_whole) = (Vec::new(), true);
    heap.scan_versions(horizon, |version| {
        for (xid, is_delete) in [(Some(version.writer), false), (version.remover, true)] {
            let Some(xid) = xid.filter(|xid| !xid.precedes(horizon)) else { continue };
            let Some(time) = time_of(xid) else { continue };
            is_whole &= marks.len() < most;
            if is_whole {
                let by = Stamp { xid, commit: Some((time, OriginId::LOCAL)), is_delete };
                let successor = version.successor.filter(|_| is_delete);
                memory::push(
                    &mut marks,
                    (version.key(), Mark { by, place: version.place, successor }),
                );
            }
        }
    });
    is_whole.then_some(marks)
}
