# Takes OTLP, counts what policies refuse, and sends the traces on to Jaeger. Each of the other Collector
# files here adds one thing to this, as a further --config. docs/production.md is the guide.
#
#   intake ─▶ content ─┬─▶ alerts ─▶ Prometheus
#                      └─▶ buffer ─┬─▶ viewer ─▶ Jaeger, Tempo
#                                  └─▶ a file, mawl serve
#
# The Collector merges mappings and replaces lists. So each stage is a pipeline of its own, and two
# files never have to change the same list.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

  # It answers at once. Without it, a full queue for one backend would have the app send its spans again,
  # and they would be counted again. It counts spans, not bytes, so each exporter sets the size of a request.
  batch:
    send_batch_size: 128
    send_batch_max_size: 128

  # By the decision and not by error.type, which a refusal also sets on each caller that it ends.
  filter/noteworthy:
    error_mode: ignore
    trace_conditions:
      - >-
        span.attributes["mawl.policy.decision"] != "deny" and
        span.attributes["mawl.policy.decision"] != "approve" and
        span.attributes["mawl.flag.decision"] == nil and
        Len(span.events) == 0
      - spanevent.name != "mawl.monitor"

  transform/labels:
    error_mode: ignore
    trace_statements:
      - context: spanevent
        statements:
          - set(spanevent.cache["monitor"], "other")
          - >-
            set(spanevent.cache["monitor"], spanevent.attributes["mawl.monitor.name"])
            where IsMatch(spanevent.attributes["mawl.monitor.name"], "^[a-z_]{1,40}$$")
          - set(spanevent.attributes, spanevent.cache)
      - context: span
        statements:
          - 'set(span.cache, {"service": "unknown", "policy": "unnamed", "rule": "unknown", "outcome": "none"})'
          - set(span.cache["service"], resource.attributes["service.name"]) where IsString(resource.attributes["service.name"])

          # What `mawl policy export --collector` found. The call has run, as in audit mode.
          - set(span.cache["outcome"], "would_deny") where span.attributes["mawl.flag.decision"] == "deny"
          - set(span.cache["outcome"], "would_ask") where span.attributes["mawl.flag.decision"] == "approve"
          - set(span.cache["outcome"], "undecided") where span.attributes["mawl.flag.decision"] == "undecided"
          - set(span.cache["policy"], span.attributes["mawl.flag.policy"]) where IsString(span.attributes["mawl.flag.policy"])
          - set(span.cache["rule"], span.attributes["mawl.flag.rule"]) where IsString(span.attributes["mawl.flag.rule"])

          # What mawl decided in the app.
          - set(span.cache["outcome"], "would_deny") where span.attributes["mawl.policy.decision"] == "deny"
          - >-
            set(span.cache["outcome"], "denied")
            where span.attributes["mawl.policy.decision"] == "deny" and span.attributes["mawl.policy.enforced"] == true
          - >-
            set(span.cache["outcome"], "would_ask")
            where span.attributes["mawl.policy.decision"] == "approve" and span.attributes["mawl.policy.enforced"] == false
          - >-
            set(span.cache["outcome"], "approval_refused")
            where span.attributes["mawl.policy.decision"] == "approve" and
            span.attributes["mawl.approval.outcome"] != nil and span.attributes["mawl.approval.outcome"] != "approved"
          - set(span.cache["policy"], span.attributes["mawl.policy.name"]) where IsString(span.attributes["mawl.policy.name"])
          - set(span.cache["rule"], span.attributes["mawl.policy.rule"]) where IsString(span.attributes["mawl.policy.rule"])

          - set(span.cache["cause"], "rule")
          - set(span.cache["cause"], "escalation") where IsMatch(span.cache["rule"], "^(no-grant|ceiling|mcp-server)$$")
          - set(span.cache["cause"], "budget") where IsMatch(span.cache["rule"], "^budget[.](tool_calls|model_calls|tokens|cost_usd|seconds)$$")
          - set(span.cache["cause"], "loop") where span.cache["rule"] == "loop" or span.cache["rule"] == "limit.repeats"
          - set(span.cache["cause"], "state") where span.cache["rule"] == "state.unavailable"

          # Whoever can send a span chooses these values. Agents and tools are no labels: models invent them.
          - truncate_all(span.cache, 100)
          - replace_all_patterns(span.cache, "value", "[\\p{C}\\x{FFFD}]|^$$", "_")
          - set(span.attributes, span.cache)
          - set(span.trace_state, "")  # or a sampling rate in it would multiply the count
      # The limit on series is for each resource, so there is to be only one.
      - context: resource
        statements:
          - 'set(resource.attributes, {"service.name": "mawl"})'

  filter/uncounted:
    error_mode: ignore
    trace_conditions:
      - span.attributes["outcome"] == "none" and Len(span.events) == 0
    metric_conditions:
      - datapoint.attributes["outcome"] == "none"

  transform/names:
    error_mode: ignore
    metric_statements:
      - set(metric.name, "mawl.refusals") where metric.name == "traces.span.metrics.calls"
      - set(metric.name, "mawl.alarms") where metric.name == "traces.span.metrics.events"
      - delete_key(resource.attributes, "service.name")

connectors:
  forward/received:
  forward/checked:
  forward/buffered:

  # Not the count connector: its deltas carry the spans' own times, and delta_to_cumulative drops those
  # that arrive out of order. This one also keeps counting past its limit, under otel_metric_overflow.
  span_metrics:
    aggregation_cardinality_limit: 1000
    metrics_flush_interval: 1s
    histogram: {disable: true}
    exclude_dimensions: [service.name, span.name, span.kind, status.code]
    dimensions: [{name: service}]
    calls_dimensions: [{name: policy}, {name: rule}, {name: outcome}, {name: cause}]
    events:
      enabled: true
      dimensions: [{name: monitor}]

exporters:
  otlp_http/jaeger:
    endpoint: http://${env:JAEGER_OTLP:-127.0.0.1:4319}
    timeout: 30s
    sending_queue:
      # Receivers refuse over 20 MiB, for good. This stays a little under, since gzip can add to a body.
      batch: {sizer: bytes, min_size: 131072, max_size: "${env:BATCH_MAX_BYTES:-20900000}"}
  prometheus:
    endpoint: ${env:COLLECTOR_METRICS:-127.0.0.1:8889}
    without_scope_info: true

service:
  pipelines:
    traces/intake:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [forward/received]
    traces/content:
      receivers: [forward/received]
      exporters: [forward/checked]
    traces/buffer:
      receivers: [forward/checked]
      processors: [batch]
      exporters: [forward/buffered]
    traces/viewer:
      receivers: [forward/buffered]
      exporters: [otlp_http/jaeger]
    traces/alerts:
      receivers: [forward/checked]
      processors: [filter/noteworthy, transform/labels, filter/uncounted]
      exporters: [span_metrics]
    metrics/alerts:
      receivers: [span_metrics]
      processors: [filter/uncounted, transform/names]
      exporters: [prometheus]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_TELEMETRY_HOST:-127.0.0.1}
                port: ${env:COLLECTOR_TELEMETRY_PORT:-8888}
