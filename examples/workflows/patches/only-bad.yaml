# For 09-bad-vs-good-orchestrator.yaml.
steps: {good: null}
