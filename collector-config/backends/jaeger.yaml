# Jaeger 2 with its traces in memory, on ports that leave 4317 and 4318 to the Collector.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:JAEGER_OTLP:-127.0.0.1:4319}

exporters:
  jaeger_storage_exporter:
    trace_storage: traces

extensions:
  jaeger_storage:
    backends:
      traces:
        memory: {max_traces: 100000}
  jaeger_query:
    storage: {traces: traces}
    enable_tracing: false  # or it traces its own queries, and sends the spans to localhost:4317
    http:
      endpoint: ${env:JAEGER_UI:-127.0.0.1:16686}
    grpc:
      endpoint: ${env:JAEGER_GRPC:-127.0.0.1:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics: {level: none}
