# Prometheus alert rules for the metrics of parallel_apply.collector.yml. The thresholds are a
# starting point. docs/troubleshooting.md says what to do about each symptom.
groups:
  - name: parallel_apply
    rules:
      - alert: ParallelApplyStopped
        expr: sum without (state) (parallel_apply_state{state=~"error|waiting|starting"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} applies nothing
          description: See state_reason and last_error in parallel_apply.status.

      # Stock apply can be silent while it is well. Its timeout leads to ParallelApplyStopped.
      - alert: ParallelApplyPublisherSilent
        expr: |
          parallel_apply_silence_seconds > 45
          and sum without (state) (parallel_apply_state{state=~"applying|starting|error"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} hears nothing from its publisher
          description: Check the publisher and the network. Apply that is blocked stops reading too.

      - alert: ParallelApplyLagUnknown
        expr: |
          sum without (state) (parallel_apply_state{state="applying"}) > 0
          unless parallel_apply_lag_bytes
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} cannot tell how far behind it is
          description: The publisher does not answer the stream, or an ordinary connection.

      - alert: ParallelApplyDisabled
        expr: parallel_apply_state{state="disabled"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} is disabled
          description: Its slot keeps WAL on the publisher. disable_on_error may have done this.

      - alert: ParallelApplyTransactionsSetAside
        expr: parallel_apply_transactions_set_aside > 0
        for: 0m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} lacks transactions that it has set aside
          description: Replay or discard them. parallel_apply.findings has the statements.

      - alert: ParallelApplyCopyFailing
        expr: parallel_apply_tables_failing > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} fails to copy a table
          description: See sync_error in parallel_apply.tables.

      - alert: ParallelApplyCopyHeldBack
        expr: parallel_apply_copy_held_back == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: Subscription {{ $labels.subname }} would copy faster with a higher {{ $labels.setting }}
          description: parallel_apply.diagnose() has the value to set.

      - alert: ParallelApplyLagging
        expr: parallel_apply_lag_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} is more than five minutes behind
          description: See bottleneck in parallel_apply.status.

      - alert: ParallelApplyBacklog
        expr: parallel_apply_lag_bytes > 10 * 2 ^ 30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} is more than 10 GB behind
          description: The publisher keeps all of that WAL.

      - alert: ParallelApplyBlocked
        expr: parallel_apply_lock_wait_seconds > 60
        for: 0m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} waits for a lock
          description: See blocked_by in parallel_apply.workers.

      - alert: ParallelApplyShortOfWorkers
        expr: |
          parallel_apply_workers_running < parallel_apply_workers_wanted
          and sum without (state) (parallel_apply_state{state=~"applying|stock"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} has fewer workers than it wants
          description: parallel_apply.diagnose() names the limit that is too low.

      - alert: ParallelApplyLostWrites
        expr: increase(parallel_apply_lost_writes_total[10m]) > 0
        for: 0m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} has given up writes for concurrent local ones
          description: See the rows with lost_write in parallel_apply.conflicts or the log table.

      # In a pair, each write to a row that the other node wrote last is a conflict.
      - alert: ParallelApplyConflicts
        expr: |
          increase(parallel_apply_conflicts_total[10m]) > 0
          unless ignoring (type) parallel_apply_last_update_wins == 1
        for: 0m
        labels:
          severity: info
        annotations:
          summary: Subscription {{ $labels.subname }} had {{ $labels.type }} conflicts
          description: See parallel_apply.conflicts and the server log.

      - alert: ParallelApplyRetentionStalled
        expr: parallel_apply_retention_age_seconds > 600
        for: 0m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} holds back vacuum in the whole cluster
          description: See retention_waiting_for in parallel_apply.status.

      - alert: ParallelApplyRetentionInactive
        expr: parallel_apply_retention_active == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} does not retain deleted rows
          description: A late update of a deleted row is taken for update_missing.
