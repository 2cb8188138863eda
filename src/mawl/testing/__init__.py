"""Test what agents do. `docs/testing.md` is the guide."""
