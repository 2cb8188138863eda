# The whole stack on one machine, with every port on loopback. It needs Compose 2.23.1 or later.
#
#   export ALERT_WEBHOOK=https://hooks.example.com/mawl MAWL_SERVE_TOKEN=$(openssl rand -hex 16)
#   docker compose --file collector-config/compose.yaml up --build

name: mawl

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/config/collector.yaml, --config=/config/tempo.yaml, --config=/config/serve.yaml]
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      COLLECTOR_METRICS: 0.0.0.0:8889
      COLLECTOR_TELEMETRY_HOST: 0.0.0.0
      JAEGER_OTLP: jaeger:4319
      TEMPO_OTLP: tempo:4320
      SERVE: serve:4330
      MAWL_SERVE_TOKEN: &token ${MAWL_SERVE_TOKEN:?set it to 16 or more random characters}
    volumes: [".:/config:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/config/jaeger.yaml]
    environment:
      JAEGER_OTLP: 0.0.0.0:4319
      JAEGER_UI: 0.0.0.0:16686
    volumes: ["./backends:/config:ro"]
    ports: ["127.0.0.1:16686:16686"]

  tempo:
    image: grafana/tempo:3.0.3
    command: [-config.file=/config/tempo.yaml]
    volumes: ["./backends:/config:ro", "tempo:/var/tempo"]
    ports: ["127.0.0.1:3200:3200"]

  serve:
    build:
      context: ..
      dockerfile_inline: |
        FROM python:3.13-slim
        COPY pyproject.toml README.md LICENSE /mawl/
        COPY src /mawl/src
        COPY instrumentations /mawl/instrumentations
        RUN pip install --no-cache-dir '/mawl[redis]' && useradd mawl && install -d -o mawl /store
        USER mawl
    command: [mawl, serve, --host=0.0.0.0, --port=4330, --store=/store]
    environment:
      MAWL_SERVE_TOKEN: *token
      MAWL_STATE_URL: ${MAWL_STATE_URL:-}  # the apps' Redis, for approvals and their alert
      MAWL_SERVE_APPROVAL_TOKEN: ${MAWL_SERVE_APPROVAL_TOKEN:-}
    volumes: ["serve:/store"]
    ports: ["127.0.0.1:4330:4330"]

  prometheus:
    image: prom/prometheus:v2.42.0
    command: [--config.file=/config/prometheus.yaml, --storage.tsdb.path=/prometheus]
    configs:
      - {source: collector-target, target: /config/targets/collector.yaml}
      - {source: telemetry-target, target: /config/targets/collector-telemetry.yaml}
      - {source: serve-target, target: /config/targets/serve.yaml}
      - {source: serve-token, target: /config/targets/serve-token}
      - {source: alertmanager-target, target: /config/targets/alertmanager.yaml}
    volumes:
      - ./prometheus/prometheus.yaml:/config/prometheus.yaml:ro
      - ./prometheus/rules.yaml:/config/rules.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.25.0
    entrypoint: [sh, -c]
    command:
      - |
        awk '/url:/ { sub(/url:.*/, "url: "); $$0 = $$0 ENVIRON["ALERT_WEBHOOK"] } 1' /config/alertmanager.yaml > /tmp/filled.yaml
        exec alertmanager --config.file=/tmp/filled.yaml --storage.path=/alertmanager --cluster.listen-address=
    environment:
      ALERT_WEBHOOK: ${ALERT_WEBHOOK:?set it to the URL that alerts are posted to}
    volumes: ["./prometheus:/config:ro"]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes: ["./grafana:/etc/grafana/provisioning:ro"]
    ports: ["127.0.0.1:3000:3000"]

configs:
  collector-target: {content: '[{targets: ["collector:8889"]}]'}
  telemetry-target: {content: '[{targets: ["collector:8888"]}]'}
  serve-target: {content: '[{targets: ["serve:4330"]}]'}
  serve-token: {environment: MAWL_SERVE_TOKEN}
  alertmanager-target: {content: '[{targets: ["alertmanager:9093"]}]'}

volumes:
  prometheus:
  serve:
  tempo:
