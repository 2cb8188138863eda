"""Adverse scenarios for `mawl eval-workflow`. `docs/scenarios.md` is the guide."""
