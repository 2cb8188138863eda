"""The workflow file: its schema, loading, checks and policy. Nothing here imports a framework."""
