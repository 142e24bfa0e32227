//! Checking a database's indexes against its tables.

use crate::installation::POSTGRES;
use crate::session::describe;
use crate::{Database, timeout};

/// Limits that a test has set for its own sessions must not cut the check short.
const LIFT_TIMEOUTS: &str = "
    SELECT set_config(name, '0', false) FROM pg_settings
    WHERE name IN ('statement_timeout', 'transaction_timeout')";

/// The function is bound by hand, so that it does not matter whether the database has the extension.
/// The rollback leaves no object behind, and sends no invalidation that would refresh what a worker
/// has cached.
const CHECK: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;
    CREATE FUNCTION pg_temp.bt_index_check(index regclass, heapallindexed boolean) RETURNS void
      LANGUAGE c STRICT AS '$libdir/amcheck';
    DO $$
    DECLARE
      index oid;
    BEGIN
      FOR index IN
        SELECT indexrelid
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
        WHERE amname = 'btree' AND relkind = 'i' AND relpersistence <> 't' AND indisvalid
          AND indrelid >= 16384 -- FirstNormalObjectId
          AND indrelid NOT IN (
            SELECT relation FROM pg_locks JOIN pg_database d ON d.oid = database
            WHERE datname = current_database() AND locktype = 'relation'
              AND mode = 'AccessExclusiveLock' AND pid IS NULL)
      LOOP
        BEGIN
          PERFORM pg_temp.bt_index_check(index, heapallindexed => true);
        EXCEPTION WHEN OTHERS THEN
          -- It may have been dropped since it was listed.
          IF EXISTS (SELECT FROM pg_index WHERE indexrelid = index AND indisvalid) THEN
            RAISE;
          END IF;
        END;
      END LOOP;
    END $$;
    ROLLBACK";

/// Fails unless each valid B-tree of a user's table, or of its TOAST table, is well formed and has
/// an entry for every row. The functions that compare data end with this.
///
/// It uses up a transaction id. It passes over a table that a prepared transaction keeps readers out
/// of, and over a standby, whose indexes are copies of its primary's.
#[track_caller]
pub fn assert_indexes_are_whole(database: &Database) {
    let mut session = database.as_user(POSTGRES).session();
    session.execute(LIFT_TIMEOUTS);
    if session.query("SELECT pg_is_in_recovery()") == "t" {
        return;
    }
    session.execute(&format!("SET lock_timeout = {}", timeout().as_millis()));
    if let Err(error) = session.try_rows(CHECK) {
        panic!("amcheck failed on {}: {}", database.conninfo(), describe(&error));
    }
}
