# Sends Tempo whatever Jaeger gets. If you have no Jaeger, take it out of the list.

exporters:
  otlp_http/tempo:
    endpoint: http://${env:TEMPO_OTLP:-127.0.0.1:4320}

service:
  pipelines:
    traces/viewer:
      exporters: [otlp_http/jaeger, otlp_http/tempo]
