# The addresses are in targets/, so that this file is the same wherever it runs.

global:
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: mawl-collector
    file_sd_configs: [{files: [targets/collector.yaml]}]
  - job_name: mawl-collector-telemetry
    file_sd_configs: [{files: [targets/collector-telemetry.yaml]}]
  - job_name: mawl-serve
    file_sd_configs: [{files: [targets/serve.yaml]}]
    authorization:
      credentials_file: targets/serve-token  # stays empty for servers on loopback

alerting:
  alertmanagers:
    - file_sd_configs: [{files: [targets/alertmanager.yaml]}]
