# A collector for sql_exporter. Connect to each database that has subscriptions, as a member of
# pg_monitor. A figure that is unknown has no sample.
collector_name: parallel_apply

metrics:
  - metric_name: parallel_apply_state
    type: gauge
    help: 1 for the state that the subscription is in, and 0 for the others.
    key_labels: [datname, subname, state]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, known AS state, (state = known)::int AS value
      FROM parallel_apply.status,
           unnest('{stock, disabled, starting, applying, waiting, error}'::text[]) AS known

  - metric_name: parallel_apply_bottleneck
    type: gauge
    help: 1 for what holds apply back.
    key_labels: [datname, subname, bottleneck]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, bottleneck, 1 AS value
      FROM parallel_apply.status WHERE bottleneck IS NOT NULL

  - metric_name: parallel_apply_lag_seconds
    type: gauge
    help: Age of the oldest publisher commit that is not yet applied.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, extract(epoch FROM lag)::float8 AS value
      FROM parallel_apply.status WHERE lag IS NOT NULL

  - metric_name: parallel_apply_lag_bytes
    type: gauge
    help: Publisher WAL that is not yet applied.
    key_labels: [datname, subname]
    values: [lag_bytes]
    query: |
      SELECT current_database() AS datname, subname, lag_bytes
      FROM parallel_apply.status WHERE lag_bytes IS NOT NULL

  - metric_name: parallel_apply_silence_seconds
    type: gauge
    help: Time since the last message from the publisher was read.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname,
             extract(epoch FROM clock_timestamp() - last_message_time)::float8 AS value
      FROM parallel_apply.status WHERE last_message_time IS NOT NULL

  - metric_name: parallel_apply_lock_wait_seconds
    type: gauge
    help: How long the worker that is next to commit has waited for a lock.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname,
             extract(epoch FROM clock_timestamp() - waiting_since)::float8 AS value
      FROM parallel_apply.workers WHERE is_oldest AND waiting_for = 'lock'

  - metric_name: parallel_apply_transactions_set_aside
    type: gauge
    help: Transactions that are set aside, and neither replayed nor discarded.
    key_labels: [datname, subname]
    values: [transactions_set_aside]
    query: |
      SELECT current_database() AS datname, subname, transactions_set_aside
      FROM parallel_apply.status WHERE transactions_set_aside IS NOT NULL

  - metric_name: parallel_apply_workers_wanted
    type: gauge
    help: Workers that the subscription is set to have.
    key_labels: [datname, subname]
    values: [workers_wanted]
    query_ref: status

  - metric_name: parallel_apply_workers_running
    type: gauge
    help: Workers that the subscription has.
    key_labels: [datname, subname]
    values: [workers_running]
    query_ref: status

  - metric_name: parallel_apply_transactions_total
    type: counter
    help: Publisher transactions applied.
    key_labels: [datname, subname]
    values: [transactions]
    query_ref: status

  - metric_name: parallel_apply_commits_total
    type: counter
    help: Local commits.
    key_labels: [datname, subname]
    values: [commits]
    query_ref: status

  - metric_name: parallel_apply_changes_total
    type: counter
    help: Row changes applied.
    key_labels: [datname, subname]
    values: [changes]
    query_ref: status

  - metric_name: parallel_apply_changes_folded_total
    type: counter
    help: Updates folded into a later one of the same row.
    key_labels: [datname, subname]
    values: [changes_folded]
    query_ref: status

  - metric_name: parallel_apply_retries_total
    type: counter
    help: Times that work was rolled back and done again in order.
    key_labels: [datname, subname]
    values: [retries]
    query_ref: status

  - metric_name: parallel_apply_conflicts_total
    type: counter
    help: Conflicts, by type.
    key_labels: [datname, subname]
    value_label: type
    values:
      - insert_exists
      - update_origin_differs
      - update_exists
      - update_deleted
      - update_missing
      - delete_origin_differs
      - delete_missing
      - multiple_unique_conflicts
    query_ref: status

  - metric_name: parallel_apply_lost_writes_total
    type: counter
    help: Changes that were skipped for a concurrent local write.
    key_labels: [datname, subname]
    values: [lost_writes]
    query: |
      SELECT current_database() AS datname, subname, lost_writes FROM parallel_apply.status

  - metric_name: parallel_apply_last_update_wins
    type: gauge
    help: 1 if the later commit wins a conflict.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, (value = 'last_update_wins')::int AS value
      FROM parallel_apply.options WHERE option = 'conflict_resolution'

  - metric_name: parallel_apply_retention_active
    type: gauge
    help: 1 while deleted rows are retained. Only for subscriptions that ask for it.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, retention_active::int AS value
      FROM parallel_apply.status JOIN parallel_apply.options USING (subname)
      WHERE option = 'retain_dead_tuples' AND value = 'on'

  - metric_name: parallel_apply_retention_age_seconds
    type: gauge
    help: Age of the horizon that holds back vacuum.
    key_labels: [datname, subname]
    values: [value]
    query: |
      SELECT current_database() AS datname, subname, extract(epoch FROM retention_age)::float8 AS value
      FROM parallel_apply.status WHERE retention_age IS NOT NULL

  - metric_name: parallel_apply_tables
    type: gauge
    help: Tables in the subscription.
    key_labels: [datname, subname]
    values: [tables_total]
    query_ref: table_counts

  - metric_name: parallel_apply_tables_ready
    type: gauge
    help: Tables whose initial copy is done, and has caught up.
    key_labels: [datname, subname]
    values: [tables_ready]
    query_ref: table_counts

  - metric_name: parallel_apply_tables_failing
    type: gauge
    help: Tables whose initial copy is failing.
    key_labels: [datname, subname]
    values: [failing]
    query_ref: copies

  - metric_name: parallel_apply_rows_copied
    type: gauge
    help: Rows copied so far into the tables that are not ready.
    key_labels: [datname, subname]
    values: [rows_copied]
    query_ref: copies

  # diagnose() may scan tables, so it is called only during a copy.
  - metric_name: parallel_apply_copy_held_back
    type: gauge
    help: 1 for each setting that holds the initial copy back.
    key_labels: [datname, subname, setting]
    values: [value]
    query: |
      SELECT DISTINCT current_database() AS datname, subname,
             split_part(problem, '"', 2) AS setting, 1 AS value
      FROM parallel_apply.diagnose()
      WHERE problem ~ '^"\w+" holds back the copy'
        AND EXISTS (SELECT FROM parallel_apply.status WHERE tables_ready < tables_total)

queries:
  - query_name: status
    query: |
      SELECT current_database() AS datname, subname, workers_wanted, workers_running,
             transactions, commits, changes, changes_folded, retries,
             confl_insert_exists AS insert_exists,
             confl_update_origin_differs AS update_origin_differs,
             confl_update_exists AS update_exists,
             confl_update_deleted AS update_deleted,
             confl_update_missing AS update_missing,
             confl_delete_origin_differs AS delete_origin_differs,
             confl_delete_missing AS delete_missing,
             confl_multiple_unique_conflicts AS multiple_unique_conflicts
      FROM parallel_apply.status

  # Apart from the above, which also works before ALTER EXTENSION UPDATE.
  - query_name: table_counts
    query: |
      SELECT current_database() AS datname, subname, tables_ready, tables_total
      FROM parallel_apply.status

  # The tables view reads the definition of each table, so it is left alone once all are ready.
  - query_name: copies
    query: |
      SELECT current_database() AS datname, subname, count(sync_error) AS failing,
             coalesce(sum(rows_copied), 0)::bigint AS rows_copied
      FROM parallel_apply.status LEFT JOIN (
          SELECT * FROM parallel_apply.tables
          WHERE sync_state <> 'ready'
            AND EXISTS (SELECT FROM parallel_apply.status WHERE tables_ready < tables_total)
      ) AS unready USING (subname)
      GROUP BY subname
