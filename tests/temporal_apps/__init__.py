"""Workflows for the Temporal adapter's tests. They are modules of their own, for the sandbox to import."""
