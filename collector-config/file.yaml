# Adds a file of every span, for `mawl evaluate --from-otlp`. Nothing trims it.

exporters:
  file:
    path: ${env:COLLECTOR_FILE:-collected.jsonl}
    append: true  # or each restart empties it

service:
  pipelines:
    traces/file:
      receivers: [forward/buffered]
      exporters: [file]
