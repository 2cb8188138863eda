# Gives Jaeger and Tempo every run with a refusal or an alarm, and a share of the rest. The alerts, the
# file and `mawl serve` still get every span. All the spans of a run must come to the same Collector.

processors:
  tail_sampling:
    sampling_strategy: span-ingest  # a run is kept as soon as its refusal arrives, and not when it ends
    # The wait starts at a run's first span. A later refusal is kept without the spans before it.
    decision_wait: ${env:SAMPLE_LONGEST_RUN:-15m}
    decision_wait_after_root_received: ${env:SAMPLE_AFTER_ROOT:-1m}
    num_traces: 50000
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - name: refusals
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.attributes["mawl.policy.decision"] == "deny" or span.attributes["mawl.policy.decision"] == "approve"
            - span.attributes["mawl.flag.decision"] == "deny" or span.attributes["mawl.flag.decision"] == "approve"
          spanevent:
            - spanevent.name == "mawl.monitor"
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLE_PERCENT:-10}

service:
  pipelines:
    traces/viewer:
      processors: [tail_sampling]
