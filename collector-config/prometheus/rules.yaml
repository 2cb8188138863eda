groups:
  - name: mawl-policy
    rules:
      # increase() needs two samples, and so would miss the first denial under each rule. These subtract
      # what a series stood at five minutes ago, or nothing if it is new. The counters never reset: a
      # Collector that starts again has another collector_instance_id, and so new series.
      - record: mawl:refusals:new5m
        expr: |
          sum without (instance, job, collector_instance_id) (
            mawl_refusals_total - (last_over_time(mawl_refusals_total[1h] offset 5m) or 0 * mawl_refusals_total)
          )
      - record: mawl:alarms:new5m
        expr: |
          sum without (instance, job, collector_instance_id) (
            mawl_alarms_total - (last_over_time(mawl_alarms_total[1h] offset 5m) or 0 * mawl_alarms_total)
          )

      # One refusal sets off one of the next seven.
      - alert: MawlDenied
        expr: mawl:refusals:new5m{cause="rule", outcome="denied"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: {{ $value }} denied by {{ $labels.rule }} in five minutes"
      - alert: MawlWouldDeny
        expr: mawl:refusals:new5m{cause="rule", outcome="would_deny"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: {{ $value }} ran against {{ $labels.rule }} in five minutes"
      - alert: MawlApprovalRefused
        expr: mawl:refusals:new5m{outcome="approval_refused"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: {{ $value }} got no approval under {{ $labels.rule }} in five minutes"
      - alert: MawlEscalation
        expr: mawl:refusals:new5m{cause="escalation", outcome=~"denied|would_deny"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }}: an agent reached past its authority ({{ $labels.rule }})"
      - alert: MawlBudgetExhausted
        expr: mawl:refusals:new5m{cause="budget", outcome=~"denied|would_deny"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: a run used up its {{ $labels.rule }}"
      - alert: MawlLoop
        expr: mawl:refusals:new5m{cause="loop", outcome=~"denied|would_deny"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: a run is going round in circles ({{ $labels.rule }})"
      - alert: MawlStateUnavailable
        expr: mawl:refusals:new5m{cause="state", outcome=~"denied|would_deny"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }}: the state store could not be reached for {{ $value }} calls in five minutes"

      - alert: MawlMonitorAlarm
        expr: mawl:alarms:new5m{monitor!=""} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: a run passed the threshold of the {{ $labels.monitor }} monitor"

      # Silence must not pass for calm.
      - alert: MawlTooManySeries
        expr: mawl:refusals:new5m{otel_metric_overflow="true"} > 0 or mawl:alarms:new5m{otel_metric_overflow="true"} > 0
        labels: {severity: critical}
        annotations:
          summary: The Collector is at its limit of series, and counts new kinds of refusal without their labels
      - alert: MawlCollectorDown
        expr: up{job=~"mawl-collector|mawl-collector-telemetry"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The Collector at {{ $labels.instance }} does not answer, so refusals or lost spans go uncounted"

  # Each of the Collector's own series appears with its first count, and starts again with the Collector.
  - name: mawl-collector
    rules:
      - record: mawl:collector_lost:total
        expr: sum by (instance, exporter) (otelcol_exporter_send_failed_spans{job="mawl-collector-telemetry"})
        labels: {reason: send_failed}  # refused for good, or still failing after five minutes
      - record: mawl:collector_lost:total
        expr: sum by (instance, exporter) (otelcol_exporter_enqueue_failed_spans{job="mawl-collector-telemetry"})
        labels: {reason: queue_full}
      - record: mawl:collector_lost:total
        expr: sum by (instance) (otelcol_receiver_refused_spans{job="mawl-collector-telemetry"})
        labels: {reason: refused}  # for want of memory; the app may send them again
      - record: mawl:collector_lost:total
        expr: sum by (instance) (otelcol_processor_tail_sampling_sampling_trace_dropped_too_early{job="mawl-collector-telemetry"})
        labels: {reason: sampler_full}  # traces, not spans
      - alert: MawlCollectorDropping
        expr: |
          increase(mawl:collector_lost:total[5m]) > 0
          or (mawl:collector_lost:total > 0 unless mawl:collector_lost:total offset 5m)
        labels: {severity: critical}
        annotations:
          summary: "The Collector at {{ $labels.instance }} is losing spans ({{ $labels.reason }}{{ with $labels.exporter }} for {{ . }}{{ end }})"

  # `mawl serve` starts each of its series at zero, so increase() is right for these.
  - name: mawl-runs
    rules:
      - alert: MawlLoopFound
        expr: |
          sum by (service, rule) (
            increase(mawl_findings_total{rule=~"delegation-loop|repeated-tool-call|retry-storm"}[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}: the evaluator found {{ $labels.rule }} in a run"
      - alert: MawlScoreFalling
        expr: |
          (
            sum by (service) (increase(mawl_run_score_sum[6h] offset 30m))
              / sum by (service) (increase(mawl_run_score_count[6h] offset 30m))
            - sum by (service) (increase(mawl_run_score_sum[30m]))
              / sum by (service) (increase(mawl_run_score_count[30m]))
          ) > 10
          and sum by (service) (increase(mawl_run_score_count[30m])) >= 20
          and sum by (service) (increase(mawl_run_score_count[6h] offset 30m)) >= 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }}: the mean score is {{ printf "%.0f" $value }} below that of the six hours before'
      - alert: MawlApprovalWaiting
        expr: max(mawl_approval_wait_seconds) > 120  # of the 300 for which a call waits by default
        labels: {severity: warning}
        annotations:
          summary: "A call has waited {{ $value | humanizeDuration }} for approval"
      - alert: MawlStateStoreDown
        expr: mawl_state_up == 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "mawl serve at {{ $labels.instance }} cannot reach the state store"
      - alert: MawlServeRefusing
        expr: increase(mawl_serve_problems_total{kind="refused"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "mawl serve at {{ $labels.instance }} refused a request as too large or damaged, and its spans are lost"
      - alert: MawlServeDown
        expr: up{job="mawl-serve"} == 0 and max_over_time(up{job="mawl-serve"}[1d]) == 1  # not if you never ran one
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "mawl serve at {{ $labels.instance }} does not answer, so its runs are not being scored"
