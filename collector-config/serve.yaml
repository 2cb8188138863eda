# Sends every span to one `mawl serve`. For several, use shards.yaml instead.

exporters:
  otlp_http/serve:
    endpoint: http://${env:SERVE:-127.0.0.1:4330}
    headers:
      Authorization: Bearer ${env:MAWL_SERVE_TOKEN:-none}

service:
  pipelines:
    traces/serve:
      receivers: [forward/checked]
      processors: [batch]
      exporters: [otlp_http/serve]
