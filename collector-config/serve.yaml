# Sends every span to one `mawl serve`. For several, use shards.yaml instead.

exporters:
  otlp_http/serve:
    endpoint: http://${env:SERVE:-127.0.0.1:4330}
    headers:
      Authorization: Bearer ${env:MAWL_SERVE_TOKEN:-none}
    timeout: 30s
    sending_queue:
      batch: {sizer: bytes, min_size: 131072, max_size: "${env:BATCH_MAX_BYTES:-20900000}"}

service:
  pipelines:
    traces/serve:
      receivers: [forward/buffered]
      exporters: [otlp_http/serve]
