# For `promtool test rules`: what takes too long to wait for on a running Prometheus.
rule_files: [../../collector-config/prometheus/rules.yaml]
evaluation_interval: 1m

tests:
  - name: a series that starts at 1 fires, stops after five minutes, and fires again at the next denial
    interval: 1m
    input_series:
      - series: mawl_refusals_total{service="s", rule="cap", cause="rule", outcome="denied", collector_instance_id="a"}
        values: _x10 1x20 3x10
    alert_rule_test:
      - {eval_time: 9m, alertname: MawlDenied}
      - eval_time: 10m
        alertname: MawlDenied
        exp_alerts: &one
          - exp_labels: &cap {service: s, rule: cap, cause: rule, outcome: denied, severity: warning}
            exp_annotations: {summary: "s: 1 denied by cap in five minutes"}
      - {eval_time: 14m, alertname: MawlDenied, exp_alerts: *one}
      - {eval_time: 16m, alertname: MawlDenied}
      - eval_time: 31m
        alertname: MawlDenied
        exp_alerts: [{exp_labels: *cap, exp_annotations: {summary: "s: 2 denied by cap in five minutes"}}]

  - name: after a restart, the first denial fires though the count is what it was
    interval: 1m
    input_series:
      - series: mawl_refusals_total{service="s", rule="cap", cause="rule", outcome="denied", collector_instance_id="a"}
        values: 1x19 stale
      - series: mawl_refusals_total{service="s", rule="cap", cause="rule", outcome="denied", collector_instance_id="b"}
        values: _x21 1x10
    alert_rule_test:
      - {eval_time: 19m, alertname: MawlDenied}
      - {eval_time: 21m, alertname: MawlDenied, exp_alerts: *one}

  - name: a gap in the scrapes repeats no old denial, and hides no new one
    interval: 1m
    input_series:
      - series: mawl_refusals_total{service="s", rule="old", cause="rule", outcome="denied"}
        values: 4x9 stale _x19 4x10
      - series: mawl_refusals_total{service="s", rule="cap", cause="rule", outcome="denied"}
        values: 4x9 stale _x19 5x10
    alert_rule_test:
      - {eval_time: 31m, alertname: MawlDenied, exp_alerts: *one}

  - name: what is undecided, or only would have asked, sets off nothing
    interval: 1m
    input_series:
      - series: mawl_refusals_total{service="s", rule="no-grant", cause="escalation", outcome="undecided"}
        values: 1+1x5
      - series: mawl_refusals_total{service="s", rule="ask", cause="rule", outcome="would_ask"}
        values: 1+1x5
    promql_expr_test:
      - {eval_time: 3m, expr: ALERTS}
      - eval_time: 3m
        expr: sum(mawl:refusals:new5m)
        exp_samples: [{labels: "{}", value: 8}]

  - name: a Collector that is down is told of, and a server only if it has ever been up
    interval: 1m
    input_series:
      - {series: 'up{job="mawl-collector", instance="c"}', values: 1 1 0x5}
      - {series: 'up{job="mawl-serve", instance="gone"}', values: 1 1 0x5}
      - {series: 'up{job="mawl-serve", instance="never"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 2m, alertname: MawlCollectorDown}
      - eval_time: 4m
        alertname: MawlCollectorDown
        exp_alerts:
          - exp_labels: {job: mawl-collector, instance: c, severity: critical}
            exp_annotations: {summary: "The Collector at c does not answer, so refusals or lost spans go uncounted"}
      - eval_time: 4m
        alertname: MawlServeDown
        exp_alerts:
          - exp_labels: {job: mawl-serve, instance: gone, severity: warning}
            exp_annotations: {summary: "mawl serve at gone does not answer, so its runs are not being scored"}

  - name: a score that falls from 90 to 60 fires, unless it rests on a few runs
    interval: 1m
    input_series:
      - {series: 'mawl_run_score_count{service="falls"}', values: 0+2x180}
      - {series: 'mawl_run_score_sum{service="falls"}', values: 0+180x120 21720+120x59}
      - {series: 'mawl_run_score_count{service="steady"}', values: 0+2x180}
      - {series: 'mawl_run_score_sum{service="steady"}', values: 0+120x180}
      - {series: 'mawl_run_score_count{service="quiet"}', values: 0+0.5x180}
      - {series: 'mawl_run_score_sum{service="quiet"}', values: 0+45x120 5430+30x59}
    alert_rule_test:
      - {eval_time: 120m, alertname: MawlScoreFalling}
      - eval_time: 150m
        alertname: MawlScoreFalling
        exp_alerts:
          - exp_labels: {service: falls, severity: warning}
            exp_annotations: {summary: "falls: the mean score is 30 below that of the six hours before"}

  - name: a loss fires at its first count, stops after five minutes, and fires again after a restart
    interval: 1m
    input_series:
      - series: otelcol_exporter_send_failed_spans{job="mawl-collector-telemetry", instance="c", exporter="e"}
        values: _x5 128x14 stale _x9 128x9 130x5
    alert_rule_test:
      - {eval_time: 4m, alertname: MawlCollectorDropping}
      - eval_time: 5m
        alertname: MawlCollectorDropping
        exp_alerts: &lost
          - exp_labels: {instance: c, exporter: e, reason: send_failed, severity: critical}
            exp_annotations: {summary: "The Collector at c is losing spans (send_failed for e)"}
      - {eval_time: 12m, alertname: MawlCollectorDropping}
      - {eval_time: 31m, alertname: MawlCollectorDropping, exp_alerts: *lost}
      - {eval_time: 38m, alertname: MawlCollectorDropping}
      - {eval_time: 41m, alertname: MawlCollectorDropping, exp_alerts: *lost}
