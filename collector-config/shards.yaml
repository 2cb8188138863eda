# Shares the runs out among four `mawl serve`, by the last digit of the trace id, so that each run is
# scored whole by one of them. For two servers, give each address twice. Any number of Collectors can run
# this file side by side. The load_balancing exporter is no use here: it sends gRPC, and they take HTTP.

processors:
  filter/shard0:
    trace_conditions: ['not IsMatch(span.trace_id.string, "[0-3]$$")']
  filter/shard1:
    trace_conditions: ['not IsMatch(span.trace_id.string, "[4-7]$$")']
  filter/shard2:
    trace_conditions: ['not IsMatch(span.trace_id.string, "[89ab]$$")']
  filter/shard3:
    trace_conditions: ['not IsMatch(span.trace_id.string, "[c-f]$$")']

exporters:
  otlp_http/shard0: &server
    endpoint: http://${env:SERVE_0:-127.0.0.1:4330}
    headers:
      Authorization: Bearer ${env:MAWL_SERVE_TOKEN:-none}
    timeout: 30s
    sending_queue:
      batch: {sizer: bytes, min_size: 131072, max_size: "${env:BATCH_MAX_BYTES:-20900000}"}
  otlp_http/shard1:
    <<: *server
    endpoint: http://${env:SERVE_1:-127.0.0.1:4331}
  otlp_http/shard2:
    <<: *server
    endpoint: http://${env:SERVE_2:-127.0.0.1:4332}
  otlp_http/shard3:
    <<: *server
    endpoint: http://${env:SERVE_3:-127.0.0.1:4333}

service:
  pipelines:
    traces/shard0:
      receivers: [forward/buffered]
      processors: [filter/shard0]
      exporters: [otlp_http/shard0]
    traces/shard1:
      receivers: [forward/buffered]
      processors: [filter/shard1]
      exporters: [otlp_http/shard1]
    traces/shard2:
      receivers: [forward/buffered]
      processors: [filter/shard2]
      exporters: [otlp_http/shard2]
    traces/shard3:
      receivers: [forward/buffered]
      processors: [filter/shard3]
      exporters: [otlp_http/shard3]
