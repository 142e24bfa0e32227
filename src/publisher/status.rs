//! What the stream cannot tell: where the publisher's log ends, and what it is still committing.

use pgoutput::{Lsn, Timestamp};
use schedule::retention::{self, Sample};

use super::connection::Question;
use crate::pg::client::Row;

/// The first version with 64-bit transaction IDs in SQL.
const FIRST_WITH_XID8: i32 = 13_00_00;

// Every name is qualified and no operator is used, so the session's settings do not matter.
const POSITION: &str = "
    SELECT (pg_catalog.pg_control_system()).system_identifier,
           pg_catalog.pg_is_in_recovery(),
           CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn()
                ELSE pg_catalog.pg_current_wal_lsn() END,
           pg_catalog.current_setting('synchronous_commit'),
           pg_catalog.current_setting('synchronous_standby_names')";

// `now` is from before the snapshot, and `age` and the insert position are from after it. `xmax`
// only follows the transactions that have ended; its age is how far the next ID is ahead of it.
const SAMPLE: &str = ",
           pg_catalog.now(),
           pg_catalog.pg_snapshot_xmin(s),
           pg_catalog.pg_snapshot_xmax(s),
           pg_catalog.age(pg_catalog.pg_snapshot_xmax(s)::pg_catalog.xid),
           CASE WHEN NOT pg_catalog.pg_is_in_recovery()
                THEN pg_catalog.pg_current_wal_insert_lsn() END,
           pg_catalog.current_setting('wal_block_size')::pg_catalog.int4
    FROM pg_catalog.pg_current_snapshot() AS s";

pub struct Status {
    pub system_id: u64,
    pub is_standby: bool,
    /// The end of the log.
    pub position: Lsn,
    /// The standbys, as in `synchronous_standby_names`, whose flush its commits wait for.
    pub awaited_standbys: Vec<u8>,
    /// A standby has none, nor has a publisher that is too old.
    pub sample: Option<Sample>,
}

pub struct StatusQuestion;

impl Question for StatusQuestion {
    type Answer = Status;

    fn sql(&self, server_version: i32) -> String {
        [POSITION, if server_version >= FIRST_WITH_XID8 { SAMPLE } else { "" }].concat()
    }

    fn read(&self, rows: &[Row]) -> Option<Status> {
        let [row] = rows else { return None };
        let number = |column: usize| {
            let bytes = row.get(column).filter(|bytes| (1..=8).contains(&bytes.len()))?;
            Some(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        };
        let sample = || {
            Some(Sample {
                clock: Timestamp(number(5)?.cast_signed()),
                oldest_running: number(6)?,
                next_xid: number(7)?.checked_add(number(8)?)?,
                inserted: retention::reachable(Lsn(number(9)?), number(10)?),
            })
        };
        Some(Status {
            system_id: number(0)?,
            is_standby: number(1)? != 0,
            position: Lsn(number(2)?),
            awaited_standbys: if row.get(3)? == b"on" { row.get(4)?.to_vec() } else { Vec::new() },
            sample: sample(),
        })
    }
}
