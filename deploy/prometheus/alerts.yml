# Each alert is for one process. docs/reference/metrics.md says what its metric means.

groups:
  - name: parl
    rules:
      - alert: ParlDagQueueLong
        expr: parl_orchestrator_dag_queue_length > 500
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} unfinished runs"
          runbook: docs/operations.md#parldagqueuelong

      - alert: ParlToolSlow
        expr: parl_executor_tool_p95_latency_ms > 200
        for: 2m # One slow call stays in the metric for a minute.
        labels: { severity: warning }
        annotations:
          summary: "The p95 of {{ $labels.tool }} is {{ $value }} ms on {{ $labels.instance }}"
          runbook: docs/operations.md#parltoolslow

      # This and the next count from a process's start, so the rule is on their rise. Its second
      # half is for what a new process counted before it was first scraped.
      - alert: ParlWasmOutOfMemory
        expr: >-
          increase(parl_wasm_instance_oom_count[5m]) > 0
          or (parl_wasm_instance_oom_count > 0 unless parl_wasm_instance_oom_count offset 5m)
        labels: { severity: warning }
        annotations:
          summary: "WASM instances ran out of memory on {{ $labels.instance }}"
          runbook: docs/operations.md#parlwasmoutofmemory

      - alert: ParlRedisReadErrors
        expr: >-
          increase(parl_redis_state_read_error_total[5m]) > 0
          or (parl_redis_state_read_error_total > 0 unless parl_redis_state_read_error_total offset 5m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} failed to read from Redis"
          runbook: docs/operations.md#parlredisreaderrors

      - alert: ParlRecoveryRateLow
        expr: parl_dag_recovery_rate_percent < 99.5
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} recovered {{ printf "%.1f" $value }}% of the runs that it took over'
          runbook: docs/operations.md#parlrecoveryratelow

      # A service that can't be scraped would keep the others quiet.
      - alert: ParlServiceDown
        expr: up{job="parl"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.instance }} does not answer"
          runbook: docs/operations.md#parlservicedown
