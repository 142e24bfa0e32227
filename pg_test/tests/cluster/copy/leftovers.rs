//! What a copy must leave as it was, and what it must not leave behind.

use pg_test::{Database, Subscription};

/// The definitions of the user's tables, without OIDs, so that two servers can be compared.
pub fn catalog(database: &Database) -> Vec<String> {
    database.rows(
        "WITH mine AS (
           SELECT * FROM pg_class
           WHERE oid >= 16384 -- FirstNormalObjectId
             AND relnamespace::regnamespace::text NOT IN ('pg_toast', 'parallel_apply'))
         SELECT (c.oid::regclass, relkind, relpersistence, relreplident, relowner::regrole,
                 reloptions, relhasindex, obj_description(c.oid), pg_get_indexdef(indexrelid),
                 indisvalid, indisready, indislive, indisclustered, indisreplident, indimmediate,
                 indcheckxmin)::text
         FROM mine c LEFT JOIN pg_index ON indexrelid = c.oid
         UNION ALL
         SELECT (conrelid::regclass, conname, pg_get_constraintdef(oid), convalidated,
                 conindid::regclass, obj_description(oid))::text
         FROM pg_constraint WHERE conrelid IN (SELECT oid FROM mine)
         ORDER BY 1",
    )
}

/// Waits until no slot, origin, connection, process or temporary file of a copy is left.
#[track_caller]
pub fn wait_for_no_leftovers(subscription: &Subscription) {
    subscription.publisher.wait_for(
        "SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '_sync_'
         UNION ALL
         SELECT application_name FROM pg_stat_replication
         WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE active)",
        "",
    );
    subscription.subscriber.wait_for(
        r"SELECT roname FROM pg_replication_origin WHERE roname ~ '^pg_\d+_\d+$'
          UNION ALL
          SELECT backend_type FROM pg_stat_activity
          WHERE backend_type IN ('parallel_apply copy worker', 'parallel_apply analyzer')
          UNION ALL
          (SELECT pg_ls_dir('base/pgsql_tmp', true, false)
           -- Once stock apply has spooled a stream, it keeps the directory until it exits.
           EXCEPT SELECT format('pgsql_tmp%s.0.fileset', pid) FROM pg_stat_subscription
                  WHERE relid IS NULL)",
        "",
    );
}

/// The files of tables and indexes that the catalog does not know, and the journals that list such.
pub fn stray_files(database: &Database) -> Vec<String> {
    database.execute("CHECKPOINT");
    database.rows(
        "SELECT file FROM pg_database d, pg_ls_dir('base/' || d.oid) file
         WHERE datname = current_database()
           AND CASE WHEN file ~ '^[0-9]+$' THEN pg_filenode_relation(0, file::oid) IS NULL END
         UNION ALL
         SELECT 'pg_logical/' || file FROM pg_ls_dir('pg_logical') file
         WHERE file ~ '^parallel_apply'",
    )
}
