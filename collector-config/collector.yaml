receivers:
  otlp:
    protocols:
      grpc: {endpoint: 127.0.0.1:4317}
      http: {endpoint: 127.0.0.1:4318}

processors:
  batch: {}

exporters:
  file:
    path: collected.jsonl
    append: true  # or each restart empties the file

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [file]
