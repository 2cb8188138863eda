# Alertmanager reads no environment variables. Put your address in place of the last value, or use envsubst.

route:
  receiver: webhook
  group_by: ["..."]  # by every label: a denial under a second rule does not wait behind the first
  group_wait: 1s
  repeat_interval: 4h

receivers:
  - name: webhook
    webhook_configs:
      - url: ${ALERT_WEBHOOK}
