# Sends Tempo whatever Jaeger gets. If you have no Jaeger, take it out of the list.

exporters:
  otlp_http/tempo:
    endpoint: http://${env:TEMPO_OTLP:-127.0.0.1:4320}
    timeout: 30s
    sending_queue:
      batch: {sizer: bytes, min_size: 131072, max_size: "${env:BATCH_MAX_BYTES:-20900000}"}

service:
  pipelines:
    traces/viewer:
      exporters: [otlp_http/jaeger, otlp_http/tempo]
