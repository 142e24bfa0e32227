//! The subscription's replication origin, which is the only record of progress.
//!
//! A commit advances the origin to whatever position the session has set, and so does an abort,
//! after which the transaction would never be sent again. So the position is set only around a
//! commit, by [`at`], and is cleared on every way out of it.

use pgoutput::{Lsn, Timestamp};
use schedule::retention::LocalXid;

use super::process::{self, ExitStage, Pid};
use super::text::Text;
use super::{Oid, context, sys, xact};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OriginId(pub u16);

impl OriginId {
    /// Stands for this server itself.
    pub const LOCAL: Self = Self(0);

    /// The origin that this process writes as.
    pub fn current() -> Self {
        // SAFETY: reads a global.
        Self(unsafe { sys::replorigin_session_origin })
    }

    /// `None` if there is no such origin any more.
    pub fn name(self) -> Option<Text> {
        xact::assert_open();
        let mut name = std::ptr::null_mut();
        // SAFETY: the function sets `name` to a C string if it succeeds.
        context::with_scratch_memory(|| unsafe {
            sys::replorigin_by_oid(self.0, true, &mut name).then(|| Text::from_ptr(name))
        })
    }

    /// Whether it is a table sync's: named `pg_<subscription>_<table>`, or gone, as those are
    /// once the copy is done.
    pub fn is_table_sync(self) -> bool {
        self.name().is_none_or(|name| {
            name.as_bytes().strip_prefix(b"pg_").is_some_and(|rest| rest.contains(&b'_'))
        })
    }
}

/// When a local transaction committed, and as which origin. That is unknown without
/// `track_commit_timestamp`, before the commit, and long after it.
pub fn commit_of(xid: LocalXid) -> Option<(Timestamp, OriginId)> {
    let (mut time, mut origin) = (0, 0);
    // SAFETY: the function writes the two values.
    let is_known = xact::tracks_commit_timestamps()
        && unsafe { sys::TransactionIdGetCommitTsData(xid.0.into(), &mut time, &mut origin) };
    is_known.then_some((Timestamp(time), OriginId(origin)))
}

pub fn name_for(subscription: Oid) -> Text {
    name_of_worker(subscription, Oid::INVALID)
}

/// With a table, that of its sync worker.
fn name_of_worker(subscription: Oid, table: Oid) -> Text {
    let mut name = [0; sys::NAMEDATALEN as usize];
    let (buffer, size) = (name.as_mut_ptr(), name.len());
    // SAFETY: the function writes a C string of at most the size that it is given.
    unsafe {
        sys::ReplicationOriginNameForLogicalRep(subscription, table, buffer, size);
        Text::from_ptr(buffer)
    }
}

/// Drops the origin of a table's earlier copy, if there is one. A rollback does not bring its
/// position back.
pub(super) fn drop_for_table(subscription: Oid, table: Oid) {
    xact::assert_open();
    let name = name_of_worker(subscription, table).to_c_string();
    // SAFETY: the name is only read.
    unsafe { sys::replorigin_drop_by_name(name.as_ptr(), true, false) };
}

/// Shares the origin that `holder` holds. Call it after connecting. There is no leaving, short of
/// exiting: `replorigin_session_reset` would clear the holder's claim.
pub fn join(origin: OriginId, holder: Pid) {
    process::at_exit(ExitStage::Early, || set(Lsn::INVALID, Timestamp(0)));
    // SAFETY: takes no pointers, and writes a global.
    unsafe {
        sys::replorigin_session_setup(origin.0, holder.0);
        sys::replorigin_session_origin = origin.0;
    }
}

/// Flushes the local log as far as a subscription's origin has advanced, and returns its remote
/// position.
pub fn durable_progress_of(subscription: Oid) -> Lsn {
    // SAFETY: takes no pointers.
    of(subscription)
        .map_or(Lsn::INVALID, |it| Lsn(unsafe { sys::replorigin_get_progress(it.0, true) }))
}

/// That of a subscription's apply, if it has been created.
pub fn of(subscription: Oid) -> Option<OriginId> {
    xact::assert_open();
    let name = name_for(subscription).to_c_string();
    // SAFETY: the name is only read.
    Some(OriginId(unsafe { sys::replorigin_by_name(name.as_ptr(), true) }))
        .filter(|origin| *origin != OriginId::LOCAL)
}

/// Runs `commit` so that it advances the origin to `position`, and carries the time `time`.
pub fn at<T>(position: Lsn, time: Timestamp, commit: impl FnOnce() -> T) -> T {
    struct Clear;
    impl Drop for Clear {
        fn drop(&mut self) {
            set(Lsn::INVALID, Timestamp(0));
        }
    }
    let _clear = Clear;
    set(position, time);
    commit()
}

fn set(position: Lsn, time: Timestamp) {
    // SAFETY: writes globals.
    unsafe {
        sys::replorigin_session_origin_lsn = position.0;
        sys::replorigin_session_origin_timestamp = time.0;
    }
}
