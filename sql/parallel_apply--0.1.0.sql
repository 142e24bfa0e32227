\echo Use "CREATE EXTENSION parallel_apply" to load this file. \quit

COMMENT ON SCHEMA parallel_apply IS 'functions and views of the parallel_apply extension';
GRANT USAGE ON SCHEMA parallel_apply TO PUBLIC;

-- Anyone may call these. Those that change something check that the caller owns the subscription.

CREATE FUNCTION parallel_apply.set_workers(subscription name, workers integer)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_workers';
COMMENT ON FUNCTION parallel_apply.set_workers(name, integer) IS
    'sets a subscription''s number of workers; 0 leaves it to stock apply';

CREATE FUNCTION parallel_apply.set_option(subscription name, option text, value text)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_option';
COMMENT ON FUNCTION parallel_apply.set_option(name, text, text) IS
    'sets an option of a subscription, in the syntax of a GUC';

CREATE FUNCTION parallel_apply.set_option(subscription name, option text, value boolean)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_option';
COMMENT ON FUNCTION parallel_apply.set_option(name, text, boolean) IS
    'sets an option of a subscription to a Boolean';

CREATE FUNCTION parallel_apply.set_option(subscription name, option text, value integer)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_set_option';
COMMENT ON FUNCTION parallel_apply.set_option(name, text, integer) IS
    'sets an option of a subscription to an integer, in the unit of its GUC';

CREATE FUNCTION parallel_apply.reset_option(subscription name, option text DEFAULT NULL)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_reset_option';
COMMENT ON FUNCTION parallel_apply.reset_option(name, text) IS
    'makes one option of a subscription, or all, follow the GUCs again';

CREATE FUNCTION parallel_apply.reset_stats(subscription name DEFAULT NULL)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_reset_stats';
COMMENT ON FUNCTION parallel_apply.reset_stats(name) IS
    'zeroes the counters of one subscription, or of all in this database';

CREATE FUNCTION parallel_apply.wait_for_lsn(subscription name, lsn pg_lsn, timeout interval)
RETURNS boolean
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_wait_for_lsn';
COMMENT ON FUNCTION parallel_apply.wait_for_lsn(name, pg_lsn, interval) IS
    'waits until a publisher position is applied and durable, and every table is ready';

CREATE FUNCTION parallel_apply.diagnose()
RETURNS TABLE (subname name, severity text, problem text, hint text)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_diagnose';
COMMENT ON FUNCTION parallel_apply.diagnose() IS
    'lists what is wrong or slow in this set-up, and how to mend it';
REVOKE EXECUTE ON FUNCTION parallel_apply.diagnose() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION parallel_apply.diagnose() TO pg_monitor;

-- The function behind each view demands the privilege to select from that view.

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
    last_error_lsn pg_lsn
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_status';
COMMENT ON FUNCTION parallel_apply._status() IS 'the rows of parallel_apply.status';

CREATE VIEW parallel_apply.status AS SELECT * FROM parallel_apply._status();
COMMENT ON VIEW parallel_apply.status IS 'state, lag and counters of each subscription';
GRANT SELECT ON parallel_apply.status TO pg_monitor;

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
    clock_wait_time interval
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_workers';
COMMENT ON FUNCTION parallel_apply._workers() IS 'the rows of parallel_apply.workers';

CREATE VIEW parallel_apply.workers AS SELECT * FROM parallel_apply._workers();
COMMENT ON VIEW parallel_apply.workers IS 'what each worker does, and what it waits for';
GRANT SELECT ON parallel_apply.workers TO pg_monitor;

CREATE FUNCTION parallel_apply._tables()
RETURNS TABLE (
    subname name,
    relid regclass,
    class text,
    reason text
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_tables';
COMMENT ON FUNCTION parallel_apply._tables() IS 'the rows of parallel_apply.tables';

CREATE VIEW parallel_apply.tables AS SELECT * FROM parallel_apply._tables();
COMMENT ON VIEW parallel_apply.tables IS 'how far each subscribed table can be applied in parallel';
GRANT SELECT ON parallel_apply.tables TO pg_monitor;

CREATE FUNCTION parallel_apply._options()
RETURNS TABLE (
    subname name,
    option text,
    value text,
    source text
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_options';
COMMENT ON FUNCTION parallel_apply._options() IS 'the rows of parallel_apply.options';

CREATE VIEW parallel_apply.options AS SELECT * FROM parallel_apply._options();
COMMENT ON VIEW parallel_apply.options IS 'the settings in force for each subscription';
GRANT SELECT ON parallel_apply.options TO pg_monitor;

-- This one holds row data, so pg_monitor does not get it.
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
    remote_row jsonb
)
LANGUAGE c ROWS 10 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'parallel_apply_conflicts';
COMMENT ON FUNCTION parallel_apply._conflicts() IS 'the rows of parallel_apply.conflicts';

CREATE VIEW parallel_apply.conflicts AS SELECT * FROM parallel_apply._conflicts();
COMMENT ON VIEW parallel_apply.conflicts IS 'recent conflicts in tables that the reader may read';
