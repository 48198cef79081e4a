# docs/operations.md says what to do about each failure.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: modsieve}
spec:
  groups:
    - name: modsieve
      rules:
        - alert: ModsieveDown
          # The range keeps a component whose pods are all gone, while other pods are still scraped.
          expr: |
            group by (namespace, app_kubernetes_io_component) (last_over_time(modsieve_ready[6h]))
              unless on (namespace, app_kubernetes_io_component) modsieve_ready == 1
              or absent(last_over_time(modsieve_ready[6h]))
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No pod is ready, so posts are not being classified.
        - alert: ModsieveBehind
          expr: |
            sum by (namespace) (modsieve_lag_records)
              > 100 + 300 * sum by (namespace) (rate(modsieve_records_total[5m]))
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The backlog is more than five minutes of throughput. Add workers or partitions.
        - alert: ModsievePostsExpired
          expr: |
            sum by (namespace) (increase(modsieve_expired_records_total[1h])) > 0
              or sum by (namespace) (modsieve_expired_records_total
                unless modsieve_expired_records_total offset 1h) > 0
          labels: {severity: critical}
          annotations:
            summary: Kafka deleted posts before they were classified.
        - alert: ModsieveAllRecordsFiltered
          expr: |
            sum by (namespace) (increase(modsieve_records_total{outcome="filtered"}[15m])) > 0
              unless sum by (namespace) (increase(modsieve_records_total{outcome="verdict"}[15m])) > 0
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: Records are filtered out and none gets a verdict. Check the input filter.
        - alert: ModsieveFieldNeverMatches
          expr: |
            sum by (namespace, field) (increase(modsieve_field_matches_total[1h])) == 0
              and on (namespace)
                sum by (namespace) (increase(modsieve_records_total{outcome="verdict"}[1h])) > 100
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: No record in the last hour had the configured field {{ $labels.field }}.
        - alert: ModsieveStartedWithoutOffset
          # The counter can be incremented before its first scrape, which `increase` does not see.
          expr: |
            sum by (namespace) (increase(modsieve_offset_resets_total{reason="no_offset"}[1h])) > 0
              or sum by (namespace) (modsieve_offset_resets_total{reason="no_offset"}
                unless modsieve_offset_resets_total{reason="no_offset"} offset 1h) > 0
          labels: {severity: warning}
          annotations:
            summary: >-
              A partition had no committed offset. Unless the group or the partition is new, posts
              were skipped or repeated.
        - alert: ModsieveTransactionStuck
          # With healthy transactional producers the gauge is often positive, but it also decreases.
          expr: |
            max by (namespace, topic, partition) (
              modsieve_uncommitted_transaction_records > 0
                and resets(modsieve_uncommitted_transaction_records[5m]) == 0
            )
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: An open transaction blocks {{ $labels.topic }} partition {{ $labels.partition }}.
        - alert: ModsieveBrokerLost
          expr: modsieve_broker_up == 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: A worker cannot reach Kafka.
        - alert: ModsieveDeadLetters
          expr: |
            sum by (namespace) (rate(modsieve_records_total{outcome="dead_letter"}[10m]))
              > 0.01 * sum by (namespace) (rate(modsieve_records_total[10m]))
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of records are dead letters. Fix the cause, then redrive them.
        - alert: ModsieveModelErrors
          expr: sum by (namespace) (increase(modsieve_model_errors_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A model call failed, often for lack of memory.
        - alert: ModsievePolicyRejected
          expr: modsieve_policy_stale == 1
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: The policy on disk is invalid. This pod keeps the last valid one.
        - alert: ModsieveRebalancing
          expr: increase(modsieve_rebalances_total[15m]) > 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The consumer group rebalances repeatedly, and every rebalance pauses it.
        - alert: ModsieveDrift
          expr: |
            sum by (namespace, label) (increase(modsieve_rechecks_total{result="disagree"}[6h]))
              > 10 + 0.05 * sum by (namespace, label) (increase(modsieve_rechecks_total[6h]))
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The judge disagrees with over 5% of the early exits for a label. Recalibrate.
