# Tempo 3 in one process, on a local disk, for compose.yaml. It follows Tempo's documentation, and has not been run.

server:
  http_listen_port: 3200
  # Tempo's parts pass a whole trace to each other in one gRPC message, of at most 16 MiB by default. These
  # limits and the querier's are twice `max_bytes_per_trace`, so that a trace that is taken in can be returned.
  grpc_server_max_recv_msg_size: 100000000
  grpc_server_max_send_msg_size: 100000000

querier:
  frontend_worker:
    grpc_client_config:
      max_send_msg_size: 100000000

distributor:
  # The default cuts each value at 2 KiB, and a run with a cut result cannot be replayed. 0 is no limit.
  max_attribute_bytes: 0
  receivers:
    otlp:
      protocols:
        http: {endpoint: "0.0.0.0:4320"}

storage:
  trace:
    backend: local
    local: {path: /var/tempo/blocks}
    wal: {path: /var/tempo/wal}

overrides:
  defaults:
    global:
      max_bytes_per_trace: 50000000  # ten times the default, since a recorded run holds every prompt

usage_report:
  reporting_enabled: false
