apiVersion: 1
providers:
  - name: mawl
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
