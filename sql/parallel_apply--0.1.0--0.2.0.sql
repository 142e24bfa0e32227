\echo Use "ALTER EXTENSION parallel_apply UPDATE" to load this file. \quit

-- A view is replaced in place, which keeps its grants and the views that users have built on it. A
-- function cannot be given more columns, so the old one stands aside until its view has let go.

ALTER FUNCTION parallel_apply._status() RENAME TO _old_status;

CREATE FUNCTION parallel_apply._status()
RETURNS TABLE (
    subid oid,
    subname name,
    state text,
    state_reason text,
    leader_pid integer,
    workers_wanted integer,
    workers_running integer,
    grouping_active boolean,
    bottleneck text,
    last_progress_time timestamptz,
    publisher_lsn pg_lsn,
    received_lsn pg_lsn,
    applied_lsn pg_lsn,
    flushed_lsn pg_lsn,
    lag_bytes bigint,
    lag interval,
    transactions bigint,
    commits bigint,
    changes bigint,
    changes_folded bigint,
    retries bigint,
    streams_applied_early bigint,
    retention_active boolean,
    retention_xmin xid,
    retention_age interval,
    retention_waiting_for text,
    confl_insert_exists bigint,
    confl_update_origin_differs bigint,
    confl_update_exists bigint,
    confl_update_deleted bigint,
    confl_update_missing bigint,
    confl_delete_origin_differs bigint,
    confl_delete_missing bigint,
    confl_multiple_unique_conflicts bigint,
    last_error text,
    last_error_sqlstate text,
    last_error_time timestamptz,
    last_error_lsn pg_lsn,
    tables_ready integer,
    tables_total integer,
    last_message_time timestamptz,
    last_error_relid regclass,
    last_error_column name,
    transactions_set_aside bigint,
    lost_writes bigint
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_status';
COMMENT ON FUNCTION parallel_apply._status() IS 'the rows of parallel_apply.status';

CREATE OR REPLACE VIEW parallel_apply.status AS SELECT * FROM parallel_apply._status();
DROP FUNCTION parallel_apply._old_status();

ALTER FUNCTION parallel_apply._tables() RENAME TO _old_tables;

CREATE FUNCTION parallel_apply._tables()
RETURNS TABLE (
    subname name,
    relid regclass,
    class text,
    reason text,
    sync_state text,
    rows_copied bigint,
    rows_estimated bigint,
    copy_workers integer,
    sync_error text
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_tables';
COMMENT ON FUNCTION parallel_apply._tables() IS 'the rows of parallel_apply.tables';

CREATE OR REPLACE VIEW parallel_apply.tables AS SELECT * FROM parallel_apply._tables();
COMMENT ON VIEW parallel_apply.tables IS
    'how far each subscribed table is copied, and can be applied in parallel';
DROP FUNCTION parallel_apply._old_tables();

ALTER FUNCTION parallel_apply._conflicts() RENAME TO _old_conflicts;

CREATE FUNCTION parallel_apply._conflicts()
RETURNS TABLE (
    subname name,
    detected_at timestamptz,
    relid regclass,
    conflict_type text,
    resolution text,
    remote_lsn pg_lsn,
    remote_commit_time timestamptz,
    local_commit_time timestamptz,
    key jsonb,
    local_row jsonb,
    remote_row jsonb,
    lost_write boolean
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_conflicts';
COMMENT ON FUNCTION parallel_apply._conflicts() IS 'the rows of parallel_apply.conflicts';

CREATE OR REPLACE VIEW parallel_apply.conflicts AS SELECT * FROM parallel_apply._conflicts();
DROP FUNCTION parallel_apply._old_conflicts();

ALTER FUNCTION parallel_apply._workers() RENAME TO _old_workers;

CREATE FUNCTION parallel_apply._workers()
RETURNS TABLE (
    subname name,
    pid integer,
    state text,
    is_oldest boolean,
    remote_xid xid,
    relid regclass,
    waiting_for text,
    waiting_since timestamptz,
    blocked_by integer[],
    transactions bigint,
    changes bigint,
    apply_time interval,
    idle_time interval,
    dependency_wait_time interval,
    commit_order_wait_time interval,
    input_wait_time interval,
    flush_wait_time interval,
    clock_wait_time interval,
    pages_read_ahead bigint
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_workers';
COMMENT ON FUNCTION parallel_apply._workers() IS 'the rows of parallel_apply.workers';

CREATE OR REPLACE VIEW parallel_apply.workers AS SELECT * FROM parallel_apply._workers();
DROP FUNCTION parallel_apply._old_workers();

-- Anyone may call these. They check that the caller owns the table.

CREATE FUNCTION parallel_apply.set_table_option(relid regclass, option text, value text)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_table_option';
COMMENT ON FUNCTION parallel_apply.set_table_option(regclass, text, text) IS
    'sets an option of a table, and of its partitions that have none of their own';

CREATE FUNCTION parallel_apply.reset_table_option(relid regclass, option text DEFAULT NULL)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_reset_table_option';
COMMENT ON FUNCTION parallel_apply.reset_table_option(regclass, text) IS
    'removes one option of a table, or all';

CREATE FUNCTION parallel_apply._findings()
RETURNS TABLE (
    subname name,
    severity text,
    problem text,
    hint text,
    code text,
    relid regclass,
    statement text,
    run_on text
)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_findings';
COMMENT ON FUNCTION parallel_apply._findings() IS
    'the rows of parallel_apply.findings';

CREATE VIEW parallel_apply.findings AS SELECT * FROM parallel_apply._findings();
COMMENT ON VIEW parallel_apply.findings IS
    'what is wrong or slow in this set-up, with the statement that mends it';
GRANT SELECT ON parallel_apply.findings TO pg_monitor;

-- Anyone may call these. They check that the caller owns the subscription.

CREATE FUNCTION parallel_apply.set_option(subscription name, option text, value interval)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_option';
COMMENT ON FUNCTION parallel_apply.set_option(name, text, interval) IS
    'sets an option of a subscription to a duration';

-- These two read the name of a table by the caller's search_path, and then pin that themselves.

ALTER FUNCTION parallel_apply.set_option(name, text, text) RESET search_path;

CREATE FUNCTION parallel_apply.create_log(subscription name, name text)
RETURNS void
LANGUAGE c
AS 'MODULE_PATHNAME', 'parallel_apply_create_log';
COMMENT ON FUNCTION parallel_apply.create_log(name, text) IS
    'creates a table for conflicts and for transactions that are set aside, and sets log_table';

CREATE FUNCTION parallel_apply.verify(subscription name, tables regclass[] DEFAULT NULL)
RETURNS TABLE (
    relid regclass,
    result text,
    reason text,
    publisher_rows bigint,
    subscriber_rows bigint,
    lsn pg_lsn,
    differences jsonb
)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_verify';
COMMENT ON FUNCTION parallel_apply.verify(name, regclass[]) IS
    'compares tables with the publisher''s, each at one position of the stream';

CREATE FUNCTION parallel_apply.resync(subscription name, relid regclass)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_resync';
COMMENT ON FUNCTION parallel_apply.resync(name, regclass) IS
    'empties one table and has it copied again';

CREATE FUNCTION parallel_apply.sync_sequences(subscription name, margin bigint DEFAULT 0)
RETURNS TABLE (sequence regclass, old_value bigint, new_value bigint)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_sync_sequences';
COMMENT ON FUNCTION parallel_apply.sync_sequences(name, bigint) IS
    'moves each sequence up to the publisher''s of the same name';

CREATE FUNCTION parallel_apply.cutover(subscription name, timeout interval DEFAULT '5 min')
RETURNS pg_lsn
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_cutover';
COMMENT ON FUNCTION parallel_apply.cutover(name, interval) IS
    'waits for all that the publisher has committed, and syncs the sequences';

CREATE FUNCTION parallel_apply.replay(
    subscription name,
    finish_lsn pg_lsn,
    overwrite boolean DEFAULT false
)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_replay';
COMMENT ON FUNCTION parallel_apply.replay(name, pg_lsn, boolean) IS
    'applies a transaction that was set aside';

CREATE FUNCTION parallel_apply.discard(subscription name, finish_lsn pg_lsn)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_discard';
COMMENT ON FUNCTION parallel_apply.discard(name, pg_lsn) IS
    'gives up a transaction that was set aside';

CREATE FUNCTION parallel_apply.interleave_sequences(node integer, nodes integer)
RETURNS TABLE (sequence regclass, increment_by bigint, next_value bigint)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_interleave_sequences';
COMMENT ON FUNCTION parallel_apply.interleave_sequences(integer, integer) IS
    'has each sequence that feeds a key hand out only this node''s share of the values';
